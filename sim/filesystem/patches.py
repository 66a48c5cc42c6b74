"""Routes the file functions of the standard library to the active overlay."""

import fcntl
import io
import os
import sys
import time
from contextlib import suppress
from functools import partial, wraps
from importlib.machinery import SourceFileLoader
from typing import Any

from sim.filesystem.context import active, get_thread_overlay
from sim.filesystem.inputs import MissingModuleProbe
from sim.filesystem.operations import READ_HANDLERS, WRITE_FLAGS, WRITE_HANDLERS, Function, copy_open_file
from sim.filesystem.ownership import OpenFile, open_files
from sim.filesystem.timestamps import set_time
from sim.kernel import Patcher, get_current_process, suspend_simulation

_LOCK_POLL_INTERVAL_S = 0.01
_TWO_PATH_FUNCTIONS = ("rename", "replace", "link", "symlink")
_DEFAULT_PATH_FUNCTIONS = ("listdir", "scandir", "listxattr")
_DESCRIPTOR_FUNCTIONS = ("fstat", "fchdir", "fchmod", "fchown")


def _wrap_operation(name: str, handler: Function, original: Function) -> Function:
    parameters = ["fd" if name in _DESCRIPTOR_FUNCTIONS else "path"]
    if name in _TWO_PATH_FUNCTIONS:
        parameters = ["src", "dst"]
    count = len(parameters)

    def call(*args: Any, **options: Any) -> Any:
        if (overlay := get_thread_overlay()) is None:
            return original(*args, **options)
        if name == "stat" and args and overlay.is_unchanged_library(args[0]):  # most calls of an import
            return original(*args, **options)
        if len(args) < count:
            args += tuple(options.pop(parameter, None) for parameter in parameters[len(args) :])
        if args[0] is None and name in _DEFAULT_PATH_FUNCTIONS:
            args = (".", *args[1:])
        paths = [path if isinstance(path, int) else os.fspath(path) for path in args[:count]]
        process = get_current_process()
        callback = (
            (active.on_operation or (process and process.observe_operation))
            if name in WRITE_HANDLERS
            else None
        )
        if callback and name == "open" and not (args[1] if args[1:] else options["flags"]) & WRITE_FLAGS:
            callback = None
        if callback:
            callback(name, paths[-1], "before")
        try:
            with suspend_simulation():
                result = handler(overlay, original, *paths, *args[count:], **options)
        except OSError as error:
            filenames = (paths[0], None, *paths[1:])
            raise OSError(error.errno, error.strerror, *filenames) from None
        if process and name == "open":
            with suspend_simulation():
                open_files[result] = OpenFile(process, paths[0], os.fstat(result))
        if callback:
            callback(name, paths[-1], "after")
        return result

    return call


def _wrap_getcwd(convert: Function, original: Function) -> Function:
    def getcwd() -> Any:
        overlay = get_thread_overlay()
        return original() if overlay is None else convert(overlay.strip_root(os.fsdecode(original())))

    return getcwd


def _wrap_write(original: Function) -> Function:
    """Wrap a function that writes to its first argument, so that the file gets the virtual time."""

    @wraps(original)
    def write(file: Any, /, *args: Any) -> Any:
        if (overlay := get_thread_overlay()) is None:
            return original(file, *args)
        descriptor = file if isinstance(file, int) else io.FileIO.fileno(file)
        with suspend_simulation():  # the number may have been reused
            status = overlay.writers.get(descriptor)
            is_tracked = status is not None and os.path.samestat(status, os.fstat(descriptor))
        if not is_tracked:
            return original(file, *args)
        open_file = open_files.get(descriptor) if get_current_process() else None
        if open_file:
            open_file.process.observe_operation("write", open_file.path, "before")
        result = original(file, *args)
        with suspend_simulation():
            set_time(overlay, descriptor, overlay.now_ns)
        if open_file:
            open_file.process.observe_operation("write", open_file.path, "after")
        return result

    return write


def _wrap_close(original: Function) -> Function:
    def close(file: io.FileIO) -> None:
        if (overlay := get_thread_overlay()) is not None:
            with suppress(OSError, ValueError):
                open_files.pop(file.fileno(), None)
                if overlay.writers.pop(file.fileno(), None):
                    os.fstat(file.fileno())  # converts the time of a native write, such as `sendfile`
        original(file)

    return close


def _wrap_file_init(original: Function) -> Function:
    # Every `open` creates a `FileIO`, which keeps the program's name for the file if an opener is given.
    def initialize(self: Any, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
        overlay = get_thread_overlay()
        if overlay and not opener and not (mode in ("r", "rb") and overlay.is_unchanged_library(file)):
            opener = default_opener
        original(self, file, mode, closefd, opener)

    default_opener = partial(os.open, mode=0o666)
    return initialize


def _wrap_lock(original: Function) -> Function:
    def lock(file: Any, operation: int, /, *args: Any) -> Any:
        if (overlay := get_thread_overlay()) is None or operation & fcntl.LOCK_UN:
            return original(file, operation, *args)
        descriptor = file if isinstance(file, int) else file.fileno()
        with suspend_simulation():
            copy_open_file(overlay, descriptor)  # concurrent runs must not contend for the real file
        while not operation & fcntl.LOCK_NB:  # the holder is a thread of the run, which needs its turn
            with suppress(BlockingIOError):
                return original(file, operation | fcntl.LOCK_NB, *args)
            time.sleep(_LOCK_POLL_INTERVAL_S)
        return original(file, operation, *args)

    return lock


def _wrap_cache_bytecode(original: Function) -> Function:
    def cache_bytecode(loader: Any, source_path: str, *args: Any) -> None:
        overlay = get_thread_overlay()
        with suspend_simulation():  # later runs reuse the cache, so it is only for unchanged sources
            if overlay is None or not overlay.is_private(overlay.locate(source_path).path):
                original(loader, source_path, *args)

    return cache_bytecode


def _rehash_capability_sets() -> None:
    """A redirect changes the hash of a function, and `shutil` tests for membership in these sets."""
    for functions in (
        os.supports_fd,
        os.supports_dir_fd,
        os.supports_follow_symlinks,
        os.supports_effective_ids,
    ):
        members = list(functions)
        functions.clear()
        functions.update(members)


def patch_os(patcher: Patcher, module: Any) -> None:
    """Patch the path functions of the os `module`, `open`, file locks and imports with `patcher`."""
    patcher.on_exit(_rehash_capability_sets)
    for name, handler in (READ_HANDLERS | WRITE_HANDLERS).items():
        if hasattr(module, name):
            patcher.redirect(getattr(sys.modules[os.name], name), partial(_wrap_operation, name, handler))
    _rehash_capability_sets()
    patcher.redirect(os.getcwd, partial(_wrap_getcwd, str))
    patcher.redirect(os.getcwdb, partial(_wrap_getcwd, os.fsencode))
    patcher.set_on_builtin_type(io.FileIO, "__init__", _wrap_file_init(io.FileIO.__init__))
    patcher.update_builtin_type(io.FileIO, _FILE_METHODS)
    # `Redirect` does not support the calling convention of these.
    for name in ("write", "pwrite", "writev", "ftruncate"):
        patcher.replace(module, name, _wrap_write)
    for name in ("flock", "lockf"):
        patcher.replace(fcntl, name, _wrap_lock)
    patcher.replace(SourceFileLoader, "_cache_bytecode", _wrap_cache_bytecode)
    sys.meta_path.append(MissingModuleProbe)
    patcher.on_exit(lambda: sys.meta_path.remove(MissingModuleProbe))


def patch_dbm(patcher: Patcher, module: Any) -> None:
    """Patch `open` of the native dbm `module`, which opens its files itself, with `patcher`."""
    original = module.open

    def open_database(filename: Any, /, *args: Any) -> Any:
        if (overlay := get_thread_overlay()) is not None:
            with suspend_simulation():
                filename = overlay.copy_database(os.fsdecode(filename), ("", ".db", ".dir", ".pag"))
        return original(filename, *args)

    patcher.set(module, "open", open_database)


_FILE_METHODS = {name: _wrap_write(vars(io.FileIO)[name]) for name in ("write", "truncate")}
_FILE_METHODS["close"] = _wrap_close(io.FileIO.close)
