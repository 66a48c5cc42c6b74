import asyncio
import contextvars
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from sim.kernel import TimeLimit, get_current_loop, suspend_simulation


def start_external_thread(function):
    with suspend_simulation():
        threading.Thread(target=function).start()


def record_trace(agents, schedule, seed, delays_ns, live):
    """Each entry has the count of polls so far, which exposes an extra or missing iteration."""
    trace, polls = [], 0

    async def make_external_call(key, real_s):
        reply = asyncio.Future()
        reservation = get_current_loop().reserve(reply.set_result)

        def send_reply():
            time.sleep(real_s)
            delays_ns[key] = reservation.freeze_delay()
            time.sleep(real_s / 2)
            reservation.deliver(key)

        if live:
            start_external_thread(send_reply)
        else:
            reservation.schedule_value(delays_ns[key], key)
        return await reply

    async def run_agent(name, steps):
        nonlocal polls
        for index, (kind, ms) in enumerate(steps):
            if kind == "sleep":
                await asyncio.sleep(ms / 1000)
            elif kind == "block":
                time.sleep(ms / 1000)
            elif kind == "thread":
                await asyncio.to_thread(time.sleep, ms / 1000)
            else:
                reply = asyncio.create_task(make_external_call((name, index), ms / 1000))
                while kind == "poll" and not reply.done():
                    polls += 1
                    await asyncio.sleep(0)
                assert await reply == (name, index)
            trace.append((name, index, get_current_loop().now_ns, polls))

    sim.run(
        lambda: asyncio.gather(*(run_agent(*each) for each in enumerate(agents))),
        seed=seed,
        schedule=schedule,
    )
    return trace


STEPS = st.lists(
    st.tuples(st.sampled_from(["call", "call", "poll", "sleep", "block", "thread"]), st.integers(0, 3)),
    min_size=1,
    max_size=4,
)


@settings(max_examples=100)
@given(st.lists(STEPS, min_size=1, max_size=4), st.sampled_from(["fifo", "random"]), st.integers(0, 99))
def test_live_run_matches_replay(agents, schedule, seed):
    delays_ns = {}
    live = record_trace(agents, schedule, seed, delays_ns, live=True)
    assert record_trace(agents, schedule, seed, delays_ns, live=False) == live


def test_reservation_fixes_tie_order():
    async def main():
        loop, order = get_current_loop(), []
        loop.call_later_ns(5, order.append, "before")
        reservation = loop.reserve(order.append)
        loop.call_later_ns(5, order.append, "after")
        reservation.schedule_value(5, "reserved")
        await asyncio.sleep(1)
        return order

    assert sim.run(main) == ["before", "reserved", "after"]


def test_callback_runs_in_reserving_context():
    variable = contextvars.ContextVar("variable")

    async def main():
        seen = asyncio.Future()
        variable.set("reserver")
        reservation = get_current_loop().reserve(lambda _: seen.set_result(variable.get()))
        variable.set("later")
        start_external_thread(lambda: reservation.deliver(None))
        return await seen

    assert sim.run(main) == "reserver"


def test_overlapping_calls_run_concurrently():
    both_pending = threading.Barrier(2, timeout=20)

    async def make_external_call(start_s):
        await asyncio.sleep(start_s)
        reply = asyncio.Future()
        reservation = get_current_loop().reserve(reply.set_result)
        start_external_thread(lambda: reservation.deliver(both_pending.wait()))
        await reply
        return time.monotonic()

    assert min(sim.run(lambda: asyncio.gather(make_external_call(0), make_external_call(0.02)))) > 0.02


def test_reservation_failure_ends_run():
    async def main():
        reservation = get_current_loop().reserve(print)
        start_external_thread(lambda: reservation.fail(sim.GaveOut("no budget")))
        await asyncio.Event().wait()

    with pytest.raises(sim.GaveOut, match="no budget"):
        sim.run(main)


def test_time_limit_ends_wait_for_reply():
    async def main():
        get_current_loop().reserve(print)
        await asyncio.Event().wait()

    with pytest.raises(TimeLimit):
        sim.run(main, time_limit_s=0.01)


def test_reserve_is_rejected_after_failure():
    started = []

    async def main():
        try:
            await asyncio.Event().wait()
        finally:
            started.append(get_current_loop().reserve(print))

    with pytest.raises(sim.kernel.Deadlock):
        sim.run(main)
    assert not started
