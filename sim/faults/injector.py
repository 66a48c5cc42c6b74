"""Matches faults at each injection point, and journals those that are injected."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from sim.faults.kinds import (
    Candidates,
    Crash,
    Drop,
    Fault,
    MessageFault,
    Outage,
    ProviderFault,
    ServiceFault,
    SharedRateLimit,
    ToolFault,
    ToolProtocol,
)
from sim.journal import Clock, Journal
from sim.journal.context import Actor, current_cause
from sim.journal.events import AgentCrashed, FaultInjected
from sim.kernel import draw

OPERATION_TIMINGS = ("before_call", "after_call", "before_io", "after_io")


class FaultState:
    """The plan's fault `name`, with its match counts in this run."""

    __slots__ = ("fault", "label_counts", "match_count", "name", "remaining_count")

    def __init__(self, name: str, fault: Fault) -> None:
        self.name = name
        self.fault = fault
        is_unbounded = fault.target or fault.rate is not None or isinstance(fault, Outage | SharedRateLimit)
        self.remaining_count = fault.count or (None if is_unbounded else 1)
        self.match_count = 0
        self.label_counts: dict[str, int] = {}


@lru_cache(maxsize=4096)
def _matches_pattern(name: str, *patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def uses_slots(fault: Fault) -> bool:
    """Return True if the seed chooses the messages of `fault` from the plan's candidates."""
    has_selector = (
        fault.target or fault.agent or fault.rate is not None or fault.start or fault.until or fault.skip
    )
    is_at_call = isinstance(fault, Crash) and fault.when in OPERATION_TIMINGS
    return isinstance(fault, MessageFault | Crash) and not (has_selector or is_at_call)


def assign_slots(faults: Mapping[str, Fault]) -> dict[str, range]:
    """Return the slots of `faults` by name. Disabled faults get slots too, so that no other slot moves."""
    slots, next_slot = {}, 0
    for name, fault in faults.items():
        if uses_slots(fault):
            first_slot = next_slot if fault.slot is None else fault.slot
            slots[name] = range(first_slot, first_slot + (fault.count or 1))
            next_slot = max(next_slot, slots[name].stop)
    return slots


class Injector:
    """Matches `faults` in one run, with draws from `seed` and time windows on `clock`, into `journal`."""

    def __init__(
        self,
        faults: Mapping[str, Fault],
        candidates: Candidates | None,
        seed: int,
        journal: Journal,
        clock: Clock,
    ) -> None:
        self.candidates = candidates
        self.timed_crashes: list[FaultState] = []
        self.service_faults: list[FaultState] = []
        self.io_crashes: list[FaultState] = []
        self._seed = seed
        self._journal = journal
        self._clock = clock
        self._on_publish: list[FaultState] = []
        self._on_delivery: list[FaultState] = []
        self._on_call: list[FaultState] = []
        self.endpoint_faults: list[FaultState] = []
        self._on_routing: list[FaultState] = []
        self._by_candidate: dict[int, list[FaultState]] = {}
        self._candidate_count = 0

        slots = assign_slots(faults) if candidates else {}
        shuffled_indexes = self._shuffle_indexes(candidates.count) if candidates and slots else []
        for name, fault in faults.items():
            if not fault.enabled:
                continue
            state = FaultState(name, fault)
            if name in slots:
                for candidate in shuffled_indexes[slots[name].start : slots[name].stop]:
                    self._by_candidate.setdefault(candidate, []).append(state)
            else:
                self._get_state_list(fault).append(state)

    def _shuffle_indexes(self, count: int) -> list[int]:
        return sorted(range(count), key=lambda index: draw(self._seed, f"candidate/{index}"))

    def _get_state_list(self, fault: Fault) -> list[FaultState]:
        match fault:
            case Crash(at=at) if at is not None:
                return self.timed_crashes
            case Crash(when="during_call", agent=str(), target=None):
                return self._on_call
            case Crash(when="before_call" | "after_call"):
                return self.endpoint_faults
            case Crash(when="before_io" | "after_io"):
                return self.io_crashes
            case ServiceFault():
                return self.service_faults
        return {
            "publish": self._on_publish,
            "routing": self._on_routing,
            "agent": self._on_delivery,
            "call": self._on_call,
            "tool": self.endpoint_faults,
        }[fault.injection_point]

    def match_publish(
        self, sender: str, subject: str, correlation: str, corrective: bool
    ) -> list[FaultState]:
        """Return the message faults, and the crashes with a slot, that match a message. Call once for each.

        `sender`, `subject` and `correlation` describe the message. `corrective` is True for a correction.
        """
        matched_faults = self._match_faults(self._on_publish, sender, (correlation, subject), corrective)
        candidates = self.candidates
        if (
            candidates
            and not corrective
            and _matches_pattern(sender, candidates.sender)
            and not self.is_excepted(subject)
        ):
            matched_faults += self._by_candidate.get(self._candidate_count, ())
            self._candidate_count += 1
        return matched_faults

    def match_delivery(
        self, receiver: Actor, subject: str, correlation: str, corrective: bool
    ) -> list[FaultState]:
        """Return the crashes without a slot that match a message's first delivery to the group of `receiver`.

        `subject`, `correlation` and `corrective` are as for `match_publish`.
        """
        if receiver.restart is None or not self._on_delivery:
            return []
        return self._match_faults(self._on_delivery, receiver.name, (correlation, subject), corrective)

    def match_call(self, caller: Actor, role: str, subjects: tuple[str, ...]) -> list[FaultState]:
        """Return the faults that match one attempt by `caller` at a model call in `role` about `subjects`."""
        if not self._on_call:
            return []
        applicable = [
            state
            for state in self._on_call
            if (
                _matches_pattern(role, state.fault.role or "*")
                if isinstance(state.fault, ProviderFault)
                else caller.restart is not None
            )
        ]
        return self._match_faults(applicable, caller.name, subjects, False)

    def match_endpoint(
        self, caller: Actor, protocol: ToolProtocol, name: str, subjects: tuple[str, ...]
    ) -> list[FaultState]:
        """Return the tool faults and crashes that match the call `name` of `protocol` by `caller` about `subjects`."""

        def is_applicable(fault: Fault) -> bool:
            assert isinstance(fault, Crash | ToolFault)
            if isinstance(fault, Crash):
                is_supported = caller.restart is not None and protocol != "connect"
            else:
                is_supported = protocol in fault.protocols and (protocol != "model" or fault.endpoint == name)
            return is_supported and _matches_pattern(name, fault.endpoint or "*")

        applicable = [state for state in self.endpoint_faults if is_applicable(state.fault)]
        return self._match_faults(applicable, caller.name, subjects, False)

    def match_operation(
        self, caller: Actor, when: str, name: str, subjects: tuple[str, ...]
    ) -> FaultState | None:
        """Return the crash, if any, that matches `when` of the operation `name` by `caller` about `subjects`."""
        for state in self.io_crashes:
            fault = state.fault
            assert isinstance(fault, Crash)
            is_applicable = fault.when == when and _matches_pattern(name, fault.endpoint or "*")
            if is_applicable and self._match_fault(state, caller.name, subjects, False):
                return state
        return None

    def disable_call_faults(self) -> None:
        """Stop matching model calls, once the system under test has ended."""
        self._on_call.clear()
        self.endpoint_faults.clear()

    def restore_count(self, state: FaultState) -> None:
        """Undo the count of a match of `state` that was not injected, so that it applies to the next match."""
        if state.remaining_count is not None:
            state.remaining_count += 1

    def find_orphan_fault(self, subject: str) -> FaultState | None:
        """Return the fault that now disables subscriptions to `subject`, or None."""
        for state in self._on_routing:
            if (
                _matches_pattern(subject, state.fault.target or "")
                and self._is_active(state.fault)
                and self.should_inject(state, subject)
            ):
                return state
        return None

    def should_inject(self, state: FaultState, draw_label: str) -> bool:
        """Return True if the fault of `state` has no `rate`, or if the draw for `draw_label` is below it."""
        rate = state.fault.rate
        return rate is None or draw(self._seed, f"fault/{state.name}/{draw_label}") < rate

    def _is_active(self, fault: Fault) -> bool:
        now_ns = self._clock.now_ns
        return not ((fault.start and now_ns < fault.start.ns) or (fault.until and now_ns >= fault.until.ns))

    def is_excepted(self, subject: str) -> bool:
        """Return True if the plan excludes `subject` from its draws, as a source and as a destination."""
        return self.candidates is not None and _matches_pattern(subject, *self.candidates.except_subjects)

    def _match_faults(
        self, states: Iterable[FaultState], agent: str, names: tuple[str, ...], corrective: bool
    ) -> list[FaultState]:
        return [state for state in states if self._match_fault(state, agent, names, corrective)]

    def _match_fault(self, state: FaultState, agent: str, names: tuple[str, ...], corrective: bool) -> bool:
        fault = state.fault
        if (
            state.remaining_count == 0
            or (corrective and not fault.corrective)
            or (fault.agent and not _matches_pattern(agent, fault.agent))
            or (fault.target and not any(_matches_pattern(name, fault.target) for name in names))
            or not self._is_active(fault)
        ):
            return False
        state.match_count += 1
        if state.match_count <= fault.skip:
            return False
        if fault.rate is not None:
            draw_label = "/".join((agent, *names))
            occurrence = state.label_counts[draw_label] = state.label_counts.get(draw_label, 0) + 1
            if not self.should_inject(state, f"{draw_label}/{occurrence}"):
                return False
        if state.remaining_count is not None:
            state.remaining_count -= 1
        return True

    def record_injection(
        self,
        state: FaultState,
        target: str,
        subjects: tuple[str, ...],
        detail: str = "",
        *,
        message: int | None = None,
        call: int | None = None,
        cause: int | None = None,
    ) -> int:
        """Journal the injection of `state` on `target`, and return the event's index.

        `subjects`, `detail`, `message` and `call` go into the event. `cause` defaults to the current cause.
        """
        match state.fault:
            case Crash(when="after_work" | "after_call") | Drop(what="ack") | ToolFault(reaches_host=True):
                after_work = True
            case _:
                after_work = False
        event = FaultInjected(state.name, state.fault.kind, target, detail, message, call, after_work)
        return self._journal.add_as(
            event, "faults", current_cause.get() if cause is None else cause, subjects
        )

    def crash_actor(
        self,
        state: FaultState,
        actor: Actor,
        subjects: tuple[str, ...] = (),
        *,
        message: int | None = None,
        call: int | None = None,
        cause: int | None = None,
        operation: str = "",
    ) -> None:
        """Crash `actor` by the fault of `state`, and schedule its restart.

        `subjects`, `message`, `call` and `cause` are as for `record_injection`. If `actor` is the current
        agent, the caller must raise `CancelledError` next. In a thread of the crashed service, this never
        returns. `operation` names the socket or file operation that matched.
        """
        fault = state.fault
        assert isinstance(fault, Crash)
        if not actor.alive or actor.restart is None:
            return
        timing = f"at {fault.at}" if fault.at else _TIMINGS[fault.when]
        target = subjects[0] if subjects else actor.name
        detail = f"{actor.name} died {timing} {operation}".rstrip()
        injection_index = self.record_injection(
            state, target, subjects, detail, message=message, call=call, cause=cause
        )
        actor.crash_event = self._journal.add_as(
            AgentCrashed(actor.name), actor.name, injection_index, subjects
        )
        actor.will_restart = fault.restart
        actor.kill()
        if fault.restart:
            actor.restart(fault.restart_after.ns)
        if actor.halt:
            actor.halt()


_TIMINGS = {
    "before_work": "before the work",
    "during_call": "during its model call",
    "after_work": "after the work, before the ack",
    "before_call": "before an external call",
    "after_call": "after an external call, before reading its reply",
    "before_io": "before the operation",
    "after_io": "after the operation",
}
