import asyncio
import contextlib
import math
import sys
import time
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from sim.kernel import get_current_loop


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=200))
def test_timers_fire_by_deadline_then_fifo(timers):
    async def main():
        loop, fired = get_current_loop(), []
        handles = [loop.call_later_ns(delay, fired.append, n) for n, (delay, _) in enumerate(timers)]
        for handle, (_, cancelled) in zip(handles, timers, strict=True):
            if cancelled:
                handle.cancel()
        await asyncio.sleep(1)
        return fired

    kept = [n for n, (_, cancelled) in enumerate(timers) if not cancelled]
    assert sim.run(main) == sorted(kept, key=lambda n: timers[n][0])


@given(st.floats(0, 2e9), st.floats(0, 1e6))
def test_clock_reaches_timer_deadline(start, delay):
    async def main():
        loop = get_current_loop()
        await asyncio.sleep(start)
        fired = loop.create_future()
        deadline = loop.time() + delay
        loop.call_at(deadline, lambda: fired.set_result(loop.time()))
        return await fired - deadline

    assert 0 <= sim.run(main) < 1e-6


def test_float_rounding_preserves_ties():
    async def main():
        loop, fired = get_current_loop(), []
        loop.call_at(0.1 + 0.2, fired.append, "first")
        loop.call_at(0.3, fired.append, "second")
        await asyncio.sleep(1)
        return fired

    assert sim.run(main) == ["first", "second"]


def test_tiny_sleep_advances_clock():
    async def main():
        await asyncio.sleep(1e-15)
        return get_current_loop().now_ns

    assert sim.run(main) == 1


def test_infinite_sleep_is_deadlock():
    with pytest.raises(sim.kernel.Deadlock):
        sim.run(lambda: asyncio.sleep(math.inf))


def test_blocking_sleep_delays_timers():
    async def main():
        fired = asyncio.Future()
        get_current_loop().call_later(1, lambda: fired.set_result(time.monotonic()))
        time.sleep(5)
        return await fired

    assert sim.run(main) == 5


@pytest.mark.parametrize("spread_ns", [0, 1], ids=["one instant", "many instants"])
def test_cancelled_timers_are_freed(spread_ns):
    async def main():
        loop = get_current_loop()
        loop.call_later_ns(10**9, int)
        tracemalloc.start()
        try:
            for n in range(20_000):
                loop.call_later_ns(10**9 + n * spread_ns, int).cancel()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert sim.run(main) < 20_000


def test_work_at_one_instant_takes_no_time():
    async def main():
        requests, responses = asyncio.Queue(), asyncio.Queue()

        async def forward_items():
            while True:
                responses.put_nowait(await requests.get())

        async with asyncio.timeout(1e-6):
            forwarder = asyncio.create_task(forward_items())
            for n in range(20_000):
                requests.put_nowait(n)
                await responses.get()
        forwarder.cancel()
        return time.monotonic()

    assert sim.run(main) == 0


def test_polling_approximates_real_time():
    async def main():
        async with asyncio.timeout(1):
            for _ in range(50_000):
                await asyncio.sleep(0)
        return time.monotonic()

    assert 0.4 < sim.run(main) < 0.6


def test_timers_fire_beside_polling():
    async def poll_forever():
        while True:
            await asyncio.sleep(0)

    async def main():
        polling, times = asyncio.create_task(poll_forever()), []
        for _ in range(5):
            await asyncio.sleep(100)
            times.append(time.monotonic())
        polling.cancel()
        return times

    assert sim.run(main) == [100, 200, 300, 400, 500]


def test_rescheduled_callback_advances_clock():
    def reschedule_callback():
        get_current_loop().call_later(0, reschedule_callback)

    async def main():
        reschedule_callback()
        await asyncio.sleep(60)
        return time.monotonic()

    assert sim.run(main) == 60


def test_suppressed_cancellations_take_no_time():
    async def main():
        async with asyncio.timeout(60):
            with anyio.CancelScope() as scope:
                scope.cancel()
                for _ in range(200):
                    with contextlib.suppress(asyncio.CancelledError):
                        await asyncio.Event().wait()
        return time.monotonic()

    assert sim.run(main) == 0


def test_clock_reads_across_tasks_are_not_busy_wait():
    async def read_clock():
        return [time.monotonic() for _ in range(1000)][-1]

    async def main():
        return max(await asyncio.gather(*(read_clock() for _ in range(150))))

    assert sim.run(main) == 0


@pytest.mark.parametrize("delay", [Decimal("1.5"), Fraction(3, 2)])
def test_sleep_accepts_real_numbers(delay):
    async def main():
        time.sleep(delay)
        return time.monotonic()

    assert sim.run(main) == 1.5


@pytest.mark.skipif(sys.platform != "linux", reason="CLOCK_TAI exists only on Linux")
def test_clock_gettime_distinguishes_clock_ids():
    async def main():
        with pytest.raises(OSError, match="Invalid argument"):
            time.clock_gettime(12345)
        return time.clock_gettime(time.CLOCK_TAI) - time.time(), time.clock_gettime_ns(time.CLOCK_BOOTTIME)

    assert sim.run(main) == (0, 0)
