"""The standard streams of a virtual process."""

import codecs
import errno
import io
import os
import select
import stat
import subprocess
import sys
from collections.abc import Buffer, Callable
from contextlib import suppress
from typing import Any

from sim.exchange.registry import refuse_call
from sim.kernel import VirtualLoop
from sim.tools.process.scheduling import wait_until

type Sink = Callable[[bytes], None]  # empty data marks the end


class OutputPipe(io.RawIOBase):
    """The end from which the program reads a process's output, blocking in the virtual time of `loop`.

    `on_close` is called if the program closes it before the output ends.
    """

    def __init__(self, loop: VirtualLoop, on_close: Callable[[], None]) -> None:
        self._on_close = on_close
        self.data = bytearray()
        self.has_ended = False
        self._loop = loop
        self._sink: Sink | None = None
        self._has_retry = False
        self._descriptors: tuple[io.FileIO, io.FileIO] | None = None

    def feed(self, data: bytes) -> None:
        """Add `data` to the pipe, or end it if `data` is empty."""
        self.has_ended = not data
        if self._sink:
            self._sink(data)
        elif not self.closed:
            self.data += data
            self._fill_descriptor()

    def redirect(self, sink: Sink) -> None:
        """Pass what is unread, and all that follows, to `sink`."""
        self._sink = sink
        if self.data:
            sink(bytes(self.data))
            self.data.clear()
        if self.has_ended:
            sink(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer, /) -> int | None:
        view = memoryview(buffer)
        if self._descriptors:
            reader = self._descriptors[0]
            if os.get_blocking(reader.fileno()):
                wait_until(self._loop, lambda: _is_readable(reader), None, "the output of a process")
            count = reader.readinto(view)
            self._fill_descriptor()
            return count
        wait_until(self._loop, lambda: bool(self.data) or self.has_ended, None, "the output of a process")
        count = min(len(view), len(self.data))
        view[:count] = self.data[:count]
        del self.data[:count]
        return count

    def fileno(self) -> int:
        """Return a real pipe with the same data, for `select` and `os.read`."""
        if self._descriptors is None:
            read_descriptor, write_descriptor = os.pipe()
            os.set_blocking(write_descriptor, False)
            self._descriptors = io.FileIO(read_descriptor), io.FileIO(write_descriptor, "w")
            self._fill_descriptor()
        return self._descriptors[0].fileno()

    def close(self) -> None:
        if not (self.closed or self.has_ended or self._sink):
            self._on_close()
        for descriptor in self._descriptors or ():
            descriptor.close()
        super().close()

    def _fill_descriptor(self) -> None:
        if self._descriptors and not (writer := self._descriptors[1]).closed:
            del self.data[: writer.write(self.data) or 0]
            if self.has_ended and not self.data:
                writer.close()
            elif self.data and not self._has_retry:  # nothing reports that `os.read` has made room
                self._has_retry = True
                self._loop.call_later_ns(1_000_000, self._retry_fill)

    def _retry_fill(self) -> None:
        self._has_retry = False
        self._fill_descriptor()


def _is_readable(reader: io.FileIO) -> bool:
    return bool(select.select([reader], [], [], 0)[0])


class InputPipe(io.RawIOBase):
    """The end through which the program writes to `sink`. It is broken once `has_exited()`."""

    def __init__(self, sink: Sink, has_exited: Callable[[], bool]) -> None:
        self._sink = sink
        self._has_exited = has_exited

    def writable(self) -> bool:
        return True

    def write(self, buffer: Buffer, /) -> int:
        if self._has_exited():
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        if data := bytes(buffer):
            self._sink(data)
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._sink(b"")


def connect_input(source: Any, sink: Sink) -> None:
    """Pass the content of `source`, a `stdin` argument other than `PIPE`, to `sink`. Inherited input is empty."""
    buffered = getattr(source, "buffer", source)
    if isinstance(pipe := getattr(buffered, "raw", buffered), OutputPipe):
        pipe.redirect(sink)
        return
    if source not in (None, subprocess.DEVNULL, 0, sys.stdin):
        descriptor = source if isinstance(source, int) else source.fileno()
        if stat.S_ISFIFO(os.fstat(descriptor).st_mode) or stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            refuse_call(
                "the input of a process must be PIPE, DEVNULL, a file, or the output of another process"
            )
        while data := os.read(descriptor, 1 << 20):
            sink(data)
    sink(b"")


def open_output(target: Any, inherited: Any) -> Sink:
    """Return a sink for `target`, a `stdout` or `stderr` argument other than `PIPE`. None means `inherited`."""
    if target == subprocess.DEVNULL:
        return lambda _: None
    if isinstance(pipe := getattr(target, "raw", target), InputPipe):
        return _wrap_stream(pipe.write)
    descriptor = target if isinstance(target, int) else None
    if target not in (None, sys.stdout, sys.stderr) and descriptor is None:
        with suppress(io.UnsupportedOperation):
            descriptor = target.fileno()
    if descriptor is None or descriptor in (1, 2):
        stream = sys.stdout if descriptor == 1 else sys.stderr if descriptor == 2 else target or inherited
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        return _wrap_stream(lambda data: stream.write(decoder.decode(data, final=not data)))
    file = io.FileIO(os.dup(descriptor), "w")  # the program may close its own
    return _wrap_stream(lambda data: file.write(data) if data else file.close())


def _wrap_stream(write: Callable[[bytes], object]) -> Sink:
    def write_or_drop(data: bytes) -> None:
        with suppress(OSError, ValueError):  # the reader has gone, which is not the run's failure
            write(data)

    return write_or_drop
