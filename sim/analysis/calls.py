"""Pairs the start and end events of model calls."""

from collections.abc import Iterable, Iterator

from sim.journal.events import CallFinished, CallStarted, Event


def iter_finished_calls(events: Iterable[Event]) -> Iterator[tuple[CallStarted, CallFinished]]:
    """Yield the start and end event of each model call in `events` that has ended, in order of ending."""
    started: dict[int, CallStarted] = {}
    for event in events:
        if type(event) is CallStarted:
            started[event.call] = event
        elif type(event) is CallFinished:
            yield started[event.call], event


def iter_billed_calls(events: Iterable[Event]) -> Iterator[tuple[CallStarted, CallFinished]]:
    """Yield the calls in `events` that a model answered, without rejected attempts and reused replies."""
    return ((start, end) for start, end in iter_finished_calls(events) if start.key and not end.reused)
