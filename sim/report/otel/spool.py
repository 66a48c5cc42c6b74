"""Keeps long attributes in a temporary file until they are exported.

No span can be written before all content has been searched for credentials, and the prompts of a long conversation
together are far larger than its cassette.
"""

import os
from typing import IO, NamedTuple

from sim.report.redaction import RedactedJson

_MIN_LENGTH = 1_000


class Spooled(NamedTuple):
    file: IO[bytes]
    offset: int
    size: int

    def read(self) -> str:
        """Return the JSON that was stored."""
        self.file.seek(self.offset)
        return self.file.read(self.size).decode()


def spool_value[T](value: T, file: IO[bytes]) -> T | Spooled:
    """Return `value`, or if it is long JSON, its location after appending it to `file`."""
    if not (isinstance(value, RedactedJson) and len(value) >= _MIN_LENGTH):
        return value
    return Spooled(file, file.seek(0, os.SEEK_END), file.write(value.encode()))
