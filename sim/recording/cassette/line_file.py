"""A cassette as a sequence of lines: reading new ones, reading one by position, and appending."""

import json
import os
import re
import shutil
import weakref
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sim.errors import BadInput, GaveOut
from sim.recording.cassette.lines import (
    FORMAT_VERSION,
    HEADER_START,
    MAX_LINE_BYTES,
    Header,
    Line,
    decode_line,
    encode_lines,
)
from sim.storage import LockedFile
from sim.text import escape_controls

DECODE_ERRORS = (ValueError, msgspec.MsgspecError, RecursionError)
_MIN_FREE_BYTES = 64 * 2**20


class Position(NamedTuple):
    line_number: int
    offset: int
    length: int


class LineFile:
    """The file at `path`. With `writable`, it is created if it is missing, and locked.

    Raises `BadInput` if it cannot be opened, or if another process holds the lock.
    """

    def __init__(self, path: Path, writable: bool) -> None:
        self.path = path
        self.line_count = 0
        self.partial_line = b""  # an incomplete last line, which the next append replaces
        self._absolute_path = path.absolute()  # user code may change the working directory
        self._end_offset = 0
        self._lacks_newline = False  # an editor removed the line ending after the last line
        self._version_offset: int | None = None  # of the header's format number, if that is outdated
        self._writer: LockedFile | None = None
        self._is_new = not os.path.exists(path)  # noqa: PTH110  (`Path.exists` raises on a long name)
        if not self._is_new and not path.is_file():
            raise BadInput(f"{path}: not a regular file. Name a cassette, such as recording.jsonl.")
        try:
            if writable:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._writer = LockedFile(path)
            self._descriptor = os.open(path, os.O_RDONLY)
        except BlockingIOError:
            message = "another process is recording to it. Wait for it, or record to another file."
            raise BadInput(f"{path}: {message}") from None
        except OSError as error:
            advice = "Cannot record there." if writable else "Make a cassette with --record FILE."
            raise BadInput(f"{path}: {error.strerror}. {advice}") from None
        weakref.finalize(self, os.close, self._descriptor)

    @property
    def is_writable(self) -> bool:
        return self._writer is not None

    def close(self) -> None:
        """Release the lock; lines can still be read. A new file that has only its header is removed."""
        writer, self._writer = self._writer, None
        if writer:
            if self._is_new and self.line_count <= 1:
                self._absolute_path.unlink(missing_ok=True)
            writer.close()

    def iter_new_lines(self) -> Iterator[tuple[Position, Line]]:
        """Yield the complete lines that have not been yielded yet. Raise `BadInput` for a damaged one."""
        with self._absolute_path.open("rb") as file:
            if not os.path.sameopenfile(file.fileno(), self._descriptor):
                raise BadInput(f"{self.path}: replaced while it was being read. Run the command again.")
            file.seek(self._end_offset)
            if self._lacks_newline:
                self._end_offset += len(line_ending := file.readline())
                self._lacks_newline = not line_ending
            self.partial_line = b""
            while data := file.readline(MAX_LINE_BYTES):
                position = Position(self.line_count + 1, self._end_offset, len(data))
                if b"\r" in data and b"\r" in data.strip():
                    raise BadInput(
                        f"{self.path}:{position.line_number}: its lines end in a bare CR. Save it with LF or CRLF."
                    )
                if not data.endswith(b"\n"):
                    if self._is_partial(data):
                        self.partial_line = data
                        return
                    self._lacks_newline = True
                self._end_offset += len(data)
                self.line_count += 1
                if self.line_count == 1:
                    yield position, self._decode_header(data)
                elif not data.isspace():
                    yield position, self._decode(data, position)

    def read_line(self, position: Position) -> Any:
        """Return the line at `position`."""
        return self._decode(os.pread(self._descriptor, position.length, position.offset), position)

    def append(self, lines: list[Line], durable: bool) -> None:
        """Write `lines`, and with `durable` flush them to disk. Raise `GaveOut` if the write fails."""
        assert self._writer, "the cassette is not open for writing"
        try:
            if self._version_offset is not None:
                os.pwrite(self._writer.descriptor, b"%d" % FORMAT_VERSION, self._version_offset)
                self._version_offset = None
            self._writer.append(b"\n" * self._lacks_newline + encode_lines(lines), self._end_offset, durable)
        except OSError as error:
            raise self._make_write_error(error.strerror) from None

    def check_free_space(self) -> None:
        """Raise `GaveOut` if the disk is too full to store the replies of live calls."""
        if (free_bytes := shutil.disk_usage(self._absolute_path.parent).free) < _MIN_FREE_BYTES:
            raise self._make_write_error(
                f"{free_bytes >> 20} MiB are free, of {_MIN_FREE_BYTES >> 20} required"
            )

    def make_damage_error(self, line_number: int, reason: object) -> BadInput:
        """Return the error that reports line `line_number` as damaged, for `reason`."""
        return BadInput(
            f"{self.path}:{line_number}: damaged cassette: {escape_controls(str(reason)[:200])}. "
            "Restore the file, or delete that line and record again."
        )

    def _make_write_error(self, reason: str | None) -> GaveOut:
        return GaveOut(
            f"{self.path}: cannot write: {reason}. The recorded calls are kept: "
            "free some disk space, and run the same command to resume."
        )

    def _is_partial(self, data: bytes) -> bool:
        """Only data that could be the start of one cassette line may be overwritten."""
        if len(data) == MAX_LINE_BYTES:
            reason = f"longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
            raise self.make_damage_error(self.line_count + 1, reason)
        try:
            json.JSONDecoder().raw_decode(data.decode("utf-8-sig", "replace").lstrip())
        except DECODE_ERRORS:
            return bool(self.line_count) or data.startswith(HEADER_START[: len(data)])
        return False

    def _decode(self, data: bytes, position: Position) -> Line:
        try:
            line: Line = decode_line(data)
        except DECODE_ERRORS as error:
            raise self.make_damage_error(position.line_number, error) from None
        return line

    def _decode_header(self, data: bytes) -> Header:
        try:
            header = decode_line(data.removeprefix(BOM_UTF8))
        except DECODE_ERRORS:
            header = None
        if not isinstance(header, Header):
            raise BadInput(
                f"{self.path}:1: not a cassette: its first line is not a cassette header in UTF-8. "
                "Name a file that --record made, or a new one."
            )
        if not 1 <= header.format <= FORMAT_VERSION:
            raise BadInput(
                f"{self.path}:1: a cassette of format {header.format}, and this version reads formats up to "
                f"{FORMAT_VERSION}. Upgrade topology-sim."
            )
        if header.format < FORMAT_VERSION and (match := re.search(rb'"format"\s*:\s*', data)):
            self._version_offset = match.end()
        return header
