"""The logs that a production system would have. They exclude faults, verdicts and causal links."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from sim.analysis.recoveries import MODEL_PROBLEMS
from sim.journal import events
from sim.scenario.spec import Investigator

_AGENT_STATES = ("acked", "declined")
_BROKER_STATES = ("exhausted", "unroutable", "invalid", "duplicate")  # dropped and lost are not logged


class LogLine(Struct, omit_defaults=True):
    second: float
    source: str
    what: str
    subject: str = ""
    body: Any = None
    note: str = ""
    trace: str = ""


class WorkItem(Struct, omit_defaults=True):
    """A unit of work, identified by its first message."""

    item: int
    subject: str
    body: Any
    trace: str = ""


class InvestigatorTask(Struct):
    items: list[WorkItem]
    log: list[LogLine]


def build_task(journal: Sequence[events.Event], settings: Investigator) -> tuple[InvestigatorTask, list[str]]:
    """Return the part of `journal` that `settings` exposes, and the correlation id of each item."""
    task = InvestigatorTask([], [])
    correlations: dict[str, None] = {}
    for event, line in _iter_log_lines(journal):
        correlation = event.subjects[0] if len(event.subjects) == 1 else ""
        if line.source == "broker" and settings.records == "agents":
            continue
        if settings.trace_context:
            line.trace = correlation
        task.log.append(line)
        if line.what == "sent" and correlation not in correlations:
            correlations[correlation] = None
            task.items.append(WorkItem(len(correlations), line.subject, line.body, line.trace))
    return task, list(correlations)


def _iter_log_lines(journal: Sequence[events.Event]) -> Iterator[tuple[events.Event, LogLine]]:
    messages: dict[int, events.Published] = {}
    sent_keys: set[tuple[str, str, int | None]] = set()
    for event in journal:
        second, source = round(event.time_ns / 1e9, 2), event.actor
        match event:
            case events.Published():
                messages[event.message] = event
                # A producer logs the original message once. Faults alter or duplicate it afterwards.
                if (identity := (source, event.id, event.corrects)) not in sent_keys:
                    sent_keys.add(identity)
                    subject, body = event.sent_as or (event.subject, event.body)
                    yield event, LogLine(second, source, "sent", subject, body)
            case events.Delivered():
                message = messages[event.message]
                note = f"attempt {event.attempt}" if event.attempt > 1 else ""
                yield event, LogLine(second, source, "received", message.subject, message.body, note)
            case events.Settled() if event.state in _AGENT_STATES:
                yield event, LogLine(second, source, event.state, note=event.note)
            case events.Returned(why="nak"):
                yield event, LogLine(second, source, "nak", note=event.note)
            case events.Settled() | events.Returned():
                what = event.state if isinstance(event, events.Settled) else event.why
                if isinstance(event, events.Returned) or what in _BROKER_STATES:
                    message = messages[event.message]
                    yield event, LogLine(second, "broker", what, message.subject, message.body, event.note)
            case events.Problem() if event.kind in MODEL_PROBLEMS:
                yield event, LogLine(second, source, "model_error", note=event.detail)
            case events.CallFinished(tokens=0, reused=False, unheard=False):
                yield event, LogLine(second, source, "model_error", note=event.status)
            case events.AgentStarted() if event.life > 1:
                # A restarted agent has lost its context, so this line has no correlation id.
                yield events.Event(), LogLine(second, event.agent, "restarted")
            case events.Noted(kind="log"):
                yield event, LogLine(second, source, "log", note=str(event.data.get("text")))
