"""The route of a message through a key. fakeredis stores it, and the broker journals it and injects its faults."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from fakeredis._helpers import SimpleError

from sim.bus.directed_group import DirectedGroup
from sim.bus.message import Envelope, Rejection
from sim.journal.context import Actor
from sim.servers.context import ServerContext
from sim.servers.payload import Payload, decode_text
from sim.servers.redis.database import Database


class Channels(ABC):
    """The keys of one kind in the database `index` of `database`, whose messages go through `context`.

    `on_delayed_write` is called after a write that no command was waiting for.
    """

    def __init__(
        self, context: ServerContext, database: Database, index: int, on_delayed_write: Callable[[], None]
    ) -> None:
        self.context = context
        self.database = database
        self.index = index
        self.on_delayed_write = on_delayed_write
        self.groups: dict[bytes, dict[str, DirectedGroup]] = {}  # by key, then by name

    def get_group(self, key: bytes, name: str, has_acks: bool = True) -> DirectedGroup:
        """Return the group `name` that reads `key`, and that answers its deliveries if `has_acks`."""
        groups = self.groups.setdefault(key, {})
        if name not in groups:
            groups[name] = self.context.create_group(name, has_acks)
        return groups[name]

    def list_keys(self) -> Iterable[bytes]:
        """Return the keys that have readers."""
        return self.groups

    def get_readers(self, key: bytes) -> Iterable[object]:
        """Return the readers of `key`."""
        return self.groups.get(key, ())

    @abstractmethod
    def write(self, command: str, key: bytes, payload: Payload, envelope: Envelope) -> Any:
        """Execute `command` on `key` for `envelope`, which was sent as `payload`, and return its reply."""

    @abstractmethod
    def predict_reply(self, key: bytes) -> Any:
        """Return the reply for a write to `key` that a fault has delayed or discarded."""

    def publish(self, actor: Actor, command: str, key: bytes, payload: Payload) -> Any:
        """Publish `payload` from `actor` on `key`, by `command`. Return the client's reply."""
        route = _Publication(self, command, key, payload)
        self.context.publish(route, actor, decode_text(key), payload)
        route.is_answered = True
        return route.replies[0] if route.replies else self.predict_reply(key)


class _Publication:
    def __init__(self, channels: Channels, command: str, key: bytes, payload: Payload) -> None:
        self.replies: list[Any] = []
        self.is_answered = False
        self._channels = channels
        self._command = command
        self._key = key
        self._payload = payload

    def list_destinations(self) -> Iterable[str]:
        return map(decode_text, self._channels.list_keys())

    def get_readers(self, subject: str) -> Iterable[object]:
        return self._channels.get_readers(subject.encode())

    def accept(self, envelope: Envelope, should_check: bool) -> Rejection | None:
        return None

    def deliver(self, envelope: Envelope) -> Rejection | None:
        channels = self._channels
        key = self._key if envelope.subject == decode_text(self._key) else envelope.subject.encode()
        if self.is_answered:
            channels.database.remove_expired_keys()  # it also sets the time
        reply = channels.write(self._command, key, self._payload, envelope)
        self.replies.append(reply)
        if self.is_answered:
            channels.on_delayed_write()
        if isinstance(reply, SimpleError):
            return "invalid", reply.value
        return None if reply else ("unroutable", "")
