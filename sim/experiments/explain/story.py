"""Selects the events that lead to a subject's outcome."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from sim.analysis.incidents import Incident, IncidentIndex
from sim.duration import SECOND_NS
from sim.journal.events import Assigned, Delivered, Event, Published, Returned, Settled
from sim.journal.formatting import format_event

Mark = Literal["first_problem", "repaired", ""]

_HEAD_LINE_COUNT = 5
_TAIL_LINE_COUNT = 4


class StoryLine(Struct, frozen=True):
    event: int  # its index in the journal
    seconds: float
    text: str
    mark: Mark = ""


def build_story(
    incident_index: IncidentIndex,
    subject_events: Sequence[int],
    incidents: Sequence[Incident],
    first: Incident | None,
    end: int | None,
) -> tuple[list[StoryLine], int]:
    """Return the lines of a subject's story, and the number of events omitted.

    `subject_events` and `end`, the outcome's event, are indexes into the journal of `incident_index`.
    Each of `incidents` is a line, and `first` is marked as the first problem.
    """
    events, get_family = incident_index.events, incident_index.recoveries.get_family
    marks: dict[int, Mark] = {
        incident.event: "repaired" if incident.repaired and incident.repaired_by is not None else ""
        for incident in incidents
    }
    if first:
        marks[first.event] = "first_problem"
    if incidents:
        families = {get_family(incident.reference.message) for incident in incidents if incident.reference}
        later = (index for index in subject_events if index > incidents[0].event)
        steps = [index for index in later if _is_relevant(events[index], lambda n: get_family(n) in families)]
    else:
        stop = len(subject_events) if end is None else bisect_left(subject_events, end)
        steps = list(subject_events[max(0, stop - _TAIL_LINE_COUNT) : stop])
    selected = sorted({*marks, *steps, *([] if end is None else [end])})
    lines: dict[tuple[str, Mark], StoryLine] = {}
    for index in selected:
        line = StoryLine(
            index, events[index].time_ns / SECOND_NS, format_event(events[index]), marks.get(index, "")
        )
        if (line.text, "first_problem") not in lines:
            lines.setdefault((line.text, line.mark), line)
    story = [
        line
        for number, line in enumerate(lines.values())
        if not _HEAD_LINE_COUNT <= number < len(lines) - _TAIL_LINE_COUNT
        or line.mark == "first_problem"
        or line.event == end
    ]
    return story, len(selected) - len(story)


def _is_relevant(event: Event, is_affected: Callable[[int], bool]) -> bool:
    """Return True if a story needs `event`, although it is not an incident."""
    match event:
        case Settled() | Returned():
            return is_affected(event.message)
        case Published():
            return event.corrects is not None and is_affected(event.message)
        case Delivered():
            return event.attempt > 1 and is_affected(event.message)
    return type(event) is Assigned
