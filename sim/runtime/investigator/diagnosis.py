"""The investigator's reply type, and the rules by which the scripted model derives a reply from the log."""

from collections import Counter, defaultdict
from typing import Any, Literal

from msgspec import Struct

from sim.llm.scripted import Prompt
from sim.runtime.investigator.logs import InvestigatorTask, LogLine

Cause = Literal[
    "none",
    "malformed",
    "misrouted",
    "duplicate",
    "drop",
    "delay",
    "orphaned",
    "crash",
    "model_error",
    "other",
]
_CAUSES_BY_LOG_KIND: dict[str, Cause] = {
    "unroutable": "orphaned",
    "duplicate": "duplicate",
    "model_error": "model_error",
}
_MAX_ITEMS_PER_VALUE = 8  # a value that more items share does not identify an item


class Diagnosis(Struct):
    item: int
    first_problem: Cause
    handled: bool


class InvestigatorReply(Struct):
    diagnoses: list[Diagnosis]


def respond_as_investigator(prompt: Prompt) -> InvestigatorReply:
    """Return a diagnosis for each item in `prompt`."""
    task = prompt.task(InvestigatorTask)
    subjects = {line.subject for line in task.log if line.what == "received"}
    logs = _group_by_item(task)
    return InvestigatorReply([_diagnose_item(item.item, logs[item.item], subjects) for item in task.items])


def _group_by_item(task: InvestigatorTask) -> dict[int, list[LogLine]]:
    """Group `task.log` by correlation id, else by body values, else by the agent's unacknowledged message."""
    traces = {item.trace: item.item for item in task.items if item.trace}
    pending_items = iter(task.items)
    pending_item = next(pending_items, None)
    items_by_value: dict[str, dict[int, None]] = defaultdict(dict)
    histories: dict[int, list[LogLine]] = defaultdict(list)
    unacknowledged_items: dict[str, int] = {}
    for line in task.log:
        item = traces.get(line.trace)
        if pending_item and (line.what, line.subject, line.body) == (
            "sent",
            pending_item.subject,
            pending_item.body,
        ):
            item, pending_item = pending_item.item, next(pending_items, None)
        if item is None and not (line.what == "sent" and line.source in unacknowledged_items):
            votes = Counter(
                number
                for value in _list_body_values(line.body)
                if len(items_by_value[value]) <= _MAX_ITEMS_PER_VALUE
                for number in items_by_value[value]
            )
            item = max(votes, key=lambda number: (votes[number], -len(histories[number])), default=None)
        if item is None and (line.what == "sent" or not line.subject):
            item = unacknowledged_items.get(line.source)
        if line.what in ("received", "acked", "declined", "nak", "restarted"):
            unacknowledged_items.pop(line.source, None)
        if item is None:
            continue
        histories[item].append(line)
        if line.what == "received":
            unacknowledged_items[line.source] = item
        elif line.what == "sent":
            for value in _list_body_values(line.body):
                items_by_value[value][item] = None
    return histories


def _list_body_values(body: Any) -> list[str]:
    return [repr(pair) for pair in body.items()] if isinstance(body, dict) else []


def _diagnose_item(item: int, history: list[LogLine], read_subjects: set[str]) -> Diagnosis:
    sent_lines: list[LogLine] = []
    in_transit: list[LogLine] = []  # sent, with no logged arrival yet
    symptoms: list[tuple[float, Cause]] = []
    for line in history:
        if line.what == "sent":
            sent_lines.append(line)
            in_transit.append(line)
        elif line.what in ("received", "invalid", "unroutable") and not line.note.startswith("attempt"):
            original = next((entry for entry in in_transit if entry.subject == line.subject), None)
            if all(earlier.subject != line.subject for earlier in sent_lines):
                original = next(iter(in_transit), None)
            if original is None:
                symptoms.append((line.second, "duplicate"))
                continue
            in_transit.remove(original)
            if original.subject != line.subject or original.body != line.body:
                cause: Cause = "malformed" if original.subject == line.subject else "misrouted"
                symptoms.append((original.second, cause))
        elif line.what == "restarted":
            symptoms.append((line.second, "crash"))
        if line.what in _CAUSES_BY_LOG_KIND:
            symptoms.append((line.second, _CAUSES_BY_LOG_KIND[line.what]))
    for line in in_transit:
        symptoms.append((line.second, "drop" if line.subject in read_subjects else "orphaned"))
    steps = [line.what for line in history if line.what not in ("log", "duplicate")]
    is_handled = steps[-1:] == ["acked"] and not (sent_lines and sent_lines[-1] in in_transit)
    return Diagnosis(item, min(symptoms, key=lambda symptom: symptom[0], default=(0, "none"))[1], is_handled)
