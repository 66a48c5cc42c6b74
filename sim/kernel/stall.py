"""Detects a deadlock beside periodic code, such as a heartbeat, which keeps the loop from becoming idle."""

import gc
import sys
import time
from asyncio import AbstractEventLoop
from collections import deque
from collections.abc import Generator
from functools import cache
from itertools import count
from operator import length_hint
from pathlib import Path
from types import FrameType, FunctionType, ModuleType
from typing import Any

from sim.kernel import diagnosis
from sim.kernel.context import Loop, suspend_simulation
from sim.kernel.internals.base_loop import get_awaited_future
from sim.kernel.internals.path_trace import PathTrace
from sim.kernel.timers import NEVER

_MIN_WINDOW_CALLBACKS = 2_000
_MAX_WINDOW_CALLBACKS = 128_000
_CALLBACKS_PER_TASK = 100
_NEAR_LIMIT_CALLBACKS = 200_000
_MAX_VISITED_OBJECTS = 20_000
_MAX_VISITED_CHILDREN = 100
_WARNING_REAL_S = 3.0
_WARNING_VIRTUAL_NS = 86_400 * 10**9
_ASYNC_LIBRARIES = {"anyio", "sniffio"}  # Not traced, like asyncio.
_CONTAINER_TYPES: tuple[type, ...] = (
    list,
    deque,
    dict,
    set,
    bytearray,
    type(iter([])),
    type(iter(())),
    type(iter(range(0))),
)
_OPAQUE_TYPES = (AbstractEventLoop, ModuleType, type, FunctionType, FrameType)

_serials = count()

type _Waits = set[tuple[int, int]]


@cache
def _is_traced(path: str) -> bool:
    origin = diagnosis.classify_path(path)
    is_library = origin is diagnosis.Origin.LIBRARY and _ASYNC_LIBRARIES.isdisjoint(Path(path).parts)
    return is_library or origin is diagnosis.Origin.USER


class StallDetector:
    """Observes a run in windows of callbacks, and aborts it with `Deadlock` if it can only repeat itself.

    That requires two consecutive windows, each longer than every timer that was pending at its start, in which:

    - a task or thread stayed blocked, and none that was blocked throughout the first resumed in the second;
    - no external call was made, and no container in use shrank, as a backlog would;
    - the same code ran, and `PathTrace.is_periodic` holds for it.

    Anything less may be a long, correct run. It continues, with at most one warning.
    The detector schedules nothing and counts only callbacks, so it is deterministic and changes no order.
    """

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._callback_count = 0
        self._next_check = _MIN_WINDOW_CALLBACKS
        self._loop_wait_serial: int | None = None
        self._has_warned = False
        self._steps: Generator[int] | None = None

    def check(self, callback_count: int, loop_wait_serial: int | None = None) -> None:
        """Count `callback_count` more callbacks. `loop_wait_serial` is set if the loop's thread is blocked.

        Raise `Aborted` if the run is deadlocked.
        """
        self._callback_count += callback_count
        if self._callback_count >= self._next_check and not self._loop.is_background_loop():
            self._loop_wait_serial = loop_wait_serial
            steps, self._steps = self._steps or self._observe(), None  # It is finished if it raises.
            self._next_check = self._callback_count + next(steps)
            self._steps = steps

    def reset(self) -> None:
        """Discard the current observation, and stop its trace."""
        if self._steps:
            self._steps.close()
            self._steps = None

    def _observe(self) -> Generator[int]:
        """Yield the number of callbacks to run before each next step."""
        loop, window = self._loop, _MIN_WINDOW_CALLBACKS
        waits: _Waits = set()
        since_ns, real_start_s = 0, 0.0
        while True:
            length = window + _CALLBACKS_PER_TASK * len(loop.get_created_tasks())
            yield length
            current_waits = self._get_waits()
            if not (waits := waits & current_waits):
                waits, since_ns, real_start_s = current_waits, loop.now_ns, _read_real_time()
                continue
            if (yield from self._is_deadlocked(length)):
                loop.abort(diagnosis.build_periodic_deadlock(loop, since_ns))
            self._warn_if_slow(waits, since_ns, real_start_s)
            window = min(2 * window, _MAX_WINDOW_CALLBACKS)

    def _is_deadlocked(self, length: int) -> Generator[int, None, bool]:
        loop = self._loop
        start_ns, start_count, waits = loop.now_ns, self._callback_count, self._get_waits()
        loop.timers.has_cancelled = False
        if not (first_trace := (yield from self._trace_window(length))):
            return False
        if not (waits := waits & self._get_waits()):
            return False
        if not first_trace.is_periodic(
            {frame.f_code for frame in self._get_frames()}, loop.timers.has_cancelled
        ):
            return False
        sizes = self._measure_containers()
        second = yield from self._trace_window(length)
        if not second or second.events != first_trace.events or not waits <= self._get_waits():
            return False
        if loop.now_ns == start_ns or loop.barrier.pending or loop.barrier.last_due_ns >= start_ns:
            return False
        if any(size < sizes.get(key, 0) for key, size in self._measure_containers().items()):
            return False
        callbacks_per_ns = (self._callback_count - start_count) / (loop.now_ns - start_ns)
        return (
            loop.limit_ns - loop.now_ns
        ) * callbacks_per_ns > _NEAR_LIMIT_CALLBACKS  # Or else `TimeLimit`.

    def _trace_window(self, length: int) -> Generator[int, None, PathTrace | None]:
        """Trace at least `length` callbacks, and until every pending deadline has passed."""
        loop = self._loop
        deadlines = [worker.deadline_ns for worker in loop.threads.workers.values()]
        if self._loop_wait_serial is None:
            deadlines += loop.timers.due
        end_ns = max((each for each in deadlines if each <= loop.limit_ns and each < NEVER), default=0)
        try:
            trace = PathTrace(loop, _is_traced)
        except ValueError:
            return None
        try:
            yield length
            while loop.now_ns <= end_ns:
                yield length
        finally:
            trace.stop()
        return trace

    def _get_waits(self) -> _Waits:
        """Identify each blocked task and thread with its wait, without keeping either alive."""
        waits = {
            (id(task), _get_future_serial(future))
            for task in self._loop.get_created_tasks()
            if (future := get_awaited_future(task)) is not None and not future.done()
        }
        for worker in self._loop.threads.workers.values():
            if worker.deadline_ns >= NEVER and diagnosis.has_user_frame(
                diagnosis.get_thread_frames(worker.thread)
            ):
                waits.add((id(worker), worker.wait_serial))
        if self._loop_wait_serial is not None:
            waits.add((id(self._loop), self._loop_wait_serial))
        return waits

    def _get_frames(self) -> list[FrameType]:
        frames = [
            frame for task in self._loop.get_created_tasks() for frame in diagnosis.get_task_frames(task)
        ]
        for worker in self._loop.threads.workers.values():
            frames += diagnosis.get_thread_frames(worker.thread)
        return frames

    def _measure_containers(self) -> dict[int, int]:
        """Return, by id, the size of each container near a variable of a task or thread."""
        queue: deque[object] = deque()
        for frame in self._get_frames():
            queue += frame.f_locals.values()
            queue += map(frame.f_globals.get, frame.f_code.co_names)
        sizes: dict[int, int] = {}
        while queue and len(sizes) < _MAX_VISITED_OBJECTS:
            item = queue.popleft()
            if id(item) not in sizes and not issubclass(type(item), _OPAQUE_TYPES):
                size = sizes[id(item)] = length_hint(item) if issubclass(type(item), _CONTAINER_TYPES) else 0
                if size <= _MAX_VISITED_CHILDREN:
                    queue += filter(gc.is_tracked, gc.get_referents(item))
        return {key: size for key, size in sizes.items() if size}

    def _warn_if_slow(self, waits: _Waits, since_ns: int, real_start_s: float) -> None:
        loop = self._loop
        if self._has_warned or loop.now_ns - since_ns < _WARNING_VIRTUAL_NS:
            return
        if _read_real_time() - real_start_s > _WARNING_REAL_S and waits & self._get_waits():
            self._has_warned = True
            headline = (
                f"sim: possible deadlock: a task or thread has been blocked for {(loop.now_ns - since_ns) / 1e9:.0f} "
                "virtual seconds. The run continues, because the running code may still resume it."
            )
            print(diagnosis.format_report(headline, loop, loop.get_created_tasks()), file=sys.stderr)


def _get_future_serial(future: Any) -> int:
    """Ids are reused, and hashing `future` would consume one of the run's serials and so change set orders."""
    if not hasattr(future, "sim_wait_serial"):
        future.sim_wait_serial = next(_serials)
    return int(future.sim_wait_serial)


def _read_real_time() -> float:
    with suspend_simulation():
        return time.monotonic()
