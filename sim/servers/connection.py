"""The part of a client's connection that does not depend on the protocol."""

import asyncio
from abc import ABC, abstractmethod
from typing import cast

from sim.journal.context import Actor, current_actor
from sim.servers.context import ServerContext


class ClientConnection(asyncio.Protocol, ABC):
    """Buffers the input of one client of a server in `context`."""

    actor: Actor

    def __init__(self, context: ServerContext) -> None:
        self.context = context
        self.buffer = bytearray()
        self.is_open = False

    @abstractmethod
    def process_command(self) -> bool:
        """Remove one command from `buffer` and execute it. Return False if none can be executed yet."""

    @abstractmethod
    def release_state(self) -> None:
        """Remove the client's subscriptions and requests, after it has disconnected."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.is_open = True
        actor = transport.get_extra_info("sim_actor")
        self.actor = actor or current_actor.get()
        if actor is None and self.actor.restart:  # the network does not know the actor, so it cannot fence it
            self.actor.crash_callbacks.append(self.abort)

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        was_alive = self.actor.alive
        try:
            while self.is_open and not self.context.broker.is_closed and self.process_command():
                if was_alive and not self.actor.alive:  # a fault crashed it before its later commands
                    self.abort()
        except Exception as error:  # asyncio would only close the connection, which a client retries
            error.add_note("raised in a built-in server")
            self.context.loop.fail(error)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        self.release_state()

    @property
    def can_receive(self) -> bool:
        return self.is_open and self.actor.alive

    def send(self, data: bytes) -> None:
        """Write `data` to the client, unless it has crashed or disconnected."""
        if self.can_receive and not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        """Discard the remaining input, and close the connection after the pending output."""
        self.is_open = False
        self._transport.close()

    def abort(self) -> None:
        """Discard the remaining input and output, and close the connection."""
        if self.is_open:
            self.is_open = False
            self._transport.abort()
