"""The recoveries in a journal: redeliveries, corrections and retried calls."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sim.codec import encode
from sim.journal.events import (
    CallFinished,
    CallStarted,
    Delivered,
    Event,
    FaultInjected,
    Problem,
    Published,
    Settled,
)

# The kinds of `Problem` that `run.ask` journals when a call returns no usable reply.
MODEL_PROBLEMS = ("invalid_reply", "truncated_reply", "refused_reply", "model_unavailable", "prompt_too_long")
_MAX_CORRECTION_COUNT = 100  # examined for each incident; endless resends would otherwise take quadratic time


class MessageReference(NamedTuple):
    """A message in one group, or in any group if none is named."""

    message: int
    group: str | None = None


class RecoveryIndex:
    """An index of `events`. Each `find_` method returns the index of an event, or None.

    A message's *family* is itself, its duplicates, its resends and its corrections.
    """

    def __init__(self, events: Sequence[Event]) -> None:
        self._events = events
        self._published: dict[int, Published] = {}
        self._family: dict[int, int] = {}
        self._family_by_key: dict[object, int] = {}
        self._corrections: dict[int, list[int]] = defaultdict(list)
        self._corrections_delivered: dict[int, list[int]] = defaultdict(list)
        self._last_delivery: dict[MessageReference, int] = {}
        self._answered: dict[MessageReference, list[int]] = defaultdict(list)  # deliveries, by family
        self._acked: dict[MessageReference, int] = {}  # the first, by family
        self._own_ack: dict[MessageReference, int] = {}
        self._deduplicated: dict[int, int] = {}
        self._roles: dict[int, str] = {}
        self._usable: dict[tuple[str, str], list[int]] = defaultdict(list)  # replies, by role and subject

        replies: dict[int, int] = {}
        failed_calls: set[int | None] = set()
        for index, event in enumerate(events):
            if type(event) is Published:
                self._add_message(index, event)
            elif type(event) is Delivered:
                self._last_delivery[MessageReference(event.message, event.group)] = index
                if self._published[event.message].corrects:
                    self._corrections_delivered[self._family[event.message]].append(index)
            elif type(event) is Settled:
                self._add_settlement(index, event)
            elif type(event) is CallStarted:
                self._roles[event.call] = event.role
            elif type(event) is CallFinished and not event.unheard:
                replies[event.call] = index
            else:
                failed_calls.add(self.get_failed_call(event))
        for call, index in replies.items():
            for subject in () if call in failed_calls else events[index].subjects or (events[index].actor,):
                self._usable[self._roles[call], subject].append(index)
        for deliveries in self._answered.values():
            deliveries.sort()

    def _add_message(self, index: int, event: Published) -> None:
        keys = (event.id, (event.subjects, event.subject, encode(event.body)))
        families = [self._family_by_key[key] for key in keys if key in self._family_by_key]
        family = self._family[event.corrects] if event.corrects else next(iter(families), event.message)
        self._published[event.message] = event
        self._family[event.message] = family
        self._family_by_key.update(dict.fromkeys(keys, family))
        if event.corrects:
            self._corrections[family].append(index)

    def _add_settlement(self, index: int, event: Settled) -> None:
        family = self._family[event.message]
        if event.state == "duplicate":
            self._deduplicated[event.message] = index
        elif event.state in ("acked", "declined"):
            if event.state == "acked":
                self._own_ack[MessageReference(event.message, event.group)] = index
            for reference in (MessageReference(family, event.group), MessageReference(family)):
                self._answered[reference].append(
                    self._last_delivery[MessageReference(event.message, event.group)]
                )
                if event.state == "acked":
                    self._acked.setdefault(reference, index)

    def get_family(self, message: int) -> int:
        """Return the number of the first message in the family of `message`."""
        return self._family[message]

    def get_failed_call(self, event: Event) -> int | None:
        """Return the number of the model call that `event` made fail, or None."""
        if type(event) is FaultInjected:
            return event.call
        if type(event) is Problem and event.kind in MODEL_PROBLEMS and event.cause is not None:
            reply = self._events[event.cause]
            return reply.call if type(reply) is CallFinished else None
        return None

    def find_correction(self, index: int, message: int, kind: str) -> int | None:
        """Find a correction of `message` after `index`: a new subject if `kind` is misrouted, else more fields."""
        original, corrections = self._published[message], self._corrections[self._family[message]]
        start = bisect(corrections, index)
        for later in corrections[start : start + _MAX_CORRECTION_COUNT]:
            copy = self._events[later]
            assert type(copy) is Published
            has_more_fields = _count_fields(copy.body) > _count_fields(original.body)
            if copy.subject != original.subject if kind == "misrouted" else has_more_fields:
                return later
        return None

    def find_deduplication(self, message: int) -> int | None:
        """Find the event in which the broker discarded `message` as a duplicate."""
        return self._deduplicated.get(message)

    def find_redelivery(self, index: int, reference: MessageReference) -> int | None:
        """Find an ack of `reference` before `index`, or a later delivery that was answered or corrective."""
        family = self._family[reference.message]
        family_reference = MessageReference(family, reference.group)
        if (acked := self._acked.get(family_reference, index)) < index:
            return acked
        answered = _find_next(index, self._answered[family_reference])
        return answered or _find_next(index, self._corrections_delivered[family])

    def find_reprocessing(self, index: int, reference: MessageReference) -> int | None:
        """Find a repeat of the work on `reference` that failed at `index`. After its ack, only a correction counts."""
        acked = self._own_ack.get(reference, index)
        if acked > index > self._last_delivery[reference]:
            return _find_next(acked, self._corrections_delivered[self._family[reference.message]])
        return self.find_redelivery(index, reference)

    def find_replacement(self, index: int, reference: MessageReference) -> int | None:
        """Find a correction, or an acked copy, of the message `reference` that was lost or parked at `index`."""
        family = self._family[reference.message]
        return (
            _find_next(index, self._corrections_delivered[family])
            or self._acked.get(MessageReference(family, reference.group))
            or self._find_admitted_correction(index, reference.message)
        )

    def _find_admitted_correction(self, index: int, message: int) -> int | None:
        rerouted = self.find_correction(index, message, "misrouted")
        correction = rerouted or self.find_correction(index, message, "malformed")
        copy = None if correction is None else self._events[correction]
        return correction if type(copy) is Published and copy.message not in self._deduplicated else None

    def find_retry(self, index: int, call: int, subject: str) -> int | None:
        """Find a usable reply after `index` in the role of `call`, for `subject` (a subject or an agent)."""
        return _find_next(index, self._usable[self._roles[call], subject])


def _find_next(index: int, indexes: list[int]) -> int | None:
    position = bisect(indexes, index)
    return indexes[position] if position < len(indexes) else None


def _count_fields(body: object) -> int:
    return len(body) if isinstance(body, dict) else body is not None
