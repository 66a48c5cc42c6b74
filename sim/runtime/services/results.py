"""The exit code and the output of each service, computed from a journal."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec

from sim.journal.events import AgentStarted, Event, ServiceExited, ServiceOutput
from sim.scenario.services import Service, expand_replicas


class ServiceResult(msgspec.Struct, frozen=True):
    exit_code: int | None  # None if the run ended before the service exited
    stdout: str  # of all its starts


def summarize_services(events: Iterable[Event], services: Mapping[str, Service]) -> dict[str, ServiceResult]:
    """Return the result of each instance of `services` in `events`, by name."""
    exit_codes: dict[str, int] = {}
    output = defaultdict(list)
    for event in events if services else ():
        if type(event) is ServiceOutput:
            output[event.actor].append(event.text)
        elif type(event) is ServiceExited:
            exit_codes[event.actor] = event.exit_code
        elif type(event) is AgentStarted:
            exit_codes.pop(event.agent, None)
    return {
        name: ServiceResult(exit_codes.get(name), "".join(output[name])) for name in expand_replicas(services)
    }
