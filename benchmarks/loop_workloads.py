"""The four workloads of benchmarks/loop.py, for asyncio and for SimPy. Each returns its count of operations."""

import asyncio
import random

lazy import simpy

TIMEOUT_S = 0.8  # Sleeps are uniform in (0, 1], so a fifth of them expire.
GROUP_SIZE = 10


def generate_delays(tasks, operations):
    rng = random.Random(0)
    return [[rng.randint(1, 10**6) / 10**6 for _ in range(operations)] for _ in range(tasks)]


async def run_timers(plan):
    async def sleep_repeatedly(row):
        for delay in row:
            await asyncio.sleep(delay)
        return len(row)

    return sum(await asyncio.gather(*map(sleep_repeatedly, plan)))


async def run_queues(plan):
    round_count = len(plan[0])
    chain = [asyncio.Queue() for _ in range(len(plan) + 1)]

    async def forward_items(inbox, outbox):
        for _ in range(round_count):
            outbox.put_nowait(await inbox.get() + 1)

    forwarders = asyncio.gather(*map(forward_items, chain[:-1], chain[1:], strict=True))
    hop_count = 0
    for _ in range(round_count):
        chain[0].put_nowait(hop_count)
        hop_count = await chain[-1].get()
    await forwarders
    return hop_count


async def run_timeouts(plan):
    async def sleep_repeatedly(row):
        for delay in row:
            try:
                async with asyncio.timeout(TIMEOUT_S):
                    await asyncio.sleep(delay)
            except TimeoutError:
                pass
        return len(row)

    return sum(await asyncio.gather(*map(sleep_repeatedly, plan)))


async def run_spawn(plan):
    async def run_child(delay):
        await asyncio.sleep(delay)

    async def run_parent(row):
        for start in range(0, len(row), GROUP_SIZE):
            async with asyncio.TaskGroup() as group:
                for delay in row[start : start + GROUP_SIZE]:
                    group.create_task(run_child(delay))
        return len(row)

    return sum(await asyncio.gather(*map(run_parent, plan)))


def run_simpy_timers(env, plan):
    def sleep_repeatedly(row):
        for delay in row:
            yield env.timeout(delay)
        return len(row)

    return (yield from _sum_results(env, map(sleep_repeatedly, plan)))


def run_simpy_queues(env, plan):
    round_count = len(plan[0])
    chain = [simpy.Store(env) for _ in range(len(plan) + 1)]

    def forward_items(inbox, outbox):
        for _ in range(round_count):
            outbox.put((yield inbox.get()) + 1)

    for process in map(forward_items, chain[:-1], chain[1:], strict=True):
        env.process(process)
    hop_count = 0
    for _ in range(round_count):
        chain[0].put(hop_count)
        hop_count = yield chain[-1].get()
    return hop_count


def run_simpy_timeouts(env, plan):
    def sleep_repeatedly(row):
        for delay in row:
            yield env.timeout(delay) | env.timeout(TIMEOUT_S)
        return len(row)

    return (yield from _sum_results(env, map(sleep_repeatedly, plan)))


def run_simpy_spawn(env, plan):
    def run_child(delay):
        yield env.timeout(delay)

    def run_parent(row):
        for start in range(0, len(row), GROUP_SIZE):
            yield env.all_of([env.process(run_child(delay)) for delay in row[start : start + GROUP_SIZE]])
        return len(row)

    return (yield from _sum_results(env, map(run_parent, plan)))


def _sum_results(env, generators):
    results = yield env.all_of([env.process(generator) for generator in generators])
    return sum(results.values())
