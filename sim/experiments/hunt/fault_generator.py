"""Generates a random fault that matches an event in a run's journal."""

import glob
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Any, get_args

from sim.analysis.checks import MODEL_DECISION_KINDS
from sim.duration import SECOND_NS, Duration
from sim.experiments.hunt.single_faults import (
    SingleFault,
    escape_pattern,
    list_crashable_agents,
    list_single_faults,
)
from sim.faults import kinds
from sim.faults.kinds import AnyFault, InjectionPoint
from sim.journal.events import (
    AgentStarted,
    CallStarted,
    Delivered,
    Event,
    FaultInjected,
    Published,
    RequestSent,
)
from sim.kernel import draw
from sim.runtime.result import RunResult
from sim.scenario.services import MAIN

_MILLISECOND_NS = 1_000_000
_AFTER_TRANSIT_NS = 100 * _MILLISECOND_NS
_FOCUS_PROBABILITY = 0.85
_CALL_FAULT_PROBABILITY = 0.7
_PERMANENT_CRASH = "crash_for_good"  # a crash with `restart = false`, which a hunt treats as a separate kind
_CLASSES: dict[str, type[AnyFault]] = {kind.__struct_config__.tag: kind for kind in get_args(AnyFault)} | {
    _PERMANENT_CRASH: kinds.Crash
}
_WEIGHTS = {name: kind.hunt_weight for name, kind in _CLASSES.items()} | {
    _PERMANENT_CRASH: kinds.Fault.hunt_weight
}
# The draws of a hunt depend on this order.
KINDS = sorted(_CLASSES, key=lambda name: get_args(InjectionPoint).index(_CLASSES[name].injection_point))
# Only a design with an owner, or with a timeout on each call, survives these. In any other they would hide
# every subtler failure.
FATAL_KINDS = ("orphaned", _PERMANENT_CRASH, "no_reply")
# These apply to only some calls, so they are drawn from the enumeration of single faults.
ENUMERATED_KINDS = frozenset(
    {name for name, kind in _CLASSES.items() if issubclass(kind, kinds.ToolFault | kinds.ServiceFault)}
    | {*MODEL_DECISION_KINDS, "early_stream_end"}
)


class RandomStream:
    """Random values that depend only on `seed` and `name`."""

    def __init__(self, seed: int, name: str) -> None:
        self._draws = (draw(seed, f"hunt/{name}/{index}") for index in count())

    def draw_float(self) -> float:
        """Return the next value, in [0, 1)."""
        return next(self._draws)

    def choose[T](self, choices: Sequence[T]) -> T:
        """Return one of `choices`, each with the same probability."""
        return choices[int(self.draw_float() * len(choices))]


def get_hunt_kind(fault: AnyFault) -> str:
    """Return the name of the kind of `fault` in `KINDS`."""
    return _PERMANENT_CRASH if type(fault) is kinds.Crash and not fault.restart else fault.kind


def get_default_kinds(plan: Iterable[AnyFault], checks: Collection[str] = ()) -> list[str]:
    """Return `KINDS`, without the `FATAL_KINDS` that neither `plan` has nor the hunted `checks` need."""
    planned = {get_hunt_kind(fault) for fault in plan if fault.enabled}
    planned |= {"no_reply"} if "terminates" in checks else set()
    return [kind for kind in KINDS if kind in planned or kind not in FATAL_KINDS]


def list_work_items(events: Sequence[Event]) -> list[str]:
    """Return the subjects in `events` on which faults can be combined, or the agent if work has no subject."""
    sites = (event for event in events if isinstance(event, Published | CallStarted | RequestSent))
    named = (name for event in sites for name in event.subjects or (event.actor,))
    return list(dict.fromkeys(named)) or [e.agent for e in events if type(e) is AgentStarted]


class FaultGenerator:
    """Generates faults from `random` to add to `result`, whose journal includes earlier faults and retries."""

    def __init__(self, result: RunResult, random: RandomStream) -> None:
        self._result = result
        self._events = result.events
        self._bus = result.scenario.bus
        self._random = random
        self._agents = list_crashable_agents(result)
        self._corrective = {event.message for event in result.of(Published) if event.corrects}
        self._copies = {event.message for event in result.of(FaultInjected) if event.kind == "duplicate"}

    @cached_property
    def _single_faults(self) -> list[SingleFault]:
        return list_single_faults(self._result)

    def generate_call_fault(self, allowed: Collection[str], first_index: int = 0) -> AnyFault | None:
        """Return one of the single faults of an `allowed` kind from the event `first_index` on, or None."""
        faults = [
            each.fault
            for each in self._single_faults
            if each.event_index >= first_index and each.fault.kind in allowed
        ]
        return self._random.choose(faults) if faults else None

    def generate_fault(self, focus: str, allowed: Collection[str]) -> AnyFault | None:
        """Return a fault of one of the `allowed` kinds, usually on `focus`, or None if no event can match."""
        has_tools = self._result.scenario.services or self._result.of(RequestSent)
        is_call_fault = has_tools and self._random.draw_float() < _CALL_FAULT_PROBABILITY
        if is_call_fault and (fault := self.generate_call_fault(allowed)):
            return fault
        generated = [kind for kind in allowed if kind not in ENUMERATED_KINDS]
        return self._generate_event_fault(focus, generated) or self.generate_call_fault(allowed)

    def _generate_event_fault(self, focus: str, allowed: Collection[str]) -> AnyFault | None:
        all_sites: dict[InjectionPoint, list[int]] = {_CLASSES[kind].injection_point: [] for kind in allowed}
        focus_sites: dict[InjectionPoint, list[int]] = {point: [] for point in all_sites}
        for index, event in enumerate(self._events):
            for point in self._get_injection_points(event):
                if point in all_sites:
                    all_sites[point].append(index)
                    if focus in event.subjects or focus == event.actor:
                        focus_sites[point].append(index)
        is_focused = self._random.draw_float() < _FOCUS_PROBABILITY and any(focus_sites.values())
        sites = focus_sites if is_focused else all_sites
        indexes = {kind: sites[_CLASSES[kind].injection_point] for kind in allowed}
        weighted_kinds = [kind for kind in indexes if indexes[kind] for _ in range(_WEIGHTS[kind])]
        if not weighted_kinds:
            return None
        kind = self._random.choose(weighted_kinds)
        index = self._random.choose(indexes[kind])
        match _CLASSES[kind].injection_point:
            case "agent":
                return self._generate_crash(index, restart=kind != _PERMANENT_CRASH)
            case "call":
                return self._generate_call_fault(kind, index)
        return self._generate_message_fault(kind, index)

    def _get_injection_points(self, event: Event) -> Iterator[InjectionPoint]:
        if self._is_sent(event):
            yield from ("publish", "routing")
        elif type(event) is CallStarted:
            yield "call"
        if event.actor in self._agents and isinstance(
            event, Delivered | CallStarted | AgentStarted | Published
        ):
            yield "agent"

    def _is_sent(self, event: Event) -> bool:
        """Return True if a producer published `event`. No fault matches a broker's notice or an injected copy."""
        return type(event) is Published and event.actor != "bus" and event.message not in self._copies

    def _build_selectors(
        self, index: int, is_same_point: Callable[[Event], bool], by_subject: bool = True
    ) -> dict[str, Any]:
        """Return the selectors that match the event at `index`, among those that `is_same_point` accepts."""
        event = self._events[index]
        subject = event.subjects[0] if event.subjects and by_subject else None
        corrective = getattr(event, "message", None) in self._corrective
        earlier = sum(
            is_same_point(other)
            and other.actor == event.actor
            and (subject is None or subject in other.subjects)
            and (corrective or getattr(other, "message", None) not in self._corrective)
            for other in self._events[:index]
        )
        return {
            "target": subject and escape_pattern(subject),
            "agent": glob.escape(event.actor),
            "skip": earlier,
            "count": self._random.choose((1, 1, 1, 1, 2, 3)),
            "corrective": corrective,
        }

    def _generate_message_fault(self, kind: str, index: int) -> AnyFault:
        event, choose = self._events[index], self._random.choose
        assert type(event) is Published
        selectors = self._build_selectors(index, self._is_sent)
        body = event.body if isinstance(event.body, dict) else {}
        match kind:
            case "malformed":
                field = choose(list(body)) if body else None
                other_fields = tuple(key for key in body if key != field)
                return kinds.Malformed(
                    keep=choose(((), (field,), other_fields)) if field else (), **selectors
                )
            case "misrouted":
                addresses = [key for key in body if body[key] == event.subject.rpartition(".")[2]]
                return kinds.Misrouted(field=choose((None, *addresses)), **selectors)
            case "duplicate":
                after = choose((Duration(0), self._choose_duration()))
                return kinds.Duplicate(by=choose(("producer", "broker")), after=after, **selectors)
            case "drop":
                is_acknowledged = self._bus.delivery == "at_least_once"
                return kinds.Drop(
                    what=choose(("delivery", "ack")) if is_acknowledged else "delivery", **selectors
                )
            case "delay":
                return kinds.Delay(by=self._choose_duration(), **selectors)
        return kinds.Orphaned(target=glob.escape(event.subject), **choose(({}, self._choose_window(event))))

    def _generate_call_fault(self, kind: str, index: int) -> AnyFault:
        event, choose = self._events[index], self._random.choose
        if kind == "outage":
            return kinds.Outage(agent=choose((None, glob.escape(event.actor))), **self._choose_window(event))
        if kind == "shared_rate_limit":
            return kinds.SharedRateLimit(requests=choose((1, 2, 5, 10)))
        # Three consecutive failures exhaust the retries of one call.
        selectors: dict[str, Any] = self._build_selectors(index, _is_call) | {
            "count": choose((1, 1, 2, 3, 3, 9))
        }
        return _CLASSES[kind](**selectors)

    def _generate_crash(self, index: int, restart: bool) -> AnyFault:
        event, choose = self._events[index], self._random.choose
        restart_settings: dict[str, Any] = {"restart": False}
        if restart or event.actor == MAIN:  # the run would end with `main`
            restart_settings = (
                {"restart_after": self._choose_duration()} if self._random.draw_float() < 0.3 else {}
            )
        if type(event) is Delivered and self._random.draw_float() < 0.8:
            when: Any = choose(("before_work", "after_work", "after_work", "during_call"))
            selectors = self._build_selectors(
                index, lambda other: type(other) is Delivered and other.attempt == 1
            )
            # A crash matches only a first delivery.
            selectors["skip"] = max(0, selectors["skip"] - (event.attempt > 1))
            deliveries = self._bus.max_deliveries if isinstance(self._bus.max_deliveries, int) else 3
            return kinds.Crash(
                when=when, times=choose((1, 1, 1, 2, deliveries)), **selectors, **restart_settings
            )
        if type(event) is CallStarted and self._random.draw_float() < 0.7:
            return kinds.Crash(
                when="during_call",
                **self._build_selectors(index, _is_call, by_subject=False),
                **restart_settings,
            )
        later = (
            e.time_ns for e in self._events[index:] if e.actor == event.actor and e.time_ns > event.time_ns
        )
        gap_ns = next(later, self._events[-1].time_ns) - event.time_ns
        at = _truncate_to_milliseconds(
            event.time_ns + int(gap_ns * self._random.draw_float()) + _MILLISECOND_NS
        )
        return kinds.Crash(at=at, agent=glob.escape(event.actor), **restart_settings)

    def _choose_window(self, event: Event) -> dict[str, Any]:
        """Return a time window that starts at `event`, or just after, when its message may be in process."""
        start = _truncate_to_milliseconds(event.time_ns + self._random.choose((0, 0, _AFTER_TRANSIT_NS)))
        return {"start": start, "until": _truncate_to_milliseconds(start.ns + self._choose_duration().ns)}

    def _choose_duration(self) -> Duration:
        """Return a duration on the scale of the run, or just above one of the bus's timeouts."""
        length_ns = max(self._events[-1].time_ns, 100 * _MILLISECOND_NS)
        timeouts_ns = [
            limit.ns + SECOND_NS for limit in (self._bus.lease, self._bus.dedup_window) if limit.ns
        ]
        factors = (0.02, 0.2, 1, 3)
        lengths_ns = [int(length_ns * factor * (0.5 + self._random.draw_float())) for factor in factors]
        return _truncate_to_milliseconds(self._random.choose(lengths_ns + timeouts_ns))


def _is_call(event: Event) -> bool:
    return type(event) is CallStarted


def _truncate_to_milliseconds(time_ns: int) -> Duration:
    return Duration(f"{min(time_ns // _MILLISECOND_NS, 10**12)}ms")
