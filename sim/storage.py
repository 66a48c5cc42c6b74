"""File operations that keep data intact after a crash or a failed write."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy from tempfile import TemporaryDirectory


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` when the block ends without an exception.

    A symbolic link is followed, and an existing file keeps its mode. A device or pipe is yielded itself.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    path = path.resolve()
    with TemporaryDirectory(prefix=".sim-", dir=path.parent) as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        _sync_path(temporary_path)
        with suppress(FileNotFoundError):
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    sync_parent_directory(path)


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file at `path` with `data`. After an `OSError`, the existing file is unchanged."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def sync_parent_directory(path: Path) -> None:
    """Make the directory entry of `path` durable, on file systems that support it."""
    with suppress(OSError):
        _sync_path(path.parent)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class LockedFile:
    """The single writer of the append-only file at `path`, which is created if it is missing.

    Raises `BlockingIOError` if another writer holds the lock.
    """

    def __init__(self, path: Path) -> None:
        while True:
            self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The previous writer may have replaced or removed the file between `open` and `flock`.
                if path.exists() and os.path.samestat(os.fstat(self.descriptor), path.stat()):
                    break
            except OSError:
                os.close(self.descriptor)
                raise
            os.close(self.descriptor)
        sync_parent_directory(path)

    def append(self, data: bytes, offset: int, durable: bool = False) -> None:
        """Truncate the file to `offset` bytes and append `data`. With `durable`, flush it to disk.

        After an `OSError`, the file ends at `offset`.
        """
        try:
            os.ftruncate(self.descriptor, offset)
            written_count = 0
            while written_count < len(data):
                written_count += os.pwrite(self.descriptor, data[written_count:], offset + written_count)
            if durable:
                os.fsync(self.descriptor)
        except OSError:
            with suppress(OSError):
                os.ftruncate(self.descriptor, offset)
            raise

    def close(self) -> None:
        """Flush the file to disk and release the lock."""
        try:
            os.fsync(self.descriptor)
        finally:
            fcntl.flock(self.descriptor, fcntl.LOCK_UN)  # a forked worker's descriptor would keep the lock
            os.close(self.descriptor)
