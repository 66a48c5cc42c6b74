"""Closes the SQLite connections of a simulated process that has ended, as the operating system would."""

import gc
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

from sim.kernel import Process, VirtualLoop, get_current_process, suspend_simulation
from sim.kernel.threads import Worker

connection_owners: dict[int, Process | None] = {}  # by the id of a connection
_busy_threads: dict[int | None, Process | None] = {}  # by identifier, those that wait for a database lock
_exit_hooks: dict[int | None, Callable[[FrameType, str, Any], None]] = {}  # of those whose process has ended


def wait_for_lock(seconds: float) -> None:
    """Sleep for `seconds` in SQLite's busy handler, unless the process of this thread has ended."""
    if (identifier := threading.get_ident()) not in _exit_hooks:
        _busy_threads[identifier] = get_current_process()
        with suppress(BaseException):  # the run has failed, and the thread's next blocking call raises again
            time.sleep(seconds)
    if identifier in _exit_hooks:
        sys.setprofile(_exit_hooks[identifier])
    else:
        del _busy_threads[identifier]


def leave_databases(process: Process, loop: VirtualLoop, workers: Mapping[int | None, Worker]) -> None:
    """Close the connections of `process`, whose `workers` have been detached from `loop`.

    A thread that waits for a lock holds the mutex of its connection. So it first runs until its statement has
    timed out, which takes no virtual time, and halts before its next call.
    """

    def halt_outside_sqlite(identifier: int | None, frame: FrameType, event: str, argument: Any) -> None:
        modules = (each.f_globals.get("__name__") for each, _ in traceback.walk_stack(frame))
        if "sim.filesystem.sqlite" not in modules:
            del _busy_threads[identifier], _exit_hooks[identifier]
            _close_connections(process)
            loop.threads.halt(loop.threads.workers.pop(identifier))

    for identifier in [key for key, owner in _busy_threads.items() if owner is process]:
        _exit_hooks[identifier] = partial(halt_outside_sqlite, identifier)
        worker = loop.threads.workers[identifier] = workers[identifier]
        worker.is_ready = lambda: True
    _close_connections(process)


def _close_connections(process: Process) -> None:
    owned_keys = {key for key, owner in connection_owners.items() if owner is process}
    if not owned_keys or process in _busy_threads.values():
        return
    sqlite = sys.modules["_sqlite3"]
    objects = [
        each for each in gc.get_objects() if issubclass(type(each), (sqlite.Cursor, sqlite.Connection))
    ]
    # Unlike `close`, `__init__` works in any thread. It finalizes statements, and rolls a transaction back.
    with suspend_simulation():
        for cursor in objects:
            if isinstance(cursor, sqlite.Cursor) and id(cursor.connection) in owned_keys:
                with suppress(sqlite.Error):
                    sqlite.Cursor.__init__(cursor, cursor.connection)
        for connection in objects:
            if isinstance(connection, sqlite.Connection) and id(connection) in owned_keys:
                sqlite.Connection.__init__(connection, ":memory:")
    for key in owned_keys:
        del connection_owners[key]
