import asyncio
import concurrent.futures
import contextvars
import multiprocessing.pool
import threading
import time

import anyio.from_thread
import anyio.to_thread
import pytest

import sim
from sim.kernel import Deadlock, call_from_worker, get_current_loop, suspend_simulation, threads


@pytest.mark.parametrize("to_thread", [asyncio.to_thread, anyio.to_thread.run_sync])
def test_call_from_worker_keeps_context(to_thread):
    variable = contextvars.ContextVar("variable")

    async def read_variable():
        return await asyncio.sleep(30, variable.get())

    def run_job():
        variable.set("the worker's")
        return call_from_worker(read_variable), get_current_loop().time()

    assert sim.run(lambda: to_thread(run_job)) == ("the worker's", 30)


def test_call_from_worker_rejects_loop_thread():
    async def main():
        call_from_worker(main)

    with pytest.raises(RuntimeError, match="worker threads"):
        sim.run(main)


@pytest.mark.parametrize("to_thread", [asyncio.to_thread, anyio.to_thread.run_sync])
@pytest.mark.parametrize("initial_iterations", [0, 1])
def test_sequential_thread_calls_take_no_time(to_thread, initial_iterations):
    async def main():
        for _ in range(initial_iterations):
            await asyncio.sleep(0)
        async with asyncio.timeout(1e-6):
            for _ in range(2000):
                await to_thread(int)
        return time.monotonic()

    assert sim.run(main) == 0


def test_thread_finishes_after_timeout():
    log = []

    def run_job():
        time.sleep(10)
        log.append(time.monotonic())

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(run_job), 3)
        log.append(time.monotonic())

    sim.run(main)
    assert log == [3, 10]


@pytest.mark.parametrize("make", [threading.Lock, threading.RLock, threading.Semaphore, threading.Condition])
def test_locks_exclude_in_virtual_time(make):
    guard = make()

    def run_job():
        with guard:
            time.sleep(1)
            return time.monotonic()

    assert sim.run(lambda: asyncio.gather(*(asyncio.to_thread(run_job) for _ in range(3)))) == [1, 2, 3]


@pytest.mark.parametrize("predates_run", [False, True])
def test_notified_thread_waits_for_release(predates_run):
    early = threading.Condition()

    async def main():
        condition = early if predates_run else threading.Condition()

        def wait_for_condition():
            with condition:
                condition.wait()
                return time.monotonic()

        def notify_waiter():
            with condition:
                condition.notify()
                time.sleep(5)

        return await asyncio.gather(asyncio.to_thread(wait_for_condition), asyncio.to_thread(notify_waiter))

    assert sim.run(main) == [5, None]


def test_thread_deadlock_reports_lines():
    first, second = threading.Lock(), threading.Lock()

    def acquire_both(one, other):
        with one:
            time.sleep(1)
            other.acquire()

    with pytest.raises(Deadlock, match=r"(?s)thread asyncio_0, thread asyncio_1: .* other.acquire\(\)"):
        sim.run(
            lambda: asyncio.gather(
                asyncio.to_thread(acquire_both, first, second), asyncio.to_thread(acquire_both, second, first)
            )
        )


@pytest.mark.filterwarnings("ignore:coroutine 'sleep' was never awaited")
def test_blocked_loop_thread_is_deadlock():
    async def main():
        asyncio.run_coroutine_threadsafe(asyncio.sleep(1), get_current_loop()).result()

    with pytest.raises(Deadlock, match=r"(?s)loop's own thread is blocked.*\.result\(\)"):
        sim.run(main)


def test_idle_anyio_threads_do_not_delay_deadlock():
    async def main():
        await anyio.to_thread.run_sync(int)
        await asyncio.Event().wait()

    with pytest.raises(Deadlock, match="at 0 virtual seconds"):
        sim.run(main, time_limit_s=1)


def test_polling_thread_advances_blocked_loop():
    async def main():
        with concurrent.futures.ThreadPoolExecutor() as pool:
            sleeper = pool.submit(time.sleep, 1)

            def poll_sleeper():
                while not sleeper.done():
                    time.sleep(0)
                return time.monotonic()

            return pool.submit(poll_sleeper).result()

    assert sim.run(main) == 1


def test_anyio_portal_uses_virtual_time():
    def run_job():
        with anyio.from_thread.start_blocking_portal() as portal:
            portal.call(anyio.sleep, 600)
        return time.monotonic()

    assert sim.run(lambda: asyncio.to_thread(run_job)) == 600


def test_threads_end_with_run():
    def sleep_forever():
        while True:
            time.sleep(1)

    async def main():
        threading.Thread(target=sleep_forever, daemon=True).start()
        await anyio.to_thread.run_sync(int)
        await asyncio.to_thread(time.sleep, 3)

    before = set(threading.enumerate())
    sim.run(main)
    assert set(threading.enumerate()) <= before


def test_external_lock_costs_no_virtual_time():
    lock, reference = threading.Lock(), threading.Event()

    def lock_and_sleep():
        with lock:
            reference.set()
            time.sleep(0.05)

    async def main():
        with suspend_simulation():
            threading.Thread(target=lock_and_sleep).start()
            reference.wait()
        with lock:
            return time.monotonic()

    assert sim.run(main) == 0


def test_nonblocking_thread_is_reported(monkeypatch, capsys):
    monkeypatch.setattr(threads, "THREAD_TIMEOUT_S", 0.01)

    def sleep_in_real_time():
        with suspend_simulation():
            time.sleep(0.3)

    sim.run(lambda: asyncio.to_thread(sleep_in_real_time))
    assert "time.sleep(0.3)" in capsys.readouterr().err


def test_multiprocessing_thread_pool_uses_virtual_time():
    async def main():
        with multiprocessing.pool.ThreadPool(2) as pool:
            pool.map(time.sleep, [100, 100], chunksize=1)
        return round(time.monotonic())

    assert sim.run(main) == 100
