"""anyio's sets, addresses and thread pool. Nothing here imports anyio."""

import asyncio
import sys
from collections.abc import Iterable, Iterator, MutableSet
from typing import Any

from sim.kernel.context import thread_state
from sim.kernel.internals.base_loop import Handle
from sim.kernel.internals.patcher import Patcher

BACKEND = "anyio._backends._asyncio"


class _OrderedSet[T](MutableSet[T]):
    __slots__ = ("_items",)

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._items = dict.fromkeys(items) if items else {}  # anyio creates two for each cancel scope

    def __contains__(self, item: object) -> bool:
        return item in self._items

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def add(self, item: T) -> None:
        self._items[item] = None

    def discard(self, item: T) -> None:
        self._items.pop(item, None)

    def remove(self, item: T) -> None:
        del self._items[item]


class _PerRunPool:
    """Gives each run its own thread pool, in place of anyio's process-wide pool."""

    def __init__(self, shared: Any) -> None:
        self._shared = shared

    def __getattr__(self, name: str) -> Any:
        if (loop := thread_state.loop) is None:
            return getattr(self._shared, name)
        if loop.threads.anyio_pool is None:
            # Idle threads never exit: their timeouts would advance the clock of a deadlocked run.
            loop.threads.anyio_pool = type(self._shared)(max_idle_time=None)
        return getattr(loop.threads.anyio_pool, name)


def patch_backend(patcher: Patcher, backend: Any) -> None:
    """Patch the ids, sets and thread pool of anyio's asyncio `backend` with `patcher`."""

    def get_stable_id(instance: Any) -> int:
        if thread_state.loop is not None and isinstance(instance, backend.CancelScope):
            return hash(instance._host_task or 0)  # Used only in cancellation messages.
        return id(instance)

    patcher.set(backend, "id", get_stable_id)
    patcher.replace(backend, "_threadpool", _PerRunPool)
    # anyio replaces its pool in a forked child.
    patcher.replace(backend, "WorkerThreadPool", lambda cls: lambda: _PerRunPool(cls()))
    patch_sets(patcher, backend)


def patch_sets(patcher: Patcher, module: Any) -> None:
    """Make `set` insertion-ordered in `module`, with `patcher`."""
    patcher.set(module, "set", _OrderedSet)


def is_cancellation_retry(handle: Handle) -> bool:
    """Return True if `handle` is anyio's callback that repeats a scope's cancellation on every iteration."""
    function = getattr(handle._callback, "__func__", None)
    return (
        function is not None and getattr(function, "__qualname__", "") == "CancelScope._deliver_cancellation"
    )


def get_parent_task(task: asyncio.Task[Any]) -> asyncio.Task[Any] | None:
    """Return the task whose anyio task group started `task`, or None."""
    state = sys.modules[BACKEND]._task_states.get(task) if BACKEND in sys.modules else None
    parent_id = state.parent_id if state else None
    return next((other for other in asyncio.all_tasks(task.get_loop()) if id(other) == parent_id), None)
