"""Reports the faults whose selectors match no name in any run."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from sim.config.files import format_suggestion
from sim.faults.injector import uses_slots
from sim.faults.kinds import ProviderFault
from sim.journal.events import AgentStarted, CallStarted, Published
from sim.runtime.result import RunResult


def describe_unmatched_faults(results: Sequence[RunResult]) -> list[str]:
    """Return a warning for each selector of an uninjected fault that matches no name in any of `results`.

    A name that only some variants have, such as an owner's, is not a mistake.
    """
    selectors = dict.fromkeys(
        selector for result in results for selector in _iter_unmatched_selectors(result)
    )
    if not selectors:
        return []
    events = [event for result in results for event in result.events]
    agents = ["main", *(event.agent for event in events if type(event) is AgentStarted)]
    subjects = [event.subject for event in events if type(event) is Published]
    known_names = {
        "agent": agents,
        "candidates.sender": agents,
        "target": [*dict.fromkeys([*subjects, *(name for event in events for name in event.subjects)])],
        "role": [event.role for event in events if type(event) is CallStarted and event.role],
    }
    return [
        f"fault {name} was not hit: its {key} `{pattern}` matches nothing. "
        f"{format_suggestion(pattern, known_names[key])}"
        for name, key, pattern in selectors
        if not any(fnmatchcase(each, pattern) for each in known_names[key])
    ]


def _iter_unmatched_selectors(result: RunResult) -> Iterator[tuple[str, str, str]]:
    candidates = result.scenario.candidates
    for name in (fault.name for fault in result.faults if fault.outcome == "not_hit"):
        fault = result.scenario.faults[name]
        patterns = {
            "agent": fault.agent,
            "target": fault.target,
            "role": fault.role if isinstance(fault, ProviderFault) else None,
            "candidates.sender": candidates.sender if candidates and uses_slots(fault) else None,
        }
        yield from ((name, key, pattern) for key, pattern in patterns.items() if pattern is not None)
