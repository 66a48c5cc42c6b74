"""Reports the state and source line of each task and thread of a run that cannot finish."""

import asyncio
import linecache
import os
import sys
import threading
from collections.abc import Iterable
from enum import IntEnum
from functools import partial
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any, cast

from sim.kernel.context import Loop
from sim.kernel.failures import Deadlock, Livelock, TimeLimit
from sim.kernel.internals.anyio_backend import get_parent_task, is_cancellation_retry
from sim.kernel.internals.base_loop import get_awaited_future, get_gathered_futures
from sim.kernel.internals.stock_loop import get_stock_tasks

_MAX_ENTRY_COUNT = 30
_MAX_NAME_COUNT = 3
_STDLIB = str(Path(threading.__file__).parent) + os.sep
_KERNEL = str(Path(__file__).parent) + os.sep
_PACKAGE = str(Path(__file__).parent.parent) + os.sep
_TOPOLOGIES = f"{_PACKAGE}topologies{os.sep}"


class Origin(IntEnum):
    """The owner of a source file, in order of relevance to a report."""

    USER = 0
    SIMULATOR = 1
    LIBRARY = 2
    RUNTIME = 3  # The standard library and the kernel.


def set_future_label[F: asyncio.Future[Any]](future: F, text: str) -> F:
    """Return `future`, which reports will describe as `text`, such as "a message on risks.payments"."""
    future.sim_label = text  # type: ignore[attr-defined]
    return future


def build_deadlock(loop: Loop, blocked_on: str | None = None) -> Deadlock:
    """Return the error for an idle `loop`, or for one whose own thread waits for `blocked_on`."""
    headline = f"Deadlock at {_format_time(loop)}: every task is waiting, and no timer is left to wake one."
    if blocked_on:
        headline = (
            f"Deadlock at {_format_time(loop)}: the loop's own thread is blocked on {blocked_on}, so no task can run. "
            "Await it instead, or move the blocking call into asyncio.to_thread."
        )
    return Deadlock(format_report(headline, loop))


def build_periodic_deadlock(loop: Loop, since_ns: int) -> Deadlock:
    """Return the error for `loop`, in which only periodic code has run since the instant `since_ns`."""
    headline = (
        f"Deadlock at {_format_time(loop)}: no blocked task or thread has resumed since {since_ns / 1e9:.10g}, "
        "and the code that still runs repeats the same path, like a heartbeat."
    )
    return Deadlock(format_report(headline, loop))


def build_livelock(loop: Loop, callback_count: int) -> Livelock:
    """Return the error for `loop`, which ran `callback_count` callbacks with no event pending."""
    headline = f"Livelock at {_format_time(loop)}: {callback_count:,} callbacks ran with no timer pending."
    return Livelock(format_report(headline, loop))


def build_time_limit(loop: Loop, limit_ns: int) -> TimeLimit:
    """Return the error for `loop`, whose clock would pass `limit_ns`."""
    return TimeLimit(
        format_report(f"The run was not over at its limit of {limit_ns / 1e9:.10g} virtual seconds.", loop)
    )


def describe_interruption(loop: Loop) -> str:
    """Return the report on `loop` that is attached to a `KeyboardInterrupt`."""
    return format_report(f"The run was at {_format_time(loop)}.", loop)


def format_report(headline: str, loop: Loop, tasks: list[asyncio.Task[Any]] | None = None) -> str:
    """Return `headline`, then the callbacks, threads and `tasks` (default: all) of `loop`, grouped by state."""
    tasks = sorted(loop.get_pending_tasks() if tasks is None else tasks, key=_is_waiting)
    entries = [
        (
            _format_callback_name(handle._callback),
            f"is due to be called{_format_definition(handle._callback)}",
        )
        for handle in loop.get_ready_handles()
        if not (handle.get_task() or handle.is_done_callback() or is_cancellation_retry(handle))
    ]
    if any(worker.main_thread for worker in loop.threads.workers.values()):
        # Programs have loops of their own, so the other tasks here belong to the simulator.
        tasks = [task for task in tasks if has_user_frame(get_task_frames(task))]
    entries += [(task.get_name(), _describe_task(task)) for task in tasks]
    for worker in loop.threads.workers.values():
        frames = get_thread_frames(worker.thread)
        if has_user_frame(frames):  # Excludes idle pool threads.
            entries.append(
                (f"thread {worker.thread.name}", f"waits for {worker.wait_reason}{_format_location(frames)}")
            )
        entries += [
            (f"{task.get_name()} in thread {worker.thread.name}", _describe_task(task))
            for task in sorted(get_stock_tasks(frames), key=lambda task: task.get_name())
            if has_user_frame(get_task_frames(task))
        ]
    groups: dict[str, list[str]] = {}
    for name, state in entries:
        groups.setdefault(state, []).append(name)
    lines = [
        f"  {_format_names(names)}: {'each ' * (len(names) > 1)}{state}" for state, names in groups.items()
    ]
    if len(lines) > _MAX_ENTRY_COUNT:
        lines[_MAX_ENTRY_COUNT:] = [f"  and {len(lines) - _MAX_ENTRY_COUNT} more"]
    return "\n".join([headline, *lines])


def describe_thread(thread: threading.Thread) -> str:
    """Return the name of `thread` and its most relevant source line."""
    return f"thread {thread.name}{_format_location(get_thread_frames(thread))}"


def format_call_site(loop: Loop) -> str:
    """Return the user's line that led to the current call on `loop`, searching parent tasks too."""
    thread = threading.current_thread()
    task = None if loop.threads.is_worker_thread() else asyncio.current_task(cast(Any, loop))
    frames = get_task_frames(task) if task else get_thread_frames(thread)
    name = task.get_name() if task else f"thread {thread.name}"
    while not has_user_frame(frames) and task and (task := get_parent_task(task)):
        frames += get_task_frames(task)
    line = f"  {name}{_format_location(frames)}"
    return line if has_user_frame(frames) else format_report(line, loop)


def _format_time(loop: Loop) -> str:
    return f"{loop.now_ns / 1e9:.10g} virtual seconds"


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_NAME_COUNT
    return ", ".join(names[:_MAX_NAME_COUNT]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def _is_waiting(task: asyncio.Task[Any]) -> bool:
    future = get_awaited_future(task)
    return future is not None and not future.done()


def _describe_task(task: asyncio.Task[Any]) -> str:
    frames = get_task_frames(task)
    future = get_awaited_future(task)
    if future is None or future.done():
        return f"is running{_format_location(frames)}"
    return f"waits for {_describe_future(future, frames)}{_format_location(frames)}"


def _describe_future(future: asyncio.Future[Any], frames: list[FrameType]) -> str:
    if label := getattr(future, "sim_label", None):
        return str(label)
    unfinished_futures = [child for child in get_gathered_futures(future) or [future] if not child.done()]
    if names := [child.get_name() for child in unfinished_futures if isinstance(child, asyncio.Task)]:
        return _format_names(names)
    description = "a future"
    for frame in frames:
        if _classify_frame(frame) is Origin.USER:
            break
        description = f"{frame.f_code.co_qualname}()"
    return description


def get_task_frames(task: asyncio.Task[Any]) -> list[FrameType]:
    """Return the frames in the await chain of `task`, innermost first."""
    frames = []
    awaitable: Any = task.get_coro()
    if getattr(awaitable, "cr_running", False):  # Its frames are on this thread's stack.
        stack = get_thread_frames(threading.current_thread())
        if (outermost := getattr(awaitable, "cr_frame", None)) in stack:
            return stack[: stack.index(outermost) + 1]
    while frame := getattr(awaitable, "cr_frame", None) or getattr(awaitable, "gi_frame", None):
        frames.append(frame)
        awaitable = getattr(awaitable, "cr_await", None) or getattr(awaitable, "gi_yieldfrom", None)
    return [frame for frame in reversed(frames) if not frame.f_code.co_filename.startswith(_KERNEL)]


def get_thread_frames(thread: threading.Thread) -> list[FrameType]:
    """Return the stack of `thread`, innermost first."""
    top = sys._current_frames().get(thread.ident or 0)
    return [frame for frame, _ in walk_stack(top)] if top else []


def classify_path(path: str) -> Origin:
    """Return the owner of the source file at `path`. Shipped topologies count as user code."""
    if path.startswith(_TOPOLOGIES):
        return Origin.USER
    if path.startswith(_PACKAGE):
        return Origin.RUNTIME if path.startswith(_KERNEL) else Origin.SIMULATOR
    if "site-packages" in path or "dist-packages" in path:
        return Origin.LIBRARY
    return Origin.RUNTIME if path.startswith((_STDLIB, "<frozen")) else Origin.USER


def _classify_frame(frame: FrameType) -> Origin:
    return classify_path(frame.f_code.co_filename)


def has_user_frame(frames: list[FrameType]) -> bool:
    """Return True if any of `frames` runs user code."""
    return Origin.USER in map(_classify_frame, frames)


def _format_location(frames: Iterable[FrameType]) -> str:
    frame = min(frames, key=_classify_frame, default=None)
    return _format_source(frame.f_code.co_filename, frame.f_lineno) if frame else ""


def _format_source(path: str, line: int) -> str:
    text = linecache.getline(path, line).strip()
    return f"\n    at {path.removeprefix(str(Path.cwd()) + os.sep)}:{line}" + (f": {text}" if text else "")


def _unwrap_partial(callback: Any) -> Any:
    return _unwrap_partial(callback.func) if isinstance(callback, partial) else callback


def _format_callback_name(callback: Any) -> str:
    return f"{getattr(_unwrap_partial(callback), '__qualname__', type(callback).__name__)}()"


def _format_definition(callback: Any) -> str:
    code = getattr(_unwrap_partial(callback), "__code__", None)
    return _format_source(code.co_filename, code.co_firstlineno) if code else ""
