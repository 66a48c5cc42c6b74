"""The data that the page's scripts read: one compressed block for each run."""

import gzip
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from markupsafe import Markup

from sim.duration import SECOND_NS
from sim.experiments.explain import Explanation
from sim.journal import events as e
from sim.journal.formatting import format_event, truncate_line
from sim.llm.pricing import compute_call_cost
from sim.report.calls import is_final_reply
from sim.report.explain import describe_reruns
from sim.report.html.content import CallContent, RunContent
from sim.report.html.marks import build_marks, get_bus_lane
from sim.report.html.tree import build_tree, summarize_task
from sim.report.redaction import OutputRedactor
from sim.report.runs import format_metric_value, format_total_cost, get_metric_label
from sim.runtime.result import RunResult
from sim.text import format_dollars

type Sanitize = Callable[[str], str]


class _EventRecord(msgspec.Struct, omit_defaults=True, gc=False, rename="camel"):
    kind: str
    time: float
    actor: str
    text: str
    cause: int | None = None
    subjects: Sequence[str] = ()
    sections: Sequence[int] = ()  # indexes into the page's section table
    message: int | None = None
    original: int | None = None  # the message that this one corrects or repeats
    call: int | None = None  # the start event of the call that this event belongs to
    is_final_reply: bool = False
    # Only the start of a call has the rest.
    name: str = ""  # a model call's role, or a tool's name
    prompt: int | None = None  # an index into the page's trie of prompts
    previous_turn: int | None = None
    cost: str = ""


def pack_run(
    result: RunResult,
    explanation: Explanation,
    content: RunContent,
    redactor: OutputRedactor,
    sanitize: Sanitize,
) -> Markup:
    """Return the block of `result`, with its `explanation` and `content`.

    `redactor` is applied to the bodies of tasks, and `sanitize` to every string.
    """
    marks = build_marks(result, content.calls)
    for mark in marks:
        mark.lane, mark.from_lane, mark.label = map(sanitize, (mark.lane, mark.from_lane, mark.label))
    findings = [
        {
            "subject": sanitize(finding.subject),
            "outcome": sanitize(finding.outcome),
            "lines": [(line.event, line.seconds, sanitize(line.text), line.mark) for line in finding.story],
            "omittedCount": finding.lines_left_out,
            "reruns": sanitize(describe_reruns(finding)),
        }
        for finding in explanation.findings + explanation.repaired
    ]
    return pack_json(
        {
            "summary": sanitize(result.scenario.summary),
            "totals": list(map(sanitize, _iter_totals(result))),
            "agents": list(dict.fromkeys(sanitize(event.agent) for event in result.of(e.AgentStarted))),
            "hosts": list(dict.fromkeys(sanitize(call.host) for call in content.calls.values() if call.host)),
            "busLane": sanitize(get_bus_lane(result)),
            "events": list(_iter_records(result, content, sanitize)),
            "marks": marks,
            "findings": findings,
            "nodes": list(_iter_node_rows(result, redactor, sanitize)),
        }
    )


def pack_json(value: object) -> Markup:
    """Return `value` as gzipped JSON in base64, which cannot close the element that contains it."""
    return Markup(b64encode(gzip.compress(msgspec.json.encode(value), compresslevel=6, mtime=0)).decode())


def _iter_totals(result: RunResult) -> Iterator[str]:
    for event in result.of(e.Measured)[:1]:
        yield f"{get_metric_label(result, event.name)}: {format_metric_value(event)}"
    if result.error:
        yield "stopped early"
    elif failed_count := sum(not check.ok for check in result.checks.values()):
        yield f"checks failed: {failed_count}"
    if result.model_calls and result.cost is not None:
        yield format_total_cost(result)


def _iter_records(result: RunResult, content: RunContent, sanitize: Sanitize) -> Iterator[_EventRecord]:
    first_copies: dict[str, int] = {}
    model_starts: dict[int | None, int] = {}  # by call number
    for index, (event, section_indexes) in enumerate(zip(result.events, content.sections, strict=True)):
        record = _EventRecord(
            type(event).__name__,
            event.time_ns / SECOND_NS,
            sanitize(event.actor),
            sanitize(format_event(event)),
            event.cause,
            tuple(map(sanitize, event.subjects)),
            section_indexes,
            getattr(event, "message", None),
        )
        if call := content.calls.get(index):
            record.call = index
            _add_call_fields(record, call, result, sanitize)
        match event:
            case e.Published():
                first_copy = first_copies.setdefault(event.id, event.message)
                record.original = event.corrects or (None if first_copy == event.message else first_copy)
            case e.CallStarted():
                model_starts[event.call] = index
            case e.CallFinished():
                record.call, record.is_final_reply = model_starts[event.call], is_final_reply(event)
            case e.FaultInjected() if event.call in model_starts:
                record.call = model_starts[event.call]
            case e.FaultInjected() | e.OutsideCall() if event.cause is not None:
                if type(result.events[event.cause]) is e.RequestSent:
                    record.call = event.cause
            case e.ServiceRequest():
                record.call, record.name = index, sanitize(f"{event.method} {event.server}{event.path}")
            case e.ServiceResponse():
                record.call = event.request
        yield record


def _add_call_fields(record: _EventRecord, call: CallContent, result: RunResult, sanitize: Sanitize) -> None:
    start, end = call.attempt.start, call.attempt.end
    record.sections, record.prompt, record.previous_turn = call.sections, call.prompt, call.previous_turn
    record.name = sanitize((start.role or "model") if isinstance(start, e.CallStarted) else start.name)
    if isinstance(start, e.CallStarted) and start.is_scripted:
        record.text += " (answered by the scripted model)"
    if call.tools:
        record.text += sanitize(f", which called {', '.join(call.tools)}")
    if isinstance(start, e.CallStarted) and isinstance(end, e.CallFinished) and start.key and not end.reused:
        record.cost = format_dollars(compute_call_cost(start.model, end, result.scenario.prices))


def _iter_node_rows(result: RunResult, redactor: OutputRedactor, sanitize: Sanitize) -> Iterator[list[Any]]:
    nodes = build_tree(result)
    indexes = {node: index for index, node in enumerate(nodes)}
    for node in nodes:
        summary = summarize_task(node, redactor.redact_fields)
        yield [
            node.parent and indexes[node.parent],
            sanitize(node.agent),
            truncate_line(sanitize(": ".join(filter(None, (", ".join(node.subjects), summary))))),
            sanitize(node.state),
            node.has_failed,
            list(map(sanitize, node.incidents)),
            format_dollars(node.cost) if node.costs else "",
            len(node.costs),
            node.events,
        ]
