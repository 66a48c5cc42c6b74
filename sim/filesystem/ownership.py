"""The files that each simulated process has open, which its end releases."""

import gc
import io
import os
from collections.abc import Container
from contextlib import suppress
from typing import NamedTuple

from sim.kernel import Process, suspend_simulation

_FILE_TYPES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
# By id, because the hash of an arbitrary class may run its metaclass's code.
_FILE_TYPE_IDS = frozenset(map(id, _FILE_TYPES))


class OpenFile(NamedTuple):
    process: Process
    path: object  # as the program named it
    status: os.stat_result


open_files: dict[int, OpenFile] = {}  # by descriptor
_released_descriptors: set[int] = set()


def flush_open_files(descriptors: Container[int] | None = None) -> None:
    """Flush the buffered files on `descriptors`, by default all, as an interpreter does at exit."""
    # Each instance refers to its type. The parent's objects are frozen, and so are not listed.
    for file in (each for each in gc.get_referrers(*_FILE_TYPES) if id(type(each)) in _FILE_TYPE_IDS):
        with suppress(OSError, ValueError):
            # A crashed thread may hold the lock of a released file for ever.
            if (descriptor := file.fileno()) not in _released_descriptors and (
                descriptors is None or descriptor in descriptors
            ):
                file.flush()


def release_files(process: Process, *, flush: bool) -> None:
    """Release the files and file locks of `process`. Its buffers are lost unless `flush`."""
    owned_files = {descriptor: file for descriptor, file in open_files.items() if file.process is process}
    if owned_files and flush:
        flush_open_files(owned_files)
    with suspend_simulation():
        for descriptor, file in owned_files.items():
            open_files.pop(descriptor, None)
            with suppress(OSError):
                if os.path.samestat(file.status, os.fstat(descriptor)):  # the number may have been reused
                    # The number stays in use, so that a finalizer cannot write to another file.
                    os.dup2(null := os.open(os.devnull, os.O_RDWR), descriptor, inheritable=False)
                    os.close(null)
                    _released_descriptors.add(descriptor)
