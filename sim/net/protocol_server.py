"""Serves an asyncio protocol on the run's loop, directly on streams and so without descriptors."""

import asyncio
import socket
from collections import deque
from collections.abc import Buffer, Callable
from contextvars import copy_context
from typing import Any

from sim.net.endpoint import Endpoint
from sim.net.streams import Host, Stream


class ProtocolServer(Endpoint):
    """Listens on `port` of `host` in `network`, and serves each connection with `create_protocol()`.

    The extra info `sim_actor` of a transport is the actor that opened the connection.
    """

    def __init__(
        self, network: Any, host: Host, port: int, create_protocol: Callable[[], asyncio.Protocol]
    ) -> None:
        super().__init__(network, socket.AF_INET, socket.SOCK_STREAM)
        self.host, self.address, self.backlog = host, (host.address, port), deque()
        self._create_protocol = create_protocol
        self._context = copy_context()
        network.bind(self, self.address)

    def enqueue_connection(self, stream: Stream) -> None:
        def call_soon(callback: Callable[[], object]) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(callback, context=context)

        loop, context = self.network.loop, self._context.copy()
        _StreamTransport(stream, self._create_protocol(), call_soon)


class _StreamTransport(asyncio.Transport):
    def __init__(
        self, stream: Stream, protocol: asyncio.Protocol, call_soon: Callable[[Callable[[], object]], None]
    ) -> None:
        super().__init__({"sim_actor": stream.peer.owner, "peername": stream.peer.address})
        self._stream, self._protocol, self._call_soon = stream, protocol, call_soon
        self._is_read_scheduled = False
        stream.on_change = self._schedule_read
        call_soon(lambda: protocol.connection_made(self))

    def _schedule_read(self) -> None:
        if not self._is_read_scheduled:
            self._is_read_scheduled = True
            self._call_soon(self._read)

    def _read(self) -> None:
        self._is_read_scheduled, stream = False, self._stream
        if stream.buffer:
            self._protocol.data_received(stream.read(len(stream.buffer)))
        if stream.has_eof and not stream.buffer:
            self.close()

    def write(self, data: Buffer) -> None:
        self._stream.write(bytes(data))

    def is_closing(self) -> bool:
        return self._stream.is_closed

    def close(self, *, reset: bool = False) -> None:
        if not self._stream.is_closed:
            self._stream.close(reset=reset)
            self._call_soon(lambda: self._protocol.connection_lost(None))

    def abort(self) -> None:
        self.close(reset=True)
