"""The functions of `os` on an overlay.

Each handler takes the overlay, the original function, and that function's arguments with every path already
converted by `os.fspath`. It runs under `suspend_simulation`.
"""

import errno
import os
import re
import stat
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from sim.filesystem.descriptors import get_descriptor_path, is_read_only, reopen_reader
from sim.filesystem.listing import DirEntry, ScandirIterator
from sim.filesystem.overlay import KERNEL_PREFIXES, Location, Overlay, get_mode, make_error
from sim.filesystem.timestamps import convert_status, set_time, update_parent_time

type Function = Callable[..., Any]
type Name = str | bytes
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/.+)/fd/(\d+)")


def _locate_path(overlay: Overlay, name: Name, dir_fd: int | None = None, follow: bool = True) -> Location:
    name = os.fsdecode(name)
    return overlay.locate(name, dir_fd, follow or name.endswith("/"))


def _locate_entry(overlay: Overlay, name: Name, dir_fd: int | None) -> Location:
    """Locate an entry to create or remove. Here only Linux does not follow a link before a final slash."""
    name = os.fsdecode(name)
    return overlay.locate(name, dir_fd, sys.platform != "linux" and name.endswith("/"))


def _locate_target(overlay: Overlay, target: Name | int) -> Location:
    if not isinstance(target, int):
        return _locate_path(overlay, target)
    if not stat.S_ISDIR(os.fstat(target).st_mode):
        raise make_error(errno.ENOTDIR)
    return Location(overlay.strip_root(get_descriptor_path(target)))


def _prepare_read(overlay: Overlay, location: Location) -> str:
    overlay.record_access("status", location)
    return overlay.get_real_path(location.path) + location.suffix


def _is_special(overlay: Overlay, location: Location) -> bool:
    """Return True for a device, a pipe, a socket or a file of the kernel."""
    kind = stat.S_IFMT(get_mode(overlay.get_real_path(location.path)))
    return kind not in (0, stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK) or location.path.startswith(
        KERNEL_PREFIXES
    )


def copy_open_file(overlay: Overlay, descriptor: int) -> None:
    """If `descriptor` reads a file or directory of the real disk, move it to a copy in `overlay`."""
    if not is_read_only(descriptor):  # it is on a copy already, or was opened outside the run
        return
    path = get_descriptor_path(descriptor)
    location = Location(path)
    is_on_real_disk = path.startswith("/") and overlay.strip_root(path) == path and get_mode(path)
    if is_on_real_disk and not _is_special(overlay, location):
        overlay.copy_entry(location)
        reopen_reader(descriptor, path, overlay.root + path)


def _query_path(
    overlay: Overlay,
    original: Function,
    path: Name | int,
    *args: Any,
    dir_fd: int | None = None,
    **options: Any,
) -> Any:
    if not isinstance(path, int):
        path = _prepare_read(
            overlay, _locate_path(overlay, path, dir_fd, options.get("follow_symlinks", True))
        )
    return original(path, *args, **options)


def _stat(
    overlay: Overlay,
    original: Function,
    path: Name | int,
    *,
    dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> os.stat_result:
    if isinstance(path, int):
        return convert_status(overlay, path, original(path))
    path = _prepare_read(overlay, _locate_path(overlay, path, dir_fd, follow_symlinks))
    return convert_status(overlay, path, original(path) if follow_symlinks else os.lstat(path))


def _access(overlay: Overlay, original: Function, path: Name, *args: Any, **options: Any) -> Any:
    try:
        return _query_path(overlay, original, path, *args, **options)
    except OSError:
        return False


def _readlink(overlay: Overlay, original: Function, path: Name, *, dir_fd: int | None = None) -> Name:
    location = _locate_path(overlay, path, dir_fd, follow=False)
    overlay.record_access("link", location)
    target = overlay.strip_root(original(overlay.get_real_path(location.path) + location.suffix))
    return os.fsencode(target) if isinstance(path, bytes) else target


def _scan_directory(overlay: Overlay, path: Name | int) -> list[DirEntry]:
    location = _locate_target(overlay, path)
    overlay.record_access("listing", location)
    convert = os.fsencode if isinstance(path, bytes) else str
    prefix: Any = "" if isinstance(path, int) else os.path.join(path, path[:0])  # type: ignore[arg-type]
    return [
        DirEntry(entry, convert(name), prefix + convert(name), f"{location.path}/{name}")
        for name, entry in overlay.list_entries(location.path).items()
    ]


def _listdir(overlay: Overlay, original: Function, path: Name | int) -> list[Name]:
    if overlay.is_unchanged_library(path):  # an import lists each package
        return sorted(name for name in original(path) if name != "__pycache__")
    return [entry.name for entry in _scan_directory(overlay, path)]


def _scandir(overlay: Overlay, original: Function, path: Name | int) -> ScandirIterator:
    return ScandirIterator(_scan_directory(overlay, path))


def _chdir(overlay: Overlay, original: Function, path: Name | int) -> None:
    location = _locate_target(overlay, path)
    real_path = _prepare_read(overlay, location)
    # Native code and subprocesses must still find the directory's other entries.
    os.chdir(location.path if location.path in overlay.merged else real_path)


def _open(
    overlay: Overlay,
    original: Function,
    path: Name,
    flags: int,
    mode: int = 0o777,
    *,
    dir_fd: int | None = None,
) -> Any:
    is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
    if flags & os.O_CREAT and os.fsdecode(path).endswith("/"):
        _locate_entry(overlay, path, dir_fd)
        raise make_error(errno.EISDIR)
    location = _locate_path(overlay, path, dir_fd, follow=not (is_exclusive or flags & os.O_NOFOLLOW))
    if flags & WRITE_FLAGS and (match := _DESCRIPTOR_PATH.fullmatch(location.path)):
        copy_open_file(overlay, int(match[1]))
    if not flags & WRITE_FLAGS or _is_special(overlay, location):
        overlay.record_access("content", location)
        real_path = overlay.get_real_path(location.path)
        descriptor = original(real_path + location.suffix, flags, mode)
        if real_path == location.path:
            overlay.readers.setdefault(real_path, set()).add(descriptor)
        return descriptor
    with overlay.modify(location, keep_data=not (is_exclusive or flags & os.O_TRUNC)) as real_path:
        is_new = not get_mode(real_path)
        descriptor = original(real_path, flags, mode)
    overlay.writers[descriptor] = os.fstat(descriptor)
    if is_new:
        update_parent_time(overlay, location.path)
    if is_new or flags & os.O_TRUNC:
        set_time(overlay, descriptor, overlay.now_ns)
    return descriptor


def _apply_change(
    overlay: Overlay,
    original: Function,
    path: Name | int,
    *args: Any,
    dir_fd: int | None = None,
    follow: bool = True,
    **options: Any,
) -> str | int:
    """Change the metadata or the size of `path`, and return the real path or descriptor."""
    if isinstance(path, int):
        copy_open_file(overlay, path)
        original(path, *args, **options)
        return path
    location = _locate_path(overlay, path, dir_fd, options.get("follow_symlinks", follow))
    if _is_special(overlay, location) and not overlay.is_private(location.path):
        raise make_error(errno.EPERM)  # a copy could not replace it
    with overlay.modify(location) as real_path:
        original(real_path, *args, **options)
    return real_path


def _change_metadata(*args: Any, **options: Any) -> None:
    _apply_change(*args, **options)


def _truncate(overlay: Overlay, original: Function, path: Name | int, length: int) -> None:
    target = _apply_change(overlay, original, path, length)
    convert_status(overlay, target, os.stat(target))


def _utime(overlay: Overlay, original: Function, path: Name | int, times: Any = None, **options: Any) -> None:
    if times is None:
        options.setdefault("ns", (overlay.now_ns, overlay.now_ns))
    target = _apply_change(overlay, original, path, times, **options)
    status = os.stat(target, follow_symlinks=isinstance(target, int) or options.get("follow_symlinks", True))
    overlay.virtual_times |= {status.st_atime_ns, status.st_mtime_ns}


def _create_entry(
    overlay: Overlay, original: Function, path: Name, *args: Any, dir_fd: int | None = None, **options: Any
) -> None:
    location = _locate_entry(overlay, path, dir_fd)
    if get_mode(overlay.get_real_path(location.path)):
        overlay.record_access("status", location)
        raise make_error(errno.EEXIST)
    with overlay.modify(location, keep_data=False) as real_path:
        original(real_path, *args, **options)
    set_time(overlay, real_path, overlay.now_ns)
    update_parent_time(overlay, location.path)


def _symlink(
    overlay: Overlay,
    original: Function,
    source: Name,
    destination: Name,
    target_is_directory: bool = False,
    *,
    dir_fd: int | None = None,
) -> None:
    _create_entry(overlay, partial(original, source), destination, dir_fd=dir_fd)


def _link(
    overlay: Overlay,
    original: Function,
    source: Name,
    destination: Name,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    with overlay.modify(_locate_path(overlay, source, src_dir_fd, follow_symlinks)) as real_source:
        os.lstat(real_source)  # an error for the source has precedence
        location = _locate_entry(overlay, destination, dst_dir_fd)
        with overlay.modify(location, keep_data=False) as real_destination:
            original(real_source, real_destination, follow_symlinks=False)
    update_parent_time(overlay, location.path)


def _remove(overlay: Overlay, original: Function, path: Name, *, dir_fd: int | None = None) -> None:
    location = _locate_entry(overlay, path, dir_fd)
    overlay.record_access("status", location)
    with overlay.modify(location, keep_data=False) as real_path:
        overlay.prepare_removal(location)
        original(real_path)
    overlay.merged.discard(location.path)
    overlay.invalidate_cache()
    update_parent_time(overlay, location.path)


def _rename(
    overlay: Overlay,
    original: Function,
    source: Name,
    destination: Name,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
) -> None:
    old_location, new_location = (
        _locate_entry(overlay, source, src_dir_fd),
        _locate_entry(overlay, destination, dst_dir_fd),
    )
    if "." not in old_location.suffix:  # the operating system refuses to rename "." and ".."
        overlay.copy_tree(old_location)
    with (
        overlay.modify(old_location) as real_source,
        overlay.modify(new_location, keep_data=False) as real_destination,
    ):
        overlay.prepare_removal(new_location)
        original(real_source, real_destination)
    overlay.merged.discard(new_location.path)
    overlay.invalidate_cache()
    update_parent_time(overlay, old_location.path)
    update_parent_time(overlay, new_location.path)


READ_HANDLERS: dict[str, Function] = {
    **dict.fromkeys(("statvfs", "statx", "pathconf", "getxattr", "listxattr"), _query_path),
    **dict.fromkeys(("stat", "fstat"), _stat),
    **dict.fromkeys(("chdir", "fchdir"), _chdir),
    "lstat": partial(_stat, follow_symlinks=False),
    "access": _access,
    "readlink": _readlink,
    "listdir": _listdir,
    "scandir": _scandir,
}
WRITE_HANDLERS: dict[str, Function] = {
    **dict.fromkeys(
        ("chmod", "fchmod", "chown", "fchown", "chflags", "setxattr", "removexattr"), _change_metadata
    ),
    **dict.fromkeys(("lchmod", "lchown", "lchflags"), partial(_change_metadata, follow=False)),
    **dict.fromkeys(("mkdir", "mkfifo", "mknod"), _create_entry),
    **dict.fromkeys(("remove", "unlink", "rmdir"), _remove),
    **dict.fromkeys(("rename", "replace"), _rename),
    "open": _open,
    "truncate": _truncate,
    "utime": _utime,
    "symlink": _symlink,
    "link": _link,
}
