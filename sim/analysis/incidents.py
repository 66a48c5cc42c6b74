"""Each subject's incidents, their repairs and its bad outcomes, computed from a journal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sim.analysis.recoveries import MessageReference, RecoveryIndex
from sim.journal.events import (
    AgentCrashed,
    AgentStarted,
    Checked,
    Delivered,
    Event,
    FaultInjected,
    FaultJudged,
    Problem,
    Returned,
    Settled,
    Verdict,
)

NO_SUBJECT = ""


@dataclass(slots=True)
class Incident:
    """One problem of one subject."""

    kind: str  # a fault's kind, a `Problem`'s kind, `lease_expired`, or a message's end state
    event: int  # its index in the journal
    fault: str | None = None  # its name in the plan, if it was injected
    repaired: bool = False  # a later event compensated for it, or it had no effect
    repaired_by: int | None = None  # the index of that event
    is_lossless: bool = False  # it loses nothing, but may delay or repeat the work
    reference: MessageReference | None = None


class BadOutcome(NamedTuple):
    """A bad outcome. `name` is the same in every run that ends in this way."""

    type: Literal["verdict", "check", "message", "error"]
    name: str
    event: int | None


class IncidentIndex:
    """Each subject's incidents in `events`, in order, and its bad outcomes, the most severe first.

    A check that names no subject gets the subject `check NAME`.
    """

    def __init__(self, events: Sequence[Event]) -> None:
        self.events = events
        self.incidents: dict[str, list[Incident]] = defaultdict(list)
        self.resolutions: dict[str, list[BadOutcome]] = {}
        self.run_level_subjects: set[str] = set()
        self.recoveries = RecoveryIndex(events)
        self.agents: set[str] = set()
        self.verdicts: dict[str, int] = {}  # the index of each subject's last verdict
        self._failed_checks: dict[str, dict[str, int]] = defaultdict(dict)
        self._by_event: dict[tuple[int, str], Incident] = {}
        self._crashes: dict[str, int | None] = {}  # the crash of each agent that has not restarted
        self._attributed: set[int] = set()  # the problems to which the topology attributes a loss
        self._scan_events()
        for subject in dict.fromkeys((*self.verdicts, *self._failed_checks, *self.incidents)):
            self._classify_incidents(subject)

    def _scan_events(self) -> None:
        deliveries: list[Delivered | None] = []  # the delivery being processed at each event
        for index, event in enumerate(self.events):
            delivery = None if event.cause is None else deliveries[event.cause]
            delivery = delivery if delivery and delivery.subjects == event.subjects else None
            deliveries.append(event if type(event) is Delivered else delivery)
            if type(event) is FaultInjected or type(event) is Problem:
                message = event.message if type(event) is FaultInjected else None
                is_same_message = delivery and message in (None, delivery.message)
                reference = (
                    MessageReference(delivery.message, delivery.group)
                    if delivery and is_same_message
                    else message and MessageReference(message)
                )
                self._add_incident(index, event.kind, event.subjects, reference or None)
                for name in event.subjects if type(event) is Problem else ():
                    if (crash := self._crashes.get(name)) is not None:  # the problem names a crashed agent
                        self._add_incident(crash, "crash", (name,), None)
            elif type(event) is Returned or type(event) is Settled:
                self._add_loss(index, event)
            elif type(event) is AgentCrashed:
                self._crashes[event.agent] = event.cause
            elif type(event) is AgentStarted:
                self.agents.add(event.agent)
                self._crashes.pop(event.agent, None)
            elif type(event) is FaultJudged and event.outcome == "lost":
                if type(self.events[event.fault]) is Problem:
                    self._attributed.add(event.fault)
            elif type(event) is Verdict:
                self.verdicts.update(dict.fromkeys(event.subjects, index))
            elif type(event) is Checked and not event.ok:
                for subject in event.subjects or (f"check {event.name}",):
                    self._failed_checks[subject].setdefault(event.name, index)
                if not event.subjects:
                    self.run_level_subjects.add(f"check {event.name}")

    def _add_incident(
        self, index: int, kind: str, subjects: tuple[str, ...], reference: MessageReference | None
    ) -> None:
        event = self.events[index]
        for subject in subjects or (NO_SUBJECT,):
            if (index, subject) not in self._by_event:
                fault = event.name if type(event) is FaultInjected else None
                self._by_event[index, subject] = Incident(kind, index, fault)
                self.incidents[subject].append(self._by_event[index, subject])
            self._by_event[index, subject].reference = reference

    def _add_loss(self, index: int, event: Returned | Settled) -> None:
        kind = event.why if isinstance(event, Returned) else event.state
        if kind in ("acked", "duplicate", "nak"):
            return
        reference = MessageReference(event.message, event.group)
        # A crash loses every unacknowledged or unread message of its agent, whichever one it matched.
        cause = self._crashes.get(event.group or "", event.cause) if kind == "pending" else event.cause
        if cause is not None and type(self.events[cause]) is AgentCrashed:
            cause = self.events[cause].cause
        fault = None if cause is None else self.events[cause]
        if cause is not None and type(fault) is FaultInjected and fault.kind in ("crash", "drop"):
            self._add_incident(cause, fault.kind, event.subjects, reference)
        if kind != "disconnected":
            self._add_incident(index, kind, event.subjects, reference)

    def _classify_incidents(self, subject: str) -> None:
        incidents = self.incidents.get(subject, [])
        incidents.sort(key=lambda incident: incident.event)
        for incident in incidents:
            incident.repaired_by = self._find_repair(incident, subject)
            incident.is_lossless = self._is_lossless(incident)
            incident.repaired = incident.is_lossless or incident.repaired_by is not None
        outcomes = list(self._iter_bad_outcomes(subject, incidents))
        if outcomes:
            self.resolutions[subject] = outcomes
        verdict = self.events[self.verdicts[subject]] if subject in self.verdicts else None
        if outcomes and any(incident.event in self._attributed for incident in incidents):
            for incident in incidents:
                incident.repaired, incident.is_lossless = incident.event not in self._attributed, False
        elif isinstance(verdict, Verdict) and verdict.ok:
            # Nothing was lost. If a check failed nevertheless, suspect what repeats or delays work.
            cleared = not outcomes or (
                outcomes[0].type == "check" and any(each.is_lossless for each in incidents)
            )
            for incident in incidents:
                incident.repaired |= cleared
        if outcomes and all(incident.repaired for incident in incidents):
            for incident in select_probable_causes(incidents):
                incident.repaired = False

    def _iter_bad_outcomes(self, subject: str, incidents: list[Incident]) -> Iterator[BadOutcome]:
        if subject in self.verdicts:
            verdict = self.events[self.verdicts[subject]]
            if type(verdict) is Verdict and not verdict.ok:
                yield BadOutcome("verdict", verdict.outcome, self.verdicts[subject])
        for name, index in self._failed_checks.get(subject, {}).items():
            yield BadOutcome("check", name, index)
        for incident in incidents:
            end = self.events[incident.event]
            # A verdict decides whether a lost message mattered. A parked message is unhandled in any case.
            if (
                type(end) is Settled
                and not incident.repaired
                and (end.parked or subject not in self.verdicts)
            ):
                yield BadOutcome("message", "parked" if end.parked else "lost", incident.event)
                return

    def _find_repair(self, incident: Incident, subject: str) -> int | None:
        recoveries, index, reference = self.recoveries, incident.event, incident.reference
        event = self.events[index]
        call = recoveries.get_failed_call(event)
        if call is not None and event.cause is not None:
            caller = self.events[event.cause].actor
            if reply := recoveries.find_retry(index, call, subject or caller):
                return reply
        if reference is None:
            return None
        if type(event) is Settled:
            return recoveries.find_replacement(index, reference)
        if incident.fault and incident.kind in ("malformed", "misrouted"):
            return recoveries.find_correction(index, reference.message, incident.kind)
        if incident.fault and incident.kind == "duplicate":
            return recoveries.find_deduplication(reference.message)
        if type(event) is Problem:
            return recoveries.find_reprocessing(index, reference)
        return recoveries.find_redelivery(index, reference)

    def _is_lossless(self, incident: Incident) -> bool:
        event = self.events[incident.event]
        if type(event) is FaultInjected:
            return (
                event.kind == "delay"
                or (event.kind == "duplicate" and incident.repaired_by is None)
                or (event.after_work and incident.repaired_by is not None)
            )
        if type(event) is Returned and event.cause is not None:  # its consumer was still processing it
            return type(self.events[event.cause]) is Delivered and incident.repaired_by is not None
        return incident.kind == "late_answer"


def select_probable_causes(incidents: list[Incident]) -> list[Incident]:
    """Return those of `incidents` that repeat work, or else those that delay it: causes without a loss."""
    lossless = [incident for incident in incidents if incident.is_lossless]
    return [incident for incident in lossless if incident.kind != "delay"] or lossless
