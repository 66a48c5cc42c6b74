"""List elements, as messages of the broker."""

from collections import Counter, deque
from typing import Any

from fakeredis._helpers import SimpleError

from sim.bus.directed_group import DirectedGroup
from sim.bus.group import QueueEntry
from sim.bus.message import Envelope
from sim.faults.kinds import Misrouted
from sim.journal.context import Actor
from sim.journal.events import EndState
from sim.servers.payload import Payload, decode_text
from sim.servers.redis.channels import Channels


class Lists(Channels):
    """A pop is a delivery with no ack. A move to another list is a delivery that LREM acknowledges."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Both are by key, then by value, oldest first. A list that nobody pops is data, and loses no message.
        self._unread: dict[bytes, dict[bytes, deque[Envelope]]] = {}
        self._entries: dict[bytes, dict[bytes, deque[tuple[DirectedGroup, QueueEntry]]]] = {}

    def write(self, command: str, key: bytes, payload: Payload, envelope: Envelope) -> Any:
        raw = payload.encode(envelope.data)
        reply = self.database.execute(self.index, command, key, raw)
        if reply and not isinstance(reply, SimpleError):
            self._unread.setdefault(key, {}).setdefault(raw, deque()).append(envelope)
            if key in self.groups or any(isinstance(state.fault, Misrouted) for state in envelope.faults):
                self.add_reader(key)
        return reply

    def predict_reply(self, key: bytes) -> Any:
        length = self.database.execute(self.index, "llen", key)
        return length + 1 if isinstance(length, int) else length

    def add_reader(self, key: bytes) -> None:
        """Treat the list `key` as a queue from now on."""
        group = self.get_group(key, decode_text(key))
        for raw, envelopes in self._unread.pop(key, {}).items():
            for envelope in envelopes:
                self._put_entry(key, raw, (group, self.context.enqueue(group, envelope)))

    def discard_removed(self, key: bytes, command: str) -> None:
        """Forget the messages that `command` has removed from `key`, and settle those that had a reader."""
        if key not in self._entries and key not in self._unread:
            return
        item = self.database.dbs[self.index].get(key)
        counts = Counter(item.value if item and isinstance(item.value, list) else ())
        for raw, envelopes in list(self._unread.get(key, {}).items()):
            while len(envelopes) > counts[raw]:
                envelopes.popleft()
            if not envelopes:
                del self._unread[key][raw]
        for raw, entries in list(self._entries.get(key, {}).items()):
            self._settle_removed(key, raw, len(entries) - counts[raw], "dropped", command, "bus")

    def deliver(
        self, actor: Actor, key: bytes, raw: bytes, batch: object, destination: bytes | None = None
    ) -> bool:
        """Return True if `raw`, popped from `key` in `batch` or moved to `destination`, is to be sent to `actor`."""
        if not (found := self._take_entry(key, raw)) or found[1].is_settled:
            return True
        group, entry = found
        if destination is not None:
            self._put_entry(destination, raw, found)
            if entry.attempt_count and decode_text(destination) == group.name:
                group.return_entry(entry, "nak", "it was moved back to its list", actor.name)
                return True
        is_sent = self.context.deliver(group, entry, actor, batch, has_ack=destination is not None)
        if destination is None and not (is_sent or entry.is_settled):
            group.settle_entry(
                entry, "dropped" if actor.alive else "lost", "" if actor.alive else "its consumer died"
            )
        return is_sent

    def begin_removal(self, key: bytes, raw: bytes) -> bool:
        """Return False if a fault crashes the client, or drops its ack, before it removes `raw` from `key`."""
        entries = self._entries.get(key, {}).get(raw)
        if not entries or not (lease := entries[0][1].lease):
            return True
        if not self.context.try_crash(lease):
            lease.finish("acked", "", lease.event_index)
        return lease.entry.is_settled

    def end_removal(self, actor: Actor, key: bytes, raw: bytes, count: int) -> None:
        """Settle the `count` copies of `raw` that `actor` has removed from `key`."""
        self._settle_removed(key, raw, count, "declined", "lrem", actor.name)

    def _settle_removed(
        self, key: bytes, raw: bytes, count: int, state: EndState, command: str, actor: str
    ) -> None:
        for group, entry in filter(None, (self._take_entry(key, raw) for _ in range(count))):
            if not entry.is_settled:
                group.settle_entry(entry, state, f"{command.upper()} removed it from its list", actor)

    def _put_entry(self, key: bytes, raw: bytes, entry: tuple[DirectedGroup, QueueEntry]) -> None:
        self._entries.setdefault(key, {}).setdefault(raw, deque()).append(entry)

    def _take_entry(self, key: bytes, raw: bytes) -> tuple[DirectedGroup, QueueEntry] | None:
        if not (entries := self._entries.get(key, {}).get(raw)):
            return None
        if len(entries) == 1:
            del self._entries[key][raw]
        return entries.popleft()
