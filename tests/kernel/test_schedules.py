import asyncio
import itertools
import time

import sim
from sim.kernel import get_current_loop


async def run_race():
    """The reader assumes that the writer, whose sleep is just as long, always wakes first."""
    settings = {}

    async def write_setting():
        await asyncio.sleep(5)
        settings["ready"] = True

    async def read_setting():
        await asyncio.sleep(5)
        return settings.get("ready", False)

    return (await asyncio.gather(write_setting(), read_setting()))[1]


def test_random_schedule_finds_and_repeats_race():
    assert all(sim.run(run_race, seed=seed) for seed in range(20))
    failing = [seed for seed in range(20) if not sim.run(run_race, seed=seed, schedule="random")]
    assert 0 < len(failing) < 20
    assert not any(sim.run(run_race, seed=seed, schedule="random") for seed in failing * 3)


def collect_orders(main):
    return {tuple(sim.run(main, seed=seed, schedule="random")) for seed in range(60)}


def test_random_schedule_permutes_only_ties():
    async def main():
        order = []
        for delay, name in [(3, "last"), (2, "a"), (2, "b"), (2, "c"), (1, "first")]:
            get_current_loop().call_later(delay, order.append, name)
        await asyncio.sleep(4)
        return order

    assert collect_orders(main) == {("first", *middle, "last") for middle in itertools.permutations("abc")}


def test_call_soon_stays_fifo():
    async def main():
        order = []
        for n in range(5):
            get_current_loop().call_soon(order.append, n)
        await asyncio.sleep(0)
        return order

    assert collect_orders(main) == {(0, 1, 2, 3, 4)}


def test_tied_timers_may_span_iterations():
    async def main():
        loop, order = get_current_loop(), []
        loop.call_later(1, lambda: order.append("a") or loop.call_soon(order.append, "after a"))
        loop.call_later(1, order.append, "b")
        await asyncio.sleep(2)
        return order

    assert collect_orders(main) == {("a", "b", "after a"), ("b", "a", "after a"), ("a", "after a", "b")}


def test_simultaneous_threads_are_permuted():
    async def main():
        order = []
        await asyncio.gather(*(asyncio.to_thread(lambda n=n: time.sleep(1) or order.append(n)) for n in "ab"))
        return order

    assert collect_orders(main) == {("a", "b"), ("b", "a")}


def test_task_sets_are_permuted():
    async def main():
        done, _ = await asyncio.wait([asyncio.create_task(asyncio.sleep(0, n)) for n in "ab"])
        return [task.result() for task in done]

    assert collect_orders(main) == {("a", "b"), ("b", "a")}
