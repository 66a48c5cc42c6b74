"""The append-only list of a run's events."""

from typing import Protocol

from sim.errors import RunFailed
from sim.journal.context import current_actor, current_cause, current_subjects
from sim.journal.events import Event
lazy from sim.kernel import get_current_loop


class Clock(Protocol):
    now_ns: int


class Journal:
    def __init__(self, clock: Clock, max_events: int = 20_000_000) -> None:
        self.events: list[Event] = []
        self._clock = clock
        self._max_events = max_events

    def add(self, event: Event) -> int:
        """Append `event` with the current task's actor, cause and subjects, and return its index."""
        return self.add_as(
            event, current_actor.get().name, current_cause.get(), event.subjects or current_subjects.get()
        )

    def add_as(self, event: Event, actor: str, cause: int | None, subjects: tuple[str, ...]) -> int:
        """Append `event` with `actor`, `cause` and `subjects`, and return its index. Usable outside a task."""
        event.time_ns = self._clock.now_ns
        event.actor = actor
        event.cause = cause
        event.subjects = subjects
        index = len(self.events)
        self.events.append(event)
        if index == self._max_events:
            self._abort_run()
        return index

    def _abort_run(self) -> None:
        loop = get_current_loop()
        assert loop is not None
        loop.abort(
            RunFailed(
                f"the run passed {self._max_events:,} events, the last by {self.events[-1].actor}. "
                "Look for a loop that never ends, or raise limits.events."
            )
        )
