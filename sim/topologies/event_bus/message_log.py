"""Each message's history, limited to what the broker and the consumers could log."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import sim
from sim import events
from sim.topologies.event_bus.messages import Entry

# No component observes these states, so they produce no log entry.
_UNLOGGED_STATES = ("dropped", "lost", "pending")


@dataclass(slots=True)
class MessageRecord:
    """The history of one message id. Duplicates share a record, and a corrective copy starts a new one."""

    published: events.Published
    history: list[Entry] = field(default_factory=list)
    is_parked: bool = False


class MessageLog:
    def __init__(self, run: sim.Run) -> None:
        self._by_id: dict[str, MessageRecord] = {}
        self._events: Sequence[events.Event] = run.events
        self._offset = 0
        self._by_number: dict[int, MessageRecord] = {}
        self._unacknowledged: dict[str, MessageRecord] = {}

    def read_updates(self) -> list[MessageRecord]:
        """Return the records that have gained entries since the previous call."""
        updated_records: dict[str, MessageRecord] = {}
        for event in self._events[self._offset :]:
            if record := self._add_event(event):
                updated_records[record.published.id] = record
        self._offset = len(self._events)
        return list(updated_records.values())

    def _add_event(self, event: events.Event) -> MessageRecord | None:
        if type(event) is events.Published:
            record = self._by_id.setdefault(event.id, MessageRecord(event))
            self._by_number[event.message] = record
            entry = Entry("published")
        elif type(event) is events.Delivered:
            record = self._unacknowledged[event.group] = self._by_number[event.message]
            entry = Entry("delivered", event.group)
        elif type(event) is events.Noted and event.kind == "handled":
            self._unacknowledged.pop(event.actor, None)
            record, entry = self._by_number[event.data["message"]], Entry(event.data["answer"], event.actor)
        elif type(event) is events.AgentCrashed and event.agent in self._unacknowledged:
            record, entry = self._unacknowledged.pop(event.agent), Entry("consumer_died", event.agent)
        elif type(event) is events.Returned:
            record, entry = self._by_number[event.message], Entry(event.why, event.group, event.note)
        elif type(event) is events.Settled and event.state not in _UNLOGGED_STATES:
            record, entry = self._by_number[event.message], Entry(event.state, event.group or "", event.note)
            record.is_parked |= event.parked
        else:
            return None
        record.history.append(entry)
        return record
