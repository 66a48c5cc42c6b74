"""The union of the real disk and a private directory, in which the copy of `/a/b` is `root/a/b`.

An operation first copies the entries that it changes, and then runs on the copies. The operating system
therefore decides each result and error. The methods here run under `suspend_simulation`.
"""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sim.filesystem.descriptors import get_descriptor_path, reopen_reader
from sim.filesystem.inputs import AccessKind, InputTracker

_MAX_LINK_COUNT = 40
KERNEL_PREFIXES = ("/proc/", "/sys/", "/dev/fd/")
_LIBRARY_PREFIXES = tuple(
    f"{path}/" for path in sys.path if path.endswith("/site-packages") or path == os.path.dirname(os.__file__)
)
_LIBRARY_DIRECTORIES = {os.path.realpath(prefix) for prefix in _LIBRARY_PREFIXES}


class Location(NamedTuple):
    path: str  # absolute, as the program sees it, with no symbolic link before the last component
    suffix: str = ""  # a trailing "/", "/." or "/..", which the operating system must see
    is_relative: bool = False  # whether the program named it relative to the working directory


def make_error(code: int) -> OSError:
    """Return the `OSError` for the errno `code`."""
    return OSError(code, os.strerror(code))


def get_mode(real_path: str) -> int:
    """Return `st_mode` of the entry at `real_path`, or 0 if there is none."""
    try:
        return os.lstat(real_path).st_mode
    except OSError:
        return 0


def get_parent(path: str) -> str:
    """Return the parent of the canonical `path`."""
    return path.rpartition("/")[0] or "/"


class Overlay:
    """Keeps changes in the empty directory `root`, and reports accesses to the real disk to `tracker`."""

    def __init__(self, root: str, tracker: InputTracker) -> None:
        self.root = root
        self.now_ns = 0  # the virtual wall time of the current operation
        self.start_ns = os.stat(root).st_ctime_ns  # real time
        self.virtual_times: set[int] = set()  # of files; a live run's are close to real ones
        self.copied: set[str] = {"/"}  # paths whose state is in `root`; one that is missing there is deleted
        self.merged: set[str] = {"/"}  # copied directories whose other entries are still on the real disk
        self.readers: dict[str, set[int]] = {}  # descriptors that were opened on the real disk, by path
        self.directory_times: dict[str, int] = {}  # the last virtual time that each was given
        self.writers: dict[int, os.stat_result] = {}  # the copy on which each descriptor was opened
        self._tracker = tracker
        self._directories: dict[str, str] = {}  # cache of canonical paths

    def is_private(self, path: str) -> bool:
        """Return True if the state of the canonical `path` is in `root`."""
        ancestor = path
        while ancestor not in self.copied:
            ancestor = ancestor.rpartition("/")[0] or "/"
        return ancestor is path or ancestor not in self.merged

    def is_unchanged_library(self, name: object) -> bool:
        """Return True if `name` is in an installed library, and the run has changed no library."""
        return (
            type(name) is str
            and name.startswith(_LIBRARY_PREFIXES)
            and "/.." not in name
            and self.copied.isdisjoint(_LIBRARY_DIRECTORIES)
        )

    def get_real_path(self, path: str) -> str:
        """Return the path at which the operating system has the canonical `path`."""
        return self.root + path if self.is_private(path) else path

    def strip_root(self, real_path: str) -> str:
        """Return `real_path` as the program sees it."""
        if f"{real_path}/".startswith(f"{self.root}/"):
            return real_path[len(self.root) :] or "/"
        return real_path

    def record_access(self, kind: AccessKind, location: Location) -> None:
        """Record `location` as an input of `kind` if its state comes from the real disk."""
        if location.path in self.merged or not self.is_private(location.path):
            self._tracker.record_access(kind, location.path, location.is_relative)

    def locate(self, name: str, dir_fd: int | None = None, follow: bool = True) -> Location:
        """Resolve `name` from `dir_fd` or the working directory. With `follow`, resolve a final link too.

        Raise `OSError` if a parent is not a directory, or if the links form a cycle.
        """
        if not name:
            raise make_error(errno.ENOENT)
        is_relative = name[0] != "/"
        if is_relative:
            base = os.getcwd() if dir_fd is None else get_descriptor_path(dir_fd)
            if not base.startswith("/"):
                raise make_error(errno.ENOTDIR)
            name = f"{base}/{name}"
        return self._resolve(name, follow, is_relative and dir_fd is None, 0)

    def _resolve(self, name: str, follow: bool, is_relative: bool, link_count: int) -> Location:
        name = self.strip_root(name)
        head, _, last_component = name.rstrip("/").rpartition("/")
        parent = self._resolve_directory(head, is_relative, link_count) if head else "/"
        if last_component in ("", ".", ".."):
            if follow and last_component == "..":
                return Location(get_parent(parent), "/.", is_relative)
            return Location(parent, f"/{last_component or '.'}", is_relative)
        location = Location(
            f"{parent.rstrip('/')}/{last_component}", "/" if name[-1] == "/" else "", is_relative
        )
        # A link in /proc/self/fd refers to an open file, and its text may not be a path.
        if not follow or (not location.suffix and parent.endswith("/fd") and parent.startswith("/proc/")):
            return location
        try:
            target = os.readlink(self.get_real_path(location.path))
        except OSError:
            return location
        if link_count == _MAX_LINK_COUNT:
            raise make_error(errno.ELOOP)
        self.record_access("link", location)
        return self._resolve(
            os.path.join(parent, target) + location.suffix, True, is_relative, link_count + 1
        )

    def _resolve_directory(self, name: str, is_relative: bool, link_count: int) -> str:
        if (path := self._directories.get(name)) is None:
            location = self._resolve(f"{name}/", True, is_relative, link_count)
            path = location.path
            try:
                os.stat(f"{self.get_real_path(path)}/")
            except OSError:
                self.record_access("status", location)
                raise
            if not name.startswith(KERNEL_PREFIXES):
                self._directories[name] = path
        return path

    def list_entries(self, path: str) -> dict[str, os.DirEntry[str]]:
        """Return the entries of the directory at the canonical `path`, sorted by name, or raise `OSError`."""
        entries = {}
        is_private = self.is_private(path)
        if path in self.merged or not is_private:
            prefix = f"{path.rstrip('/')}/"
            for entry in os.scandir(path):
                # Whether a bytecode cache exists depends on earlier runs.
                child = prefix + entry.name
                if child not in self.copied and child != self.root and entry.name != "__pycache__":
                    entries[entry.name] = entry
        if is_private:
            entries.update((entry.name, entry) for entry in os.scandir(self.root + path))
        return dict(sorted(entries.items()))

    @contextmanager
    def modify(self, location: Location, keep_data: bool = True) -> Iterator[str]:
        """Yield the real path of the copy of `location`, for an operation that changes it.

        Without `keep_data`, the operation must discard the content of a file, which is then not copied.
        """
        path = location.path
        is_placeholder = not (keep_data or self.is_private(path) or path in self.readers)
        self.copy_entry(location, keep_data=not is_placeholder)
        try:
            yield self.root + path + location.suffix
        except BaseException:
            if is_placeholder and path not in self.merged:
                with self._edit_parent(path), suppress(FileNotFoundError):
                    os.unlink(self.root + path)
                self.copied.discard(path)
                self.record_access("status", location)
            raise

    def copy_entry(self, location: Location, keep_data: bool = True) -> None:
        """Make `location` private, with the content of a file if `keep_data`, or raise `OSError`."""
        path = location.path
        if self.is_private(path):
            return
        if path.startswith(KERNEL_PREFIXES):
            raise make_error(errno.EPERM)
        self.copy_entry(Location(get_parent(path)), keep_data=False)
        if keep_data:
            self.record_access("content", location)
        try:
            status = os.lstat(path)
        except FileNotFoundError:
            pass
        else:
            with self._edit_parent(path):
                _copy_entry(path, self.root + path, status, keep_data)
            if stat.S_ISDIR(status.st_mode):
                self.merged.add(path)
            for descriptor in self.readers.pop(path, ()):  # so that they see later writes
                reopen_reader(descriptor, path, self.root + path)
        self.copied.add(path)

    def copy_tree(self, location: Location) -> None:
        """Make `location` and everything below it private, or raise `OSError`."""
        self.copy_entry(location)
        path = location.path
        if path in self.merged:
            self.record_access("listing", location)
            for name in self.list_entries(path):
                self.copy_tree(Location(os.path.join(path, name), "", location.is_relative))
            self.detach_directory(path)

    def copy_database(self, name: str, extensions: tuple[str, ...]) -> str:
        """Make the files `name` + each of `extensions` private, and return the real path for `name`.

        Raise `OSError` if they cannot be copied.
        """
        location = self.locate(name)
        for extension in extensions:
            self.copy_entry(location._replace(path=location.path + extension))
        return self.root + location.path

    def prepare_removal(self, location: Location) -> None:
        """Make the copy of the directory at `location` empty only if the directory is empty."""
        if location.path in self.merged:
            self.record_access("listing", location)
            if name := next(iter(self.list_entries(location.path)), None):
                self.copy_entry(Location(os.path.join(location.path, name), "", location.is_relative))

    def detach_directory(self, path: str) -> None:
        """Stop merging the directory at `path` with the real disk."""
        self.merged.discard(path)
        with suppress(FileNotFoundError):
            if os.getcwd() == path:  # so that the working directory follows a rename
                os.chdir(self.root + path)

    def invalidate_cache(self) -> None:
        """Discard resolved paths, after a removal or a rename."""
        self._directories.clear()

    @contextmanager
    def _edit_parent(self, path: str) -> Iterator[None]:
        """Allow changes to the copy of the parent of `path`, and keep its mode and times."""
        parent = self.root + get_parent(path)
        status = os.stat(parent)
        if is_read_only := ~status.st_mode & stat.S_IRWXU:
            os.chmod(parent, status.st_mode | stat.S_IRWXU)
        try:
            yield
        finally:
            os.utime(parent, ns=(status.st_atime_ns, status.st_mtime_ns))
            if is_read_only:
                os.chmod(parent, status.st_mode)


def _copy_entry(source: str, destination: str, status: os.stat_result, keep_data: bool) -> None:
    mode = stat.S_IMODE(status.st_mode)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), destination)
    else:
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(destination)
        elif not stat.S_ISREG(status.st_mode):
            os.mkfifo(destination)  # only a privileged process can create a device
        elif keep_data:
            shutil.copyfile(source, destination)
        else:
            os.close(os.open(destination, os.O_CREAT | os.O_WRONLY))
        if hasattr(os, "listxattr"):
            with suppress(OSError):
                for name in os.listxattr(source):
                    os.setxattr(destination, name, os.getxattr(source, name))
        if status.st_uid != os.geteuid() and not os.access(source, os.W_OK):
            mode &= ~stat.S_IWUSR  # this process owns the copy
        os.chmod(destination, mode)
    os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
