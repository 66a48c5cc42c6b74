"""Stream entries, as messages of the broker."""

from itertools import batched
from typing import Any

from sim.bus.directed_group import DirectedGroup
from sim.bus.group import QueueEntry
from sim.bus.message import Envelope, decode_json
from sim.codec import encode
from sim.journal.context import Actor
from sim.servers.payload import Payload, decode_text
from sim.servers.redis.channels import Channels


class EntryPayload(Payload):
    """The `options` and `fields` of an XADD. The body is an object of them, or the object in its only field."""

    def __init__(self, options: list[bytes], fields: list[bytes]) -> None:
        self.options = options
        self._values = {name: Payload(value) for name, value in batched(fields, 2, strict=True)}
        only = next(iter(self._values.values()))
        self._is_wrapped = len(self._values) == 1 and isinstance(only.body, dict)
        super().__init__(
            only.raw
            if self._is_wrapped
            else encode({decode_text(name): value.body for name, value in self._values.items()})
        )
        self.correlation = self.correlation or only.correlation
        self._fields = fields

    def encode_fields(self, data: bytes) -> list[bytes]:
        """Return the fields to store for the body `data`: the original ones, unless a fault changed it."""
        if data == self.data:
            return self._fields
        if self._is_wrapped:
            return [self._fields[0], self.encode(data)]
        body, fields = decode_json(data), []
        for name, value in self._values.items():
            if (key := decode_text(name)) in body:
                fields += [name, value.raw if body[key] == value.body else str(body[key]).encode()]
        return fields or [b"", b""]  # an entry cannot be empty


class Streams(Channels):
    """A consumer group is a group of the broker, and so is each client that reads with XREAD."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._envelopes: dict[tuple[bytes, bytes], Envelope] = {}  # by key and id
        self._entries: dict[tuple[DirectedGroup, bytes], QueueEntry] = {}  # by group and id

    def write(self, command: str, key: bytes, payload: Payload, envelope: Envelope) -> Any:
        assert isinstance(payload, EntryPayload)
        id = self.database.execute(
            self.index, command, key, *payload.options, *payload.encode_fields(envelope.data)
        )
        if isinstance(id, bytes):
            self._envelopes[key, id] = envelope
            self.context.broker.retain(envelope)
            for group in self.groups.get(key, {}).values():
                if group.context.is_at_least_once:
                    self._entries[group, id] = self.context.enqueue(group, envelope)
        return id

    def predict_reply(self, key: bytes) -> bytes:
        return b"%d-0" % (self.database.dbs[self.index].time * 1000)

    def get_consumer_group(self, key: bytes, name: bytes) -> DirectedGroup:
        """Return the broker's group for the consumer group `name` of the stream `key`."""
        return self.get_group(key, f"{decode_text(key)}/{decode_text(name)}")

    def has_consumer_group(self, key: bytes, name: bytes) -> bool:
        """Return True if the stream `key` has the consumer group `name`."""
        return f"{decode_text(key)}/{decode_text(name)}" in self.groups.get(key, ())

    def delete_consumer_group(self, key: bytes, name: bytes) -> None:
        """Stop queueing the entries of `key` for the consumer group `name`."""
        del self.groups[key][self.get_consumer_group(key, name).name]

    def filter_records(
        self, actor: Actor, key: bytes, group: DirectedGroup, records: list[Any], has_ack: bool
    ) -> list[Any]:
        """Deliver the `records` of `key` to `actor` in `group`, with an ack if `has_ack`. Return those to send."""
        return [
            each
            for each in records
            if not actor.alive or self._deliver(actor, key, group, each, records, has_ack)
        ]

    def _deliver(
        self, actor: Actor, key: bytes, group: DirectedGroup, record: Any, batch: object, has_ack: bool
    ) -> bool:
        id = record if isinstance(record, bytes) else record[0]
        if not (envelope := self._envelopes.get((key, id))):
            return True
        entry = self._entries.get((group, id))
        if entry is None or entry.is_settled or entry.envelope is not envelope:
            entry = self._entries[group, id] = self.context.enqueue(group, envelope)
        if record is id and entry.lease and entry.lease.member.actor is actor:  # a JUSTID claim by its owner
            entry.lease.extend(entry.lease.event_index)
            return True
        return self.context.deliver(group, entry, actor, batch, has_ack)

    def acknowledge(self, actor: Actor, group: DirectedGroup, id: bytes) -> bool:
        """Settle `id` in `group` for `actor`. Return False if a fault crashes the client or drops the ack."""
        entry = self._entries.get((group, id))
        if entry is None or entry.is_settled or not entry.attempt_count:
            return True
        if not (lease := entry.lease):  # its delivery was dropped
            group.settle_entry(entry, "declined", "it was acknowledged without a delivery", actor.name)
        elif not self.context.try_crash(lease):
            lease.finish("acked", "", lease.event_index)
        return entry.is_settled
