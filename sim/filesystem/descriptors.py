"""Finds and replaces the file that an open descriptor refers to."""

import fcntl
import os
import sys
from contextlib import suppress


def get_descriptor_path(descriptor: int) -> str:
    """Return the real path of `descriptor`. For a pipe or a socket it has no leading slash.

    Raise `OSError` if `descriptor` is closed.
    """
    os.fstat(descriptor)
    if sys.platform == "darwin":
        with suppress(OSError):
            return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
        return ""
    else:  # noqa: RET505  (for mypy's platform check)
        return os.readlink(f"/proc/self/fd/{descriptor}")


def is_read_only(descriptor: int) -> bool:
    """Return True if `descriptor` is open, and not for writing."""
    try:
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    except OSError:
        return False


def reopen_reader(descriptor: int, old_path: str, new_path: str) -> None:
    """If `descriptor` is open read-only on `old_path`, make it refer to `new_path` at the same offset."""
    if not is_read_only(descriptor) or get_descriptor_path(descriptor) != old_path:
        return
    replacement = os.open(new_path, fcntl.fcntl(descriptor, fcntl.F_GETFL))
    with suppress(OSError):  # an O_PATH descriptor has no offset
        if not os.path.isdir(new_path):
            os.lseek(replacement, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(replacement, descriptor, os.get_inheritable(descriptor))
    os.close(replacement)
