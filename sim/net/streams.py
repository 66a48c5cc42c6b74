"""Hosts, and the byte streams between them."""

import errno
import os
from collections.abc import Callable
from typing import Any, NamedTuple

BUFFER_SIZE = 1 << 20  # A socket is not writable while its peer has this many unread bytes.

type Address = Any  # As in `socket`: a tuple, or the path of a Unix socket.
type Segment = bytes | memoryview | OSError  # Data, the end of the stream (empty), or a reset.


class Host(NamedTuple):
    """The owner of sockets: a service, or the run itself."""

    name: str
    address: str


def make_error(code: int) -> OSError:
    """Return the subclass of `OSError` for the errno `code`, with the system's message."""
    return OSError(code, os.strerror(code))


class Stream:
    """One end of a connection, owned by `host`, which is None for an external host.

    `on_change` is called when input arrives, the connection ends, or the peer makes room for output.
    """

    peer: Stream

    def __init__(self, host: Host | None, address: Address) -> None:
        self.host = host
        self.address = address
        self.buffer = bytearray()
        self.on_change: Callable[[], object] = bool
        self.on_read: Callable[[], object] | None = None  # Called once, by the next reader.
        self.carrier: Callable[[Segment], None] | None = None  # If set, it calls `deliver` for each output.
        self.owner: Any = None  # The actor that opened the connection.
        self.error: OSError | None = None  # Reported once, after the buffered input.
        self.has_eof = self.is_write_closed = self.is_closed = self.is_reset = False

    def get_capacity(self) -> int:
        """Return the number of bytes that can be written without blocking."""
        return BUFFER_SIZE - len(self.peer.buffer)

    def read(self, size: int) -> bytes:
        """Remove and return up to `size` buffered bytes."""
        was_full = len(self.buffer) >= BUFFER_SIZE
        data = self.buffer.take_bytes(size if size < len(self.buffer) else None)
        if was_full:
            self.peer.on_change()
        if callback := self.on_read:
            self.on_read = None
            callback()
        return data

    def write(self, data: bytes | memoryview) -> None:
        """Send `data` to the peer."""
        if data:
            self._transmit(data)

    def write_eof(self) -> None:
        """End the output."""
        if not self.is_write_closed:
            self.is_write_closed = True
            self._transmit(b"")

    def close(self, *, reset: bool = False) -> None:
        """Close this end. As in TCP, the peer sees a reset if `reset` is true or input is unread."""
        if self.is_closed:
            return
        self.is_closed, self.on_change = True, bool
        if reset or self.buffer:
            self.buffer.clear()
            self._transmit(make_error(errno.ECONNRESET))
        else:
            self._transmit(b"")
        if self.peer.is_closed:  # A carrier refers to its stream, and a run seldom collects cycles.
            self.carrier = self.peer.carrier = None

    def _transmit(self, segment: Segment) -> None:
        (self.carrier or self.deliver)(segment)

    def deliver(self, segment: Segment) -> None:
        """Make `segment` arrive at the peer."""
        peer = self.peer
        if peer.is_closed:
            if segment and not self.is_closed:
                self.is_reset = True  # The next write fails with EPIPE.
                self.on_change()
            return
        if isinstance(segment, OSError):
            peer.is_reset = peer.has_eof = True
            if not self.is_write_closed:  # After the end of the stream, Linux only fails writes, with EPIPE.
                peer.error = segment
        elif segment:
            peer.buffer += segment
        else:
            peer.has_eof = True
        peer.on_change()


def connect_streams(left: Stream, right: Stream) -> tuple[Stream, Stream]:
    """Make `left` and `right` each other's peer, and return them."""
    left.peer, right.peer = right, left
    return left, right
