"""Reduces a journal to what the program did, without times, so that runs can be compared."""

import re
from collections import Counter

from sim.journal.events import FaultInjected, FaultJudged, Measured, ServiceOutput
from sim.runtime.result import RunResult

type Behaviour = frozenset[tuple[object, ...]]
_FIELDS = ("name", "kind", "status", "state", "why", "ok", "exit_code", "raised", "unread", "unheard")
_MAX_COUNT = 3  # more repeats than this are one behaviour, since a polling loop has any number
_NUMBER = re.compile(r"\w*\d\w*")


def get_behaviour(result: RunResult) -> Behaviour:
    """Return the kinds of event in `result`, each with its actor, its outcome and its number of repeats."""
    counts: Counter[tuple[object, ...]] = Counter()
    for event in result.events:
        if type(event) is ServiceOutput:
            counts[event.actor, _NUMBER.sub("", event.text)[:40]] += 1
        elif type(event) not in (FaultInjected, FaultJudged, Measured):
            counts[type(event), event.actor, *(getattr(event, name, None) for name in _FIELDS)] += 1
    features = {(*key, repeat) for key, count in counts.items() for repeat in range(min(count, _MAX_COUNT))}
    return frozenset({*features, (type(result.error).__name__,)})
