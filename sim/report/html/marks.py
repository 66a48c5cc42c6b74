"""Lays out a journal as marks in lanes. Times are virtual seconds, and a lane is an agent, a service or a host."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from typing import Literal

import msgspec

from sim.analysis.attempts import has_tool_failed
from sim.duration import SECOND_NS
from sim.journal import events as e
from sim.report.calls import has_failed
from sim.report.html.content import CallContent
from sim.runtime.result import RunResult

_BUS = "bus"
_BAR_SHAPES = ("call", "exchange", "failed_call")
type Shape = Literal[
    "message",  # an arrow
    "resent",  # an arrow: a redelivery, a duplicate or a correction
    "unacked",  # an interval from a delivery to its acknowledgement
    "down",  # an interval from a crash to the restart
    "request",  # an arrow to a host or a service, or back
    "call",  # a bar: a model call
    "exchange",  # a bar: any other call, in the lane of the host or service that answers it
    "failed_call",  # a bar: it failed, or its caller crashed or timed out
    "fault",
    "problem",
    "lost",
    "returned",
    "edit",
    "tool_call",
    "note",
]


class Mark(msgspec.Struct, array_like=True, gc=False):
    shape: Shape
    event: int  # the index of the event that a click selects
    lane: str
    start: float
    end: float
    from_lane: str = ""  # where an arrow starts
    row: int = 0  # calls that overlap in one lane get a row each
    label: str = ""


def build_marks(result: RunResult, calls: Mapping[int, CallContent]) -> list[Mark]:
    """Return the marks of `result`, in journal order. `calls` has its calls, by start event."""
    marks = _Layout(result.events, calls).marks
    bus_lane = get_bus_lane(result)
    for mark in marks:
        mark.lane, mark.from_lane = (
            bus_lane if lane in (_BUS, "faults") else lane for lane in (mark.lane, mark.from_lane)
        )
    _assign_call_rows(marks)
    return marks


def get_bus_lane(result: RunResult) -> str:
    """Return the lane of the broker in `result`, which is its built-in server if it has exactly one."""
    servers = [name for name, service in result.scenario.services.items() if service.builtin]
    return servers[0] if len(servers) == 1 else _BUS


class _Layout:
    def __init__(self, events: Sequence[e.Event], calls: Mapping[int, CallContent]) -> None:
        self.marks: list[Mark] = []
        self._events = events
        self._calls = calls
        self._end = _get_seconds(events[-1]) if events else 0.0
        self._sent: dict[int, tuple[e.Published, bool]] = {}  # and whether it is a second copy
        self._ids: set[str] = set()
        self._returned: dict[tuple[int, str | None], float] = {}
        self._unacked: dict[tuple[int, str | None], Mark] = {}
        self._call_lanes: dict[int | None, str] = {}  # by the number of the model call
        self._bars: dict[int | None, Mark] = {}  # of tool calls and requests, by start event
        self._down: dict[str, Mark] = {}
        self._crashed_agents = {event.cause: event.agent for event in events if type(event) is e.AgentCrashed}
        self._services = {event.agent for event in events if type(event) is e.AgentStarted}
        self._refused_hosts = {
            id(call.attempt.fault): call.host for call in calls.values() if call.attempt.fault
        }
        for index, event in enumerate(events):
            self._add_event(index, event)

    def _add_event(self, index: int, event: e.Event) -> None:
        now = _get_seconds(event)
        match event:
            case e.Published():
                self._sent[event.message] = event, event.corrects is not None or event.id in self._ids
                self._ids.add(event.id)
            case e.Delivered():
                self._add_arrow(index, event, event.actor)
                self._unacked[event.message, event.group] = self._add_interval("unacked", index, event.actor)
            case e.Returned():
                self._returned[event.message, event.group] = now
                self._add_point("returned", index, self._end_delivery(event) or _BUS)
            case e.Settled():
                self._add_settlement(index, event)
            case e.CallStarted():
                self._add_model_call(index, event)
            case e.AgentCrashed():
                self._down[event.agent] = self._add_interval("down", index, event.agent)
            case e.AgentStarted() if event.agent in self._down:
                self._down.pop(event.agent).end = now
            case e.FaultInjected():
                self._add_point(
                    "fault", index, self._find_fault_lane(index, event), event.kind.replace("_", " ")
                )
            case e.Problem():
                self._add_point("problem", index, event.actor, event.kind.replace("_", " "))
            case e.FileEdited():
                self._add_point("edit", index, event.actor)
            case e.RequestSent():
                host = self._calls[index].host
                label = event.name.replace(host, "", 1) if host and event.protocol == "http" else event.name
                self._open_exchange(index, host or event.actor, label)
            case e.OutsideCall() if index in self._calls:  # it has no start event
                self._add_point("tool_call", index, self._calls[index].host or event.actor, event.name)
            case e.OutsideCall():
                self._close_exchange(event.cause, now, has_tool_failed(event) or event.unread)
            case e.ServiceRequest():
                self._open_exchange(index, event.server, f"{event.method} {event.path}")
            case e.ServiceResponse():
                self._close_exchange(event.request, now, event.status >= 400)
            case e.Connected():
                self._add_point("note", index, event.server)
            case e.Noted() | e.Assigned() | e.Extended() | e.ServiceOutput() | e.ServiceExited():
                self._add_point("note", index, event.actor)

    def _add_model_call(self, index: int, event: e.CallStarted) -> None:
        call, bar = self._calls[index], self._add_interval("call", index, event.actor)
        topic = event.subjects[0] if len(event.subjects) == 1 else event.role or event.model
        bar.label = " · ".join(filter(None, (", ".join(call.tools), topic)))
        self._call_lanes[event.call] = event.actor
        if isinstance(end := call.attempt.end, e.CallFinished):
            bar.end = _get_seconds(end)
            bar.shape = "failed_call" if has_failed(end) or end.unheard else "call"

    def _open_exchange(self, index: int, lane: str, label: str) -> None:
        """Add a bar that counts as failed until `_close_exchange` ends it."""
        caller, now = self._events[index].actor, _get_seconds(self._events[index])
        if lane != caller:
            self.marks.append(Mark("request", index, lane, now, now, caller))
        self._bars[index] = self._add_interval("failed_call", index, lane)
        self._bars[index].label = label

    def _close_exchange(self, start_index: int | None, now: float, is_failure: bool) -> None:
        bar = self._bars[start_index]
        bar.shape, bar.end = "failed_call" if is_failure else "exchange", now
        if (caller := self._events[bar.event].actor) != bar.lane:
            self.marks.append(Mark("request", bar.event, caller, now, now, bar.lane))

    def _add_settlement(self, index: int, event: e.Settled) -> None:
        consumer_lane = self._end_delivery(event)
        if event.state == "acked":
            return
        if consumer_lane is None:
            self._add_arrow(index, event, _BUS)
        self._add_point("returned" if event.state == "duplicate" else "lost", index, consumer_lane or _BUS)

    def _add_arrow(self, index: int, event: e.Delivered | e.Settled, lane: str) -> None:
        send_event, is_copy = self._sent[event.message]
        returned_at = self._returned.get((event.message, event.group))
        start, origin = (
            (_get_seconds(send_event), send_event.actor) if returned_at is None else (returned_at, _BUS)
        )
        shape: Shape = "resent" if is_copy or returned_at is not None else "message"
        if (origin, lane) != (_BUS, _BUS):
            self.marks.append(Mark(shape, index, lane, start, _get_seconds(event), origin))

    def _end_delivery(self, event: e.Returned | e.Settled) -> str | None:
        """End the interval of the unacknowledged delivery, and return its lane, or None if there is none."""
        unacked_interval = self._unacked.pop((event.message, event.group), None)
        if unacked_interval is None:
            return None
        unacked_interval.end = _get_seconds(event)
        return unacked_interval.lane

    def _find_fault_lane(self, index: int, fault: e.FaultInjected) -> str:
        cause = None if fault.cause is None else self._events[fault.cause]
        if lane := self._crashed_agents.get(index) or self._call_lanes.get(fault.call):
            return lane
        if bar := self._bars.get(fault.cause):
            return bar.lane
        if type(cause) is e.Delivered:
            return cause.actor
        is_on_service = fault.message is None and not fault.subjects and fault.target in self._services
        return self._refused_hosts.get(id(fault)) or (fault.target if is_on_service else _BUS)

    def _add_interval(self, shape: Shape, index: int, lane: str) -> Mark:
        """Add a mark that extends to the end of the run, unless a later event ends it."""
        self.marks.append(Mark(shape, index, lane, _get_seconds(self._events[index]), self._end))
        return self.marks[-1]

    def _add_point(self, shape: Shape, index: int, lane: str, label: str = "") -> None:
        now = _get_seconds(self._events[index])
        self.marks.append(Mark(shape, index, lane, now, now, label=label))


def _assign_call_rows(marks: Sequence[Mark]) -> None:
    active_rows: dict[str, list[tuple[float, int]]] = defaultdict(list)
    free_rows: dict[str, list[int]] = defaultdict(list)
    for mark in marks:
        if mark.shape in _BAR_SHAPES:
            active, free = active_rows[mark.lane], free_rows[mark.lane]
            while active and active[0][0] <= mark.start:
                heappush(free, heappop(active)[1])
            mark.row = heappop(free) if free else len(active)
            heappush(active, (mark.end, mark.row))


def _get_seconds(event: e.Event) -> float:
    return event.time_ns / SECOND_NS
