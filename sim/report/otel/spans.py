"""Converts a journal to a tree of spans. A span's id is the index of the event that opens it."""

from collections import defaultdict
from typing import IO, Literal

import msgspec

from sim.analysis.attempts import has_tool_failed
from sim.analysis.calls import iter_finished_calls
from sim.journal import events as e
from sim.journal.formatting import format_event
from sim.llm.pricing import compute_call_cost
from sim.report.calls import FindCall, has_failed
from sim.report.otel import genai
from sim.report.otel.genai import Attributes
from sim.report.otel.spool import spool_value
from sim.report.redaction import OutputRedactor
from sim.report.text import format_source_label
from sim.runtime.result import RunResult

ROOT = -1
SYSTEM = "topology-sim"
_EMPTY_TEXT_FIELDS: dict[str, object] = {"note": "", "detail": "", "data": {}}
type SpanKind = Literal["INTERNAL", "CLIENT", "SERVER", "PRODUCER", "CONSUMER"]

_UNFINISHED = "unfinished", "the run ended before this span"


class Span(msgspec.Struct):
    id: int
    parent: int | None
    name: str
    kind: SpanKind
    service: str
    start_ns: int
    end_ns: int
    attributes: Attributes
    links: list[tuple[int, str]] = []  # each has a span id and a relation
    events: list[tuple[e.Event, str]] = []
    error: tuple[str, str] | None = None  # its type, and a description


def build_spans(
    result: RunResult, find_call: FindCall, redactor: OutputRedactor | None, spool: IO[bytes] | None = None
) -> list[Span]:
    """Return the spans of `result`, root first. `find_call` looks up its recorded calls.

    Prompts, replies, message bodies and free text are included only with a `redactor`. Long content is stored in
    `spool`, if it is given.
    """
    return list(_SpanBuilder(result, find_call, redactor, spool).spans.values())


class _SpanBuilder:
    def __init__(
        self, result: RunResult, find_call: FindCall, redactor: OutputRedactor | None, spool: IO[bytes] | None
    ) -> None:
        self._result = result
        self._events = events = result.events
        self._find_call = find_call
        self._redactor = redactor
        self._call_ends = {end.call: end for _, end in iter_finished_calls(events)}
        self._end_ns = events[-1].time_ns if events else 0
        self.spans = {ROOT: _build_root_span(result, self._end_ns)}
        # A fault on a message may be journalled before the message is.
        self._sends = {
            event.message: index for index, event in enumerate(events) if type(event) is e.Published
        }
        self._scopes: list[int] = []  # for each event, the parent span of its effects
        self._first_copies: dict[str, int] = {}
        self._unacked: dict[tuple[int, str | None], Span] = {}
        self._calls: dict[int, Span] = {}
        self._agent_spans: dict[str, Span] = {}
        self._deliveries: dict[str, dict[str, int]] = defaultdict(dict)  # the latest, by agent and subject
        self._latest_spans: dict[str, int] = {}  # by subject
        for index, event in enumerate(events):
            self._add_event(index, event)
            if redactor and spool and (span := self.spans.get(index)):
                span.attributes = {key: spool_value(value, spool) for key, value in span.attributes.items()}

    def _add_event(self, index: int, event: e.Event) -> None:
        scope = ROOT if event.cause is None else self._scopes[event.cause]
        match event:
            case e.AgentStarted():
                scope = self._add_agent(index, event, scope)
            case e.Published():
                scope = self._add_send(index, event, scope)
            case e.Delivered():
                scope = self._add_delivery(index, event)
            case e.Returned() | e.Settled():
                self._add_settlement(index, event, scope)
            case e.CallStarted():
                self._add_model_call(index, event, scope)
            case e.OutsideCall():
                self._add_tool_call(index, event, scope)
            case e.ServiceRequest():
                scope = self._add_service_request(index, event, scope)
            case e.ServiceResponse():
                scope = self._end_service_request(event)
            case e.FaultInjected():
                scope = self._add_fault(index, event, scope)
            case e.FaultJudged():
                self.spans[event.fault].attributes["sim.fault.outcome"] = event.outcome
            case e.AgentCrashed():
                self._agent_spans[event.agent].error = "crash", self._format_event(event)
            case e.Problem():
                self._add_error_span(index, scope, f"problem {event.kind}", event.kind)
            case e.Verdict(ok=False):
                self._add_error_span(
                    index, self._find_last_span(event), f"verdict {event.outcome}", "verdict"
                )
            case e.Checked(ok=False):
                self._add_error_span(index, self._find_last_span(event), f"check {event.name}", "check")
            case e.CallFinished() | e.RequestSent() | e.Measured() | e.Ended():
                pass  # already in the call's span or the root span
            case _:
                self._add_span_event(event, self.spans[scope])
        self._scopes.append(scope)
        agent_span = self._agent_spans.get(event.actor)
        if agent_span and (not agent_span.error or type(event) is e.AgentCrashed):
            agent_span.end_ns = event.time_ns

    def _open_span(self, index: int, parent: int, name: str, kind: SpanKind, attributes: Attributes) -> Span:
        """Add a zero-length span for event `index`. A later event may extend it."""
        event = self._events[index]
        attributes |= {"sim.event": index, "sim.subjects": event.subjects or None}
        span = Span(index, parent, name, kind, event.actor, event.time_ns, event.time_ns, attributes)
        self.spans[index] = span
        return span

    def _add_agent(self, index: int, event: e.AgentStarted, parent: int) -> int:
        attributes = genai.build_operation_attributes("invoke_agent", self._result.model)
        attributes |= {"gen_ai.agent.name": event.agent, "sim.agent.start_count": event.life}
        span = self._open_span(index, parent, f"invoke_agent {event.agent}", "INTERNAL", attributes)
        if event.life > 1:
            span.links.append((self._agent_spans[event.agent].id, "restarts"))
        self._agent_spans[event.agent] = span
        return index

    def _open_message_span(
        self, index: int, parent: int, number: int, name: str, type_: str, kind: SpanKind
    ) -> Span:
        send_event = self._events[self._sends[number]]
        assert isinstance(send_event, e.Published)
        attributes: Attributes = {
            "messaging.system": SYSTEM,
            "messaging.operation.name": name,
            "messaging.operation.type": type_,
            "messaging.destination.name": send_event.subject,
            "messaging.consumer.group.name": getattr(self._events[index], "group", None),
            "messaging.message.id": send_event.id,
            "messaging.message.conversation_id": next(iter(send_event.subjects), None),
            "sim.message": number,
        }
        self._latest_spans |= dict.fromkeys(send_event.subjects, index)
        return self._open_span(index, parent, f"{name} {send_event.subject}", kind, attributes)

    def _add_send(self, index: int, event: e.Published, parent: int) -> int:
        span = self._open_message_span(index, parent, event.message, "send", "send", "PRODUCER")
        if event.corrects is not None:
            span.links.append((self._sends[event.corrects], "corrects"))
        if (first_index := self._first_copies.setdefault(event.id, index)) != index:
            span.links.append((first_index, "repeats"))
        if self._redactor:
            span.attributes["sim.message.body"] = self._redactor.redact_json(event.body)
        return index

    def _add_delivery(self, index: int, event: e.Delivered) -> int:
        send = self._sends[event.message]
        span = self._open_message_span(index, send, event.message, "process", "process", "CONSUMER")
        span.attributes["sim.message.attempt"] = event.attempt
        span.links.append((send, "message"))  # the conventions require this link in addition to the parent
        span.end_ns, span.error = self._end_ns, _UNFINISHED
        self._unacked[event.message, event.group] = span
        self._deliveries[event.actor] |= dict.fromkeys(event.subjects, index)
        return index

    def _add_settlement(self, index: int, event: e.Returned | e.Settled, parent: int) -> None:
        """End the span of the unacknowledged delivery, or add a `settle` span if there is none."""
        state = event.why if isinstance(event, e.Returned) else event.state
        span = self._unacked.pop((event.message, event.group), None)
        span = span or self._open_message_span(index, parent, event.message, "settle", "settle", "CLIENT")
        span.end_ns = event.time_ns
        span.error = None if state in ("acked", "duplicate") else (state, self._format_event(event))
        span.attributes["sim.message.state"] = state
        span.attributes["sim.message.parked"] = getattr(event, "parked", False) or None

    def _add_model_call(self, index: int, event: e.CallStarted, parent: int) -> None:
        call = self._find_call(event.key) if event.key else None
        attributes = genai.build_request_attributes(event, call, self._result.model, self._redactor)
        name = f"{attributes['gen_ai.operation.name']} {attributes['gen_ai.request.model']}"
        span = self._calls[event.call] = self._open_span(index, parent, name, "CLIENT", attributes)
        # A call may depend on many messages, and only one of them can be its parent.
        inputs = dict.fromkeys(map(self._deliveries[event.actor].get, event.subjects))
        span.links += [
            (delivery, "input") for delivery in inputs if delivery is not None and delivery != parent
        ]
        if (end_event := self._call_ends.get(event.call)) is None:
            span.end_ns, span.error = self._end_ns, _UNFINISHED
            return
        span.end_ns = end_event.time_ns
        span.error = (end_event.status, self._format_event(end_event)) if has_failed(end_event) else None
        attributes["sim.call.abandoned"] = end_event.unheard or None
        if call:
            attributes |= genai.build_response_attributes(end_event, call, self._redactor)
        if event.key:
            attributes["sim.cost"] = compute_call_cost(event.model, end_event, self._result.scenario.prices)

    def _add_tool_call(self, index: int, event: e.OutsideCall, parent: int) -> None:
        attributes = genai.build_tool_attributes(event, self._find_call(event.key), self._redactor)
        span = self._open_span(index, parent, f"execute_tool {event.name}", "INTERNAL", attributes)
        if event.cause is not None and type(start := self._events[event.cause]) is e.RequestSent:
            span.start_ns = start.time_ns
        span.error = (event.status or "raised", self._format_event(event)) if has_tool_failed(event) else None

    def _add_service_request(self, index: int, event: e.ServiceRequest, parent: int) -> int:
        attributes: Attributes = {
            "http.request.method": event.method,
            "url.path": event.path.partition("?")[0],
            "client.address": event.actor,
        }
        span = self._open_span(index, parent, event.method, "SERVER", attributes)
        span.service, span.end_ns, span.error = event.server, self._end_ns, _UNFINISHED
        return index

    def _end_service_request(self, event: e.ServiceResponse) -> int:
        """End the span of the request, and return its parent, in which the client continues."""
        span = self.spans[event.request]
        span.end_ns = event.time_ns
        span.attributes["http.response.status_code"] = event.status
        span.error = (str(event.status), self._format_event(event)) if event.status >= 500 else None
        return ROOT if span.parent is None else span.parent

    def _add_fault(self, index: int, event: e.FaultInjected, scope: int) -> int:
        """Add a span under the fault's target, and return `scope` as the parent of the fault's effects."""
        if event.call in self._calls:
            parent = self._calls[event.call].id
        elif (
            event.message in self._sends and self.spans[scope].attributes.get("sim.message") != event.message
        ):
            parent = self._sends[event.message]
        else:
            parent = scope
        span = self._add_error_span(index, parent, f"fault {event.kind}", event.kind)
        span.attributes |= {"sim.fault.name": event.name, "sim.fault.target": event.target}
        return scope

    def _add_error_span(self, index: int, parent: int, name: str, type_: str) -> Span:
        span = self._open_span(index, parent, name, "INTERNAL", {})
        span.error = type_, self._format_event(self._events[index])
        return span

    def _format_event(self, event: e.Event) -> str:
        """Notes, details and logs may quote a prompt or a reply, so they count as content."""
        if not self._redactor and type(event) is not e.FaultInjected:
            empty_fields = {
                name: empty_value for name, empty_value in _EMPTY_TEXT_FIELDS.items() if hasattr(event, name)
            }
            event = msgspec.structs.replace(event, **empty_fields)
        return format_event(event)

    def _find_last_span(self, event: e.Event) -> int:
        """Return the last span of the subject of `event`, or the root unless it has exactly one."""
        return self._latest_spans.get(event.subjects[0], ROOT) if len(event.subjects) == 1 else ROOT

    def _add_span_event(self, event: e.Event, scope: Span) -> None:
        """Attach `event` to `scope` if that span is active, and otherwise to the span of its agent."""
        is_active = scope.service == event.actor and scope.end_ns >= event.time_ns
        (scope if is_active else self._agent_spans.get(event.actor, self.spans[ROOT])).events.append(
            (event, self._format_event(event))
        )


def _build_root_span(result: RunResult, end_ns: int) -> Span:
    scenario = result.scenario
    attributes = genai.build_operation_attributes("invoke_workflow", result.model)
    attributes |= {"gen_ai.workflow.name": scenario.name, "sim.model.note": format_source_label(result.model)}
    attributes |= {f"sim.metric.{name}": value for name, value in result.metrics.items()}
    name = f"invoke_workflow {scenario.name}"
    root = Span(ROOT, None, name, "INTERNAL", "main", 0, end_ns, attributes)
    failed_checks = [
        check.name for check in result.checks.values() if not (check.ok or check.expected_to_fail)
    ]
    if result.error:
        root.error = "stopped", str(result.error)
    elif failed_checks:
        root.error = "check", f"failed checks: {', '.join(failed_checks)}"
    return root
