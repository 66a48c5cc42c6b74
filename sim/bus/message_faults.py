"""Applies injected faults to messages."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain

lazy from sortedcontainers import SortedList  # type: ignore[import-untyped, unused-ignore]

from sim import codec
from sim.bus.message import Envelope, decode_json
from sim.faults.injector import FaultState, Injector
from sim.faults.kinds import Crash, Delay, Drop, Malformed, Misrouted
from sim.journal.context import Actor
from sim.kernel import draw


class MessageFaults:
    def __init__(self, injector: Injector, seed: int, get_readers: Callable[[str], tuple[str, ...]]) -> None:
        self.injector = injector
        self.new_destinations: list[str] = []  # literal subscribed subjects that are not yet on the ring
        self._seed = seed
        self._get_readers = get_readers

    @cached_property
    def _ring(self) -> SortedList[tuple[float, str]]:
        return SortedList()

    def record_injection(self, state: FaultState, envelope: Envelope, detail: str, cause: int | None) -> int:
        """Journal the injection of `state` into `envelope` with `detail` and `cause`. Return its index."""
        return self.injector.record_injection(
            state, envelope.subjects[0], envelope.subjects, detail, message=envelope.number, cause=cause
        )

    def modify_envelope(self, envelope: Envelope) -> None:
        """Inject the `malformed` and `misrouted` faults of `envelope`."""
        for state in envelope.faults:
            match state.fault:
                case Malformed(keep=kept_fields):
                    detail = _strip_fields(envelope, kept_fields)
                case Misrouted(to=subject, field=field):
                    detail = _redirect_message(
                        envelope, subject or self._pick_subject(state, envelope), field
                    )
                case _:
                    continue
            if detail:
                envelope.cause = self.record_injection(state, envelope, detail, envelope.cause)

    def _pick_subject(self, state: FaultState, envelope: Envelope) -> str | None:
        """Return a subject that another group reads. On a hash ring, removing one changes no other choice."""
        route = envelope.route
        ring = SortedList() if route else self._ring
        names = (
            _prefer_siblings(envelope.subject, route.list_destinations()) if route else self.new_destinations
        )
        ring.update((draw(self._seed, f"destination/{name}"), name) for name in names)
        if not route:
            self.new_destinations.clear()
        get_readers = route.get_readers if route else self._get_readers
        intended = set(get_readers(envelope.subject))
        start = (draw(self._seed, f"misroute/{state.name}/{envelope.id}"), "")
        subject: str
        for _, subject in chain(ring.irange(minimum=start), ring.irange(maximum=start)):
            if not intended.issuperset(get_readers(subject)) and not self.injector.is_excepted(subject):
                return subject
        return None

    def inject_delays(self, envelope: Envelope) -> int:
        """Inject the `delay` faults of `envelope`, and return their sum in nanoseconds."""
        total_ns = 0
        for state in envelope.faults:
            if isinstance(state.fault, Delay) and state.fault.by.ns:
                detail = f"held up for {state.fault.by}"
                envelope.cause = self.record_injection(state, envelope, detail, envelope.cause)
                total_ns += state.fault.by.ns
        return total_ns

    def inject_drop(self, envelope: Envelope, packet: str, group: str, cause: int | None) -> int | None:
        """Drop the `packet` ("delivery" or "ack") of `envelope` in `group`, if a fault matches.

        Return the index of the fault's event, which follows from `cause`, or None.
        """
        for state in envelope.faults:
            if isinstance(state.fault, Drop) and state.fault.what == packet:
                envelope.remove_fault(state)
                detail = f"its {packet} was lost between the broker and {group}"
                return self.record_injection(state, envelope, detail, cause)
        return None

    def match_crashes(self, envelope: Envelope, receiver: Actor) -> dict[FaultState, int]:
        """Return the crash count of each fault that matches the first delivery of `envelope` to `receiver`."""
        matched = self.injector.match_delivery(
            receiver, envelope.subject, envelope.subjects[0], envelope.corrects is not None
        )
        crash_counts = {}
        for state in (*envelope.faults, *matched):
            if isinstance(state.fault, Crash):
                envelope.remove_fault(state)
                crash_counts[state] = state.fault.times
        return crash_counts


def _prefer_siblings(subject: str, destinations: Iterable[str]) -> list[str]:
    """Return the `destinations` that differ from `subject` in the last token only, or all if there is none."""
    names, prefix = list(destinations), re.sub(r"[^.:]*$", "", subject)
    return [name for name in names if name != subject and re.sub(r"[^.:]*$", "", name) == prefix] or names


def _strip_fields(envelope: Envelope, kept_fields: tuple[str, ...]) -> str:
    body = decode_json(envelope.data)
    stripped = {key: body[key] for key in body if key in kept_fields} if isinstance(body, dict) else None
    if stripped == body:
        return ""
    envelope.data = codec.encode(stripped)
    return f"only {', '.join(stripped)} was left" if stripped else "nothing was left of its body"


def _redirect_message(envelope: Envelope, subject: str | None, field: str | None) -> str:
    if subject is None or subject == envelope.subject:
        return ""
    body = decode_json(envelope.data)
    if isinstance(body, dict) and field in body:
        envelope.data = codec.encode(body | {field: subject.rpartition(".")[2]})
    original_subject, envelope.subject = envelope.subject, subject
    return f"sent to {subject} instead of {original_subject}"


def needs_subscribers(state: FaultState) -> bool:
    """Return True if `state` picks its destination from the subscribed subjects."""
    return isinstance(state.fault, Misrouted) and state.fault.to is None
