"""Makes a stock asyncio loop in a program's thread independent of addresses and of earlier runs."""

import asyncio
from collections.abc import Callable
from itertools import count
from types import FrameType
from typing import Any

from sim.kernel.context import thread_state
from sim.kernel.internals.base_loop import OrderedWeakSet
from sim.kernel.internals.patcher import Patcher

_timer_serials = count()


class _FifoTimerHandle(asyncio.TimerHandle):
    """A real clock moves between two `sleep(1)` calls. A virtual one does not, and `heapq` is not stable."""

    __slots__ = ("_serial",)
    _when: float

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._serial = next(_timer_serials)

    def __lt__(self, other: Any) -> bool:
        if self._when == other._when:
            return self._serial < getattr(other, "_serial", -1)
        return bool(self._when < other._when)


def _wrap_init(original: Callable[[Any], None]) -> Callable[[Any], None]:
    def init(loop: Any) -> None:
        original(loop)
        loop._asyncgens = OrderedWeakSet()

    return init


def _wrap_create_task(original: Callable[..., Any]) -> Callable[..., Any]:
    def create_task(loop: Any, coro: Any, **options: Any) -> Any:
        if (thread := thread_state.main_thread) and options.get("name") is None and not loop._task_factory:
            options["name"] = f"Task-{next(thread.task_serials)}"
        return original(loop, coro, **options)

    return create_task


def patch_stock_loop(patcher: Patcher, module: Any) -> None:
    """Patch the timers, task names and async generators of the asyncio `module`, with `patcher`."""
    patcher.set(module.events, "TimerHandle", _FifoTimerHandle)
    patcher.replace(module.BaseEventLoop, "__init__", _wrap_init)
    patcher.replace(module.BaseEventLoop, "create_task", _wrap_create_task)


def get_stock_tasks(frames: list[FrameType]) -> set[asyncio.Task[Any]]:
    """Return the unfinished tasks of the loop that runs in the thread whose stack is `frames`."""
    for frame in frames:
        if frame.f_code is asyncio.BaseEventLoop.run_forever.__code__:
            return asyncio.all_tasks(frame.f_locals["self"])
    return set()


def has_done_callback() -> bool:
    """Return True if this thread's running loop has the callback of a finished future ready, which is work as
    opposed to polling.
    """
    ready_handles = getattr(asyncio._get_running_loop(), "_ready", ())
    return any(handle._args and asyncio.isfuture(handle._args[0]) for handle in ready_handles)
