"""Each way in which a run ends, and the resulting report."""

import asyncio
import contextlib
import gc
import signal
import subprocess
import sys
import threading
import time
import traceback

import anyio
import pytest

import sim
from sim.kernel import Deadlock, Livelock, TimeLimit, busy_wait, get_current_loop, set_future_label

ABORT_ERROR = sim.RunFailed("aborted")


def capture_failure(main, kind, **options):
    with pytest.raises(kind) as caught:
        sim.run(main, **options)
    return caught.value


async def fail_after(seconds):
    await asyncio.sleep(seconds)
    raise KeyError("lost")


@pytest.mark.parametrize("in_background", [False, True])
def test_exception_keeps_user_frame(in_background):
    async def main():
        task = asyncio.create_task(fail_after(1))
        await (asyncio.sleep(2) if in_background else task)

    frames = traceback.extract_tb(capture_failure(main, KeyError).__traceback__)
    assert frames[-1].name == "fail_after"


def test_unreferenced_task_failure_ends_run_immediately():
    times = []

    async def main():
        asyncio.create_task(fail_after(1), name="dropped")  # noqa: RUF006
        while True:
            times.append(time.monotonic())
            await asyncio.sleep(10)

    assert "dropped" in capture_failure(main, KeyError).__notes__[0]
    assert times == [0]


def test_late_await_retrieves_exception():
    async def main():
        task = asyncio.create_task(fail_after(1))
        await asyncio.sleep(100)
        with contextlib.suppress(KeyError):
            await task
        return "handled"

    assert sim.run(main) == "handled"


def test_unretrieved_exception_replaces_deadlock():
    async def main():
        task = asyncio.create_task(fail_after(1))
        await asyncio.Event().wait()
        return task

    assert "Deadlock" in capture_failure(main, KeyError).__notes__[-1]


def test_callback_exception_ends_run():
    async def main():
        get_current_loop().call_soon(int, "x")
        await asyncio.sleep(1)

    assert "invalid literal" in str(capture_failure(main, ValueError))


def test_cleanup_exception_ends_run():
    async def fail_in_cleanup():
        try:
            await asyncio.sleep(10)
        finally:
            await fail_after(5)

    async def main():
        task = asyncio.create_task(fail_in_cleanup())
        return await asyncio.sleep(1, task)

    assert capture_failure(main, KeyError).args == ("lost",)


def test_main_exception_takes_priority():
    async def main():
        task = asyncio.create_task(fail_after(1))
        await asyncio.sleep(2)
        raise ValueError(task)

    assert "lost" in capture_failure(main, ValueError).__notes__[0]


def test_deadlock_reports_waits_and_lines():
    async def wait_for_message():
        await set_future_label(asyncio.Future(), "a message on risks.payments")

    async def read_queue():
        await asyncio.Queue().get()

    async def main():
        await asyncio.sleep(3)
        await asyncio.gather(
            get_current_loop().create_task(wait_for_message(), name="payments"), read_queue()
        )

    lines = str(capture_failure(main, Deadlock)).splitlines()
    assert lines[0].startswith("Deadlock at 3 virtual seconds")
    assert lines[1::2] == [
        "  Task-1: waits for payments, Task-2",
        "  payments: waits for a message on risks.payments",
        "  Task-2: waits for Queue.get()",
    ]
    assert lines[-1].endswith(
        f"test_termination.py:{read_queue.__code__.co_firstlineno + 1}: await asyncio.Queue().get()"
    )


def test_report_groups_identical_tasks():
    async def wait_forever():
        await asyncio.Event().wait()

    message = str(capture_failure(lambda: asyncio.gather(*(wait_forever() for _ in range(500))), Deadlock))
    assert "Task-2, Task-3, Task-4 and 497 more: each waits for Event.wait()" in message
    assert len(message.splitlines()) < 8


def test_deadlock_detected_under_anyio_cancellation():
    async def wait_forever():
        try:
            await asyncio.sleep(10)
        finally:
            await asyncio.Event().wait()

    async def main():
        with anyio.move_on_after(1):
            async with asyncio.TaskGroup() as group:
                group.create_task(wait_forever())

    assert "await asyncio.Event().wait()" in str(capture_failure(main, Deadlock))


async def poll_forever():
    while True:
        await asyncio.sleep(0)


async def reschedule_forever():
    def reschedule_callback():
        get_current_loop().call_later(0, reschedule_callback)

    reschedule_callback()
    await asyncio.Event().wait()


async def wake_forever():
    while True:
        await asyncio.create_task(asyncio.sleep(0))


@pytest.mark.parametrize(
    ("main", "line"),
    [
        (poll_forever, "await asyncio.sleep(0)"),
        (reschedule_forever, "def reschedule"),
        (wake_forever, "create_task"),
    ],
)
def test_livelock_reports_line(main, line, monkeypatch):
    monkeypatch.setattr(busy_wait, "_MAX_WORK_CALLBACKS", 5_000)
    monkeypatch.setattr(busy_wait, "_LIVELOCK_CALLBACKS", 10_000)
    assert line in str(capture_failure(main, Livelock))


def test_time_limit_reports_line():
    async def main():
        while True:
            await asyncio.sleep(7)

    message = str(capture_failure(main, TimeLimit, time_limit_s=60))
    assert "limit of 60 virtual seconds" in message
    assert "await asyncio.sleep(7)" in message


def test_run_may_end_at_time_limit():
    assert sim.run(lambda: asyncio.sleep(60, "done"), time_limit_s=60) == "done"


def test_uncancellable_task_is_reported():
    async def ignore_cancellation():
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(100)

    async def main():
        await asyncio.sleep(1, asyncio.create_task(ignore_cancellation(), name="uncancellable"))

    assert "uncancellable" in str(capture_failure(main, Livelock))


def abort_run():
    with contextlib.suppress(BaseException):
        get_current_loop().abort(ABORT_ERROR)
    with contextlib.suppress(BaseException):
        get_current_loop().abort(sim.RunFailed("too late"))


async def abort_in_task():
    abort_run()


async def abort_in_callback():
    get_current_loop().call_soon(abort_run)


@pytest.mark.parametrize("cause", [abort_in_task, abort_in_callback, lambda: asyncio.to_thread(abort_run)])
@pytest.mark.parametrize("delay_s", [0, 1])
def test_first_abort_takes_priority(cause, delay_s):
    continued = []

    async def main():
        await cause()
        if delay_s:
            continued.append(await asyncio.sleep(delay_s))

    assert capture_failure(main, sim.RunFailed) is ABORT_ERROR
    assert not continued


def test_abort_skips_remaining_callbacks():
    ran = []

    async def main():
        get_current_loop().call_soon(abort_run)
        get_current_loop().call_soon(ran.append, "same turn")
        await asyncio.sleep(1)

    assert capture_failure(main, sim.RunFailed) is ABORT_ERROR
    assert not ran


def test_failed_run_finalizes_everything():
    finished = []

    async def generate_items():
        try:
            yield
        finally:
            finished.append("generator")

    def run_worker():
        try:
            threading.Event().wait()
        finally:
            finished.append("thread")

    async def main():
        reference = generate_items()
        await anext(reference)
        try:
            await asyncio.to_thread(run_worker)
        finally:
            try:
                await asyncio.Event().wait()
            finally:
                finished.append("task")

    threads = threading.active_count()
    capture_failure(main, Deadlock)
    assert finished == ["thread", "task", "generator"]
    assert threading.active_count() == threads


def test_unreferenced_task_survives_collection():
    finished = []

    async def wait_forever():
        try:
            await asyncio.Future()
        finally:
            finished.append(time.monotonic())

    async def main():
        asyncio.create_task(wait_forever())  # noqa: RUF006
        collections = gc.get_stats()[1]["collections"]
        for _ in range(25_000):
            await asyncio.sleep(1)
        return gc.get_stats()[1]["collections"] > collections

    assert sim.run(main)
    assert finished == [25_000]


def test_on_task_runs_in_creator_context():
    async def main():
        seen = []
        get_current_loop().on_task = lambda task: seen.append(
            (asyncio.current_task().get_name(), task.get_name())
        )
        await get_current_loop().create_task(asyncio.sleep(1), name="child")
        return list(seen)

    assert sim.run(main) == [("Task-1", "child")]


@pytest.mark.parametrize(
    "options", [{"schedule": "lifo"}, {"time_limit_s": -1}, {"time_limit_s": float("nan")}]
)
def test_invalid_options_raise_bad_input(options):
    assert next(iter(options)) in str(capture_failure(poll_forever, sim.BadInput, **options))


@pytest.mark.parametrize(
    "statement",
    [
        "while True: await asyncio.sleep(1)",
        "sim.kernel.get_current_loop().reserve(print); await asyncio.Event().wait()",
        "await asyncio.to_thread(lambda: [time.sleep(1) for _ in range(10**9)])",
        "while True:\n        with contextlib.suppress(BaseException): time.sleep(1)\n        await asyncio.sleep(1)",
    ],
    ids=["timers", "reservation", "thread", "suppressed"],
)
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_ends_run(statement, signal_number):
    source = f"""
import asyncio, contextlib, signal, sim, sim.kernel, time
signal.signal(signal.SIGINT, signal.default_int_handler)
async def main():
    await asyncio.sleep(1)
    print("started", flush=True)
    {statement}
try:
    sim.run(main)
except KeyboardInterrupt:
    print("interrupted", time.time() > 1.75e9)
"""
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            time.sleep(0.05)
            process.send_signal(signal_number)
            assert process.communicate(timeout=20)[0] == "interrupted True\n"
        finally:
            process.kill()
