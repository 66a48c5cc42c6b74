"""The state that a broker shares with its groups."""

from collections.abc import Callable

from msgspec import Struct

from sim.bus.idle_tracker import IdleTracker
from sim.bus.message import Envelope
from sim.bus.message_faults import MessageFaults
from sim.bus.settings import BusSettings
from sim.bus.subjects import DEAD_LETTER, INVALID
from sim.journal import Journal
from sim.journal.events import EndState, Settled

_PARKED_STATES = ("invalid", "unroutable", "declined", "exhausted")


class BusContext(Struct):
    settings: BusSettings
    is_at_least_once: bool
    journal: Journal
    tracker: IdleTracker
    faults: MessageFaults
    park: Callable[[Envelope, Settled, int | None], None]  # the last argument is the event's journal index

    def should_park(self, envelope: Envelope, state: EndState) -> bool:
        """Return True if `envelope` is parked when it is settled as `state`."""
        return (
            self.settings.park and state in _PARKED_STATES and envelope.subject not in (DEAD_LETTER, INVALID)
        )
