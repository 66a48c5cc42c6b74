"""Removes memory addresses from every order that asyncio derives from a set."""

import asyncio
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any
from weakref import WeakSet

from sim.kernel.context import thread_state
from sim.kernel.internals.base_loop import BaseLoop
from sim.kernel.internals.memory import set_on_builtin_type, update_builtin_type
from sim.kernel.internals.patcher import Patcher


def _get_serial_hash(future: Any) -> int:
    serial: int | None = future.sim_hash
    if serial is None:
        loop = future._loop
        if not isinstance(loop, BaseLoop):
            loop = thread_state.loop  # A stock loop in a worker thread is part of that thread's run.
        serial = future.sim_hash = object.__hash__(future) if loop is None else next(loop.hashes)
    return serial


@cache
def hash_futures_by_serial() -> None:
    """Make the futures and tasks of a run hash by serial number. All others keep their hash.

    This is never undone, because a set of tasks can outlive its run. A subclass would cover only the tasks
    that the loop creates, and would take every `await` off the C task's fast path.
    """
    update_builtin_type(asyncio.Future, {"sim_hash": None})
    set_on_builtin_type(asyncio.Future, "__hash__", _get_serial_hash)


class _TaskRegistry(WeakSet[Any]):
    """Iterates in hash order. The registry's layout depends on earlier runs, and would show in `all_tasks`."""

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=hash))


def _deduplicate_awaitables(items: Iterable[Any] = ()) -> Iterable[Any]:
    """`as_completed` starts its coroutines in the order of `set(coroutines)`."""
    unique = dict.fromkeys(items)
    return set(unique) if all(map(asyncio.isfuture, unique)) else unique


def patch_tasks(patcher: Patcher, tasks: Any) -> None:
    """Patch the sets of the asyncio `tasks` module with `patcher`."""
    patcher.set(tasks, "set", _deduplicate_awaitables)
    patcher.set_class(tasks._scheduled_tasks, _TaskRegistry)
