"""The standard streams of a service, and the `sys` streams that dispatch to those of the current one."""

import io
import os
import re
import sys
from codecs import getincrementaldecoder
from collections import Counter
from collections.abc import Buffer, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TextIO

from sim.journal.context import current_actor
from sim.kernel import get_current_loop, get_current_process, suspend_simulation
from sim.recording.redaction import Redactor

_READ_SIZE = 65_536


@dataclass
class Terminal:
    """Connects a run to the standard streams of `sim`."""

    reads_stdin: bool = False
    stdout: TextIO | None = None  # where the output of services is shown
    stderr: TextIO | None = None
    stdin: bytearray = field(
        default_factory=bytearray
    )  # what has been read, which each later run reads again
    _shown: Counter[str] = field(default_factory=Counter)  # characters, by stream name
    _written: Counter[str] = field(default_factory=Counter)
    _is_restart: bool = False

    def start_run(self) -> None:
        """Prepare for the output of a run."""
        self._shown = self._written if self._is_restart else Counter()
        self._written, self._is_restart = Counter(), False

    def skip_shown_output(self) -> None:
        """Treat the next run as a restart of the last one, and do not show the start of its output again."""
        self._is_restart = True

    def show_output(self, output: tuple[str, str]) -> None:
        """Write `output`, the name of a stream and a text."""
        name, text = output
        start = max(self._shown[name] - self._written[name], 0)
        self._written[name] += len(text)
        print(text[start:], end="", file=getattr(self, name), flush=True)


class Output:
    """A stream that passes whole lines to `on_lines`, so that a credential is never split between two.

    `echo`, if given, receives the text at once, without the secrets that `redactor` knows.
    """

    def __init__(
        self, on_lines: Callable[[str], None], echo: Callable[[str], None] | None, redactor: Redactor
    ) -> None:
        self._on_lines = on_lines
        self._echo = echo
        self._redactor = redactor
        self._decoder = getincrementaldecoder("utf-8")("backslashreplace")
        self._partial_line: list[str] = []
        self._withheld = ""
        self._is_closed = False

    def write(self, data: bytes, is_final: bool = False) -> None:
        """Append `data`. If `is_final`, also pass on an incomplete line, and ignore later writes."""
        if self._is_closed:
            return
        self._is_closed = is_final
        text = self._decoder.decode(data, is_final)
        if self._echo:
            self._echo(self._release_text(text))
        end = len(text) if is_final else text.rfind("\n") + 1
        if end or is_final:
            lines, self._partial_line = "".join([*self._partial_line, text[:end]]), []
            if lines:
                self._on_lines(lines)
        self._partial_line.append(text[end:])

    def _release_text(self, text: str) -> str:
        """A suffix that may be the start of a secret is withheld until the next write."""
        text = str(self._redactor.redact_values(self._withheld + text))
        starts = (
            match.start()
            for secret in ([] if self._is_closed else self._redactor.secrets)
            for match in re.compile(re.escape(secret[0])).finditer(text, len(text) - len(secret))
            if secret.startswith(text[match.start() :])
        )
        end = min(starts, default=len(text))
        self._withheld = text[end:]
        return text[:end]


class Input:
    """A stream of `data`. If `is_open`, it continues with file descriptor 0, and appends that to `data`."""

    def __init__(self, data: bytearray, is_open: bool, redactor: Redactor) -> None:
        self._data = data
        self._is_open = is_open
        self._redactor = redactor
        self._offset = 0

    @property
    def consumed(self) -> bytes:
        return bytes(self._data[: self._offset])

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes. It takes no virtual time, so a replay does not depend on the typist."""
        while self._is_open and self._data.find(b"\n", self._offset) < 0:
            with suspend_simulation():
                self._data += (chunk := os.read(0, _READ_SIZE))
            self._is_open = bool(chunk)
        # One line at a time: then the size of a read does not depend on how a pipe was filled.
        end = self._data.find(b"\n", self._offset, self._offset + size) + 1 or self._offset + size
        line = bytes(self._data[self._offset : end])
        self._offset += len(line)
        if self._redactor.may_contain_secret(line):
            self._redactor.redact(line.decode(errors="replace"))  # its secrets are now known by value
        return line


class Streams(NamedTuple):
    stdin: Input
    stdout: Output
    stderr: Output


streams_by_service: dict[str, Streams] = {}


def get_service_name() -> str:
    """Return the name of the service that the current thread, or else the current task, works for."""
    return (get_current_process() or current_actor.get()).name


def _get_current_streams() -> Streams | None:
    return streams_by_service.get(get_service_name()) if get_current_loop() else None


class _OutputProxy(io.BufferedIOBase):
    mode = "wb"

    def __init__(self, descriptor: int, name: str) -> None:
        self.name = name
        self._descriptor = descriptor

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Buffer, /) -> int:
        data = bytes(data)
        if streams := _get_current_streams():
            (streams.stdout if self._descriptor == 1 else streams.stderr).write(data)
            return len(data)
        return os.write(2, data)  # a library's import is no part of the run


class _InputProxy(io.RawIOBase):
    name, mode = "<stdin>", "rb"

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer, /) -> int:
        view, streams = memoryview(buffer), _get_current_streams()
        data = streams.stdin.read(len(view)) if streams else b""
        view[: len(data)] = data
        return len(data)


# A library may keep a stream from its import, so a warm parent and its children share these objects.
_PROXIES = {
    "stdin": io.TextIOWrapper(io.BufferedReader(_InputProxy()), "utf-8", "surrogateescape", "\n"),
    "stdout": io.TextIOWrapper(_OutputProxy(1, "<stdout>"), "utf-8", "surrogateescape", write_through=True),
    "stderr": io.TextIOWrapper(_OutputProxy(2, "<stderr>"), "utf-8", "backslashreplace", write_through=True),
}


@contextmanager
def install_stream_proxies() -> Iterator[None]:
    """Make the streams of `sys` those of the current thread's service, inside this block."""
    proxies = _PROXIES | {f"__{name}__": proxy for name, proxy in _PROXIES.items()}
    originals = {name: getattr(sys, name) for name in proxies}
    vars(sys).update(proxies)
    try:
        yield
    finally:
        vars(sys).update(originals)
