"""SQLite's paths, clock, sleep and randomness in a run.

SQLite reaches the operating system through a table of C functions, its VFS. Every database path passes through
`xFullPathname` in that table, whether it comes from `connect`, a URI, `ATTACH` or `VACUUM INTO`.
"""

import ctypes
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_void_p
from functools import cache, partial
from typing import Any

from sim.filesystem.context import get_thread_overlay
from sim.filesystem.operations import Function
from sim.filesystem.sqlite_connections import connection_owners, wait_for_lock
from sim.kernel import Patcher, get_current_loop, get_current_process, suspend_simulation

_SQLITE_CANTOPEN = 14
_UNIX_EPOCH_JULIAN_MS = 210_866_760_000_000


class _Vfs(ctypes.Structure):
    """`sqlite3_vfs`, up to version 2."""

    _fields_ = (
        *((name, c_int) for name in ("iVersion", "szOsFile", "mxPathname")),
        ("pNext", c_void_p),
        ("zName", c_char_p),
        *((name, c_void_p) for name in ("pAppData", "xOpen", "xDelete", "xAccess", "xFullPathname")),
        *((name, c_void_p) for name in ("xDlOpen", "xDlError", "xDlSym", "xDlClose", "xRandomness")),
        *((name, c_void_p) for name in ("xSleep", "xCurrentTime", "xGetLastError", "xCurrentTimeInt64")),
    )


def _resolve_path(original: Function, vfs: int, name: bytes, size: int, output: int) -> Any:
    try:
        if (overlay := get_thread_overlay()) is not None:
            with suspend_simulation():  # a read-only connection also creates -shm and takes locks
                name = os.fsencode(overlay.copy_database(os.fsdecode(name), ("", "-journal", "-wal", "-shm")))
    except BaseException:  # ctypes would return an undefined status
        return _SQLITE_CANTOPEN
    return original(vfs, name, size, output)


def _sleep(original: Function, vfs: int, microseconds: int) -> Any:
    if get_current_loop() is None:
        return original(vfs, microseconds)
    wait_for_lock(microseconds / 10**6)
    return microseconds


def _read_clock(original: Function, vfs: int, output: Any) -> Any:
    if (overlay := get_thread_overlay()) is None:
        return original(vfs, output)
    output[0] = _UNIX_EPOCH_JULIAN_MS + overlay.now_ns // 10**6
    return 0


_HOOKS: dict[str, tuple[Function, Any]] = {
    "xFullPathname": (_resolve_path, CFUNCTYPE(c_int, c_void_p, c_char_p, c_int, c_void_p)),
    "xSleep": (_sleep, CFUNCTYPE(c_int, c_void_p, c_int)),
    "xCurrentTimeInt64": (_read_clock, CFUNCTYPE(c_int, c_void_p, POINTER(c_int64))),
}


@cache  # the callbacks must outlive every call from C
def _create_callbacks(connect: Callable[[str], Any]) -> list[tuple[_Vfs, str, Any]]:
    # A static build exports no `sqlite3_vfs_find`. The first field of a connection is its `sqlite3 *`, whose
    # first field is the default VFS, which is the head of the list.
    connection = connect(":memory:")
    database = ctypes.c_size_t.from_address(id(connection) + object.__basicsize__).value
    address = ctypes.c_size_t.from_address(database).value
    connection.close()
    callbacks = []
    while address:
        vfs = _Vfs.from_address(address)
        if vfs.zName.startswith(b"unix") and vfs.iVersion >= 2:
            for name, (hook, prototype) in _HOOKS.items():
                callbacks.append((vfs, name, prototype(partial(hook, prototype(getattr(vfs, name))))))
        address = vfs.pNext
    if not callbacks:
        raise RuntimeError("unsupported SQLite: it has no unix VFS")
    return callbacks


def _draw_blob(size: Any) -> bytes:
    return os.urandom(max(1, int(size or 0)))


def _wrap_connection_init(original: Function) -> Function:
    # SQLite seeds one generator for the whole process, so its functions are replaced instead.
    def initialize(connection: Any, *args: Any, **options: Any) -> None:
        original(connection, *args, **options)
        if get_thread_overlay() is not None:
            connection_owners[id(connection)] = get_current_process()
            connection.create_function("random", 0, lambda: int.from_bytes(os.urandom(8), signed=True))
            connection.create_function("randomblob", 1, _draw_blob)

    return initialize


def patch_sqlite(patcher: Patcher, module: Any) -> None:
    """Patch the `_sqlite3` `module` with `patcher`. Raise `RuntimeError` for an unsupported build."""
    for vfs, name, callback in _create_callbacks(module.Connection):
        patcher.on_exit(setattr, vfs, name, getattr(vfs, name))
        setattr(vfs, name, ctypes.cast(callback, c_void_p))
    patcher.set_on_builtin_type(
        module.Connection, "__init__", _wrap_connection_init(module.Connection.__init__)
    )
