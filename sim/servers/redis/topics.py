"""Publish and subscribe, as messages of the broker."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from fakeredis._helpers import compile_pattern

from sim.bus.message import Envelope
from sim.journal.context import Actor
from sim.servers.payload import Payload, decode_text
from sim.servers.redis.channels import Channels


class Topics(Channels):
    """Each subscription is a group with no acks."""

    def list_keys(self) -> Iterable[bytes]:
        return [channel for channel, subscribers in self.database.subscribers.items() if subscribers]

    def get_readers(self, key: bytes) -> list[object]:
        matches = (
            each
            for pattern, each in self.database.psubscribers.items()
            if compile_pattern(pattern).match(key)
        )
        return [(subscriber, key) for subscriber in chain(self.database.subscribers.get(key, ()), *matches)]

    def write(self, command: str, key: bytes, payload: Payload, envelope: Envelope) -> Any:
        self.database.current_publication = envelope
        try:
            return self.database.execute(self.index, command, key, payload.encode(envelope.data))
        finally:
            self.database.current_publication = None

    def predict_reply(self, key: bytes) -> int:
        return 0 if self.context.injector.find_orphan_fault(decode_text(key)) else len(self.get_readers(key))

    def deliver(self, actor: Actor, pattern: bytes, envelope: Envelope) -> bool:
        """Return True if `envelope` is to be sent to the subscription of `actor` to `pattern`."""
        group = self.get_group(pattern, f"{actor.name}:{decode_text(pattern)}", has_acks=False)
        entry = self.context.enqueue(group, envelope)
        return self.context.deliver(group, entry, actor, entry, has_ack=False)
