"""A deadlock beside periodic code is detected, and a long correct run is not."""

import asyncio
import collections
import contextlib
import itertools
import logging
import queue
import sys
import threading
import time
import types

import anyio
import pytest

import sim
from sim.kernel import get_current_loop, stall

ITERATION_COUNT = 15_000  # Enough for several complete observations.
TIME_LIMIT_S = 2e6


@pytest.fixture(autouse=True)
def short_windows(monkeypatch):
    monkeypatch.setattr(stall, "_MIN_WINDOW_CALLBACKS", 200)


async def send_heartbeats():
    while True:
        await asyncio.sleep(5)


async def log_heartbeats():
    heartbeat_count, history = 0, collections.deque(maxlen=10)
    while True:
        heartbeat_count += 1
        history.append(time.time())
        if heartbeat_count % 10 == 0:
            logging.getLogger(__name__).info("%s", sum(each for each in history))
        await asyncio.sleep(5)


async def trim_history():
    history = []
    while True:
        history.append(time.time())
        if len(history) > 100:
            history.pop(0)
        await asyncio.sleep(5)


async def send_until_flag():
    state = types.SimpleNamespace(is_running=True)
    while state.is_running:
        await anyio.sleep(5)


async def send_until_event():
    stop = asyncio.Event()
    while not stop.is_set():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), 5)


async def send_to_consumer():
    heartbeats = asyncio.Queue()

    async def consume_heartbeats():
        while True:
            await heartbeats.get()

    async with asyncio.TaskGroup() as group:
        group.create_task(consume_heartbeats())
        for index in itertools.count():
            await heartbeats.put(index)
            await asyncio.sleep(5)


async def send_from_callback():
    def reschedule_callback():
        get_current_loop().call_later(5, reschedule_callback)

    reschedule_callback()


async def send_from_thread():
    def run_thread(stop):
        while not stop.wait(5):
            pass

    threading.Thread(target=run_thread, args=[threading.Event()], daemon=True).start()


async def block_on_locks():
    async def acquire_both(first, second):
        async with first:
            await asyncio.sleep(1)
            await second.acquire()

    left, right = asyncio.Lock(), asyncio.Lock()
    await asyncio.gather(acquire_both(left, right), acquire_both(right, left))


async def block_on_event():
    await asyncio.Event().wait()


async def block_on_queue():
    await asyncio.Queue().get()


async def block_on_future():
    await asyncio.Future()


async def block_in_thread():
    await asyncio.to_thread(lambda: queue.Queue().get())


async def block_loop_thread():
    await asyncio.sleep(1)
    threading.Event().wait()


async def poll_blocked_task():
    task = asyncio.create_task(block_on_event())
    while not task.done():
        await asyncio.sleep(7)


def run_beside(heartbeat, wait, time_limit_s=TIME_LIMIT_S):
    async def main():
        task = asyncio.create_task(heartbeat())
        await wait()
        task.cancel()
        return time.monotonic()

    return sim.run(main, time_limit_s=time_limit_s)


HEARTBEATS = [
    log_heartbeats,
    trim_history,
    send_until_flag,
    send_until_event,
    send_to_consumer,
    send_from_callback,
    send_from_thread,
]


@pytest.mark.parametrize(
    ("heartbeat", "wait", "expected_line"),
    [
        *[(heartbeat, block_on_locks, "second.acquire()") for heartbeat in HEARTBEATS],
        (send_heartbeats, block_on_event, "Event().wait()"),
        (send_heartbeats, block_on_queue, "Queue().get()"),
        (send_heartbeats, block_on_future, "asyncio.Future()"),
        (send_heartbeats, block_in_thread, "queue.Queue().get()"),
        (send_heartbeats, poll_blocked_task, "Event().wait()"),
        (send_from_thread, block_loop_thread, "threading.Event().wait()"),
    ],
)
def test_deadlock_beside_heartbeat_reports_line(heartbeat, wait, expected_line):
    with pytest.raises(sim.Deadlock, match="heartbeat") as failure:
        run_beside(heartbeat, wait)
    assert expected_line in str(failure.value)
    assert sys.monitoring.get_tool(4) is None


async def count_with_range():
    for _ in range(ITERATION_COUNT):
        await asyncio.sleep(1)


async def count_down():
    remaining = ITERATION_COUNT
    while remaining:
        remaining -= 1
        await asyncio.sleep(1)


async def poll_clock():
    while time.monotonic() < ITERATION_COUNT:
        await asyncio.sleep(1)


async def poll_predicate():
    class Deadline:
        @property
        def is_expired(self):
            return time.monotonic() >= ITERATION_COUNT

    deadline = Deadline()
    while not deadline.is_expired:
        await asyncio.sleep(1)


async def drain_until_exception():
    items = iter(range(ITERATION_COUNT))
    with contextlib.suppress(StopIteration):
        while True:
            next(items)
            await asyncio.sleep(1)


async def drain_queue():
    items = asyncio.Queue()
    for index in range(ITERATION_COUNT):
        items.put_nowait(index)

    async def consume_items():
        while True:
            await items.get()
            await asyncio.sleep(1)
            items.task_done()

    consumer = asyncio.create_task(consume_items())
    await items.join()
    consumer.cancel()


async def sleep_in_sequence():
    await asyncio.sleep(ITERATION_COUNT / 3)
    await asyncio.sleep(ITERATION_COUNT / 3)
    await asyncio.sleep(ITERATION_COUNT / 3)


async def stop_extending_timeout():
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(2) as timeout:
            while True:
                if time.monotonic() <= ITERATION_COUNT - 2:
                    timeout.reschedule(time.monotonic() + 2)
                await asyncio.sleep(1)


async def poll_external_call():
    replies = itertools.chain(itertools.repeat(int, ITERATION_COUNT - 1), [{}.popitem])
    with contextlib.suppress(KeyError):
        while True:
            reply = asyncio.Future()
            get_current_loop().reserve(reply.set_result).schedule_value(10**9, next(replies))
            (await reply)()


@pytest.mark.parametrize(
    "work",
    [
        count_with_range,
        count_down,
        poll_clock,
        poll_predicate,
        drain_until_exception,
        drain_queue,
        sleep_in_sequence,
        stop_extending_timeout,
        poll_external_call,
    ],
)
def test_long_wait_beside_heartbeat_finishes(work):
    async def wait_for_task():
        await asyncio.create_task(work())

    assert run_beside(send_heartbeats, wait_for_task, time_limit_s=None) == ITERATION_COUNT


@pytest.mark.parametrize(
    "header", ["for _ in range(ITERATION_COUNT)", "while time.monotonic() < ITERATION_COUNT"]
)
def test_branch_with_extended_argument_is_traced(header):
    namespace = dict(globals())
    source = f"async def work():\n {header}:\n" + "  str(0)\n" * 100 + "  await asyncio.sleep(1)"
    exec(source, namespace)
    assert (
        run_beside(send_heartbeats, lambda: asyncio.create_task(namespace["work"]()), time_limit_s=None)
        == ITERATION_COUNT
    )


def test_long_loop_in_shared_function_finishes():
    async def sleep_repeatedly(count):
        for _ in range(count):
            await asyncio.sleep(1)

    async def repeat_short_loop():
        while True:
            await sleep_repeatedly(3)

    def start_long_loop():
        return asyncio.create_task(sleep_repeatedly(ITERATION_COUNT))

    assert run_beside(repeat_short_loop, start_long_loop, time_limit_s=None) == ITERATION_COUNT


def test_near_time_limit_takes_priority():
    with pytest.raises(sim.TimeLimit):
        run_beside(send_heartbeats, block_on_event, time_limit_s=50_000)


def test_undecided_stall_warns_once(monkeypatch, capsys):
    monkeypatch.setattr(stall, "_WARNING_REAL_S", 0)
    monkeypatch.setattr(stall, "_WARNING_VIRTUAL_NS", 0)
    with pytest.raises(sim.TimeLimit):
        run_beside(count_with_range, block_on_event, time_limit_s=ITERATION_COUNT - 1)
    output = capsys.readouterr().err
    assert output.count("possible deadlock") == 1
    assert "Event().wait()" in output


def test_observation_consumes_no_hash_serial(monkeypatch):
    monkeypatch.setattr(stall, "_WARNING_REAL_S", 0)
    monkeypatch.setattr(stall, "_WARNING_VIRTUAL_NS", 0)

    async def main():
        await asyncio.create_task(drain_until_exception())
        return hash(asyncio.Future())

    assert sim.run(main) == 0
