"""Enumerates the faults of whole services, and their crashes at socket and file operations."""

from collections.abc import Iterator

from sim.duration import Duration
from sim.experiments.hunt.trial import Probe, Trial, get_injected_names
from sim.faults import kinds
from sim.faults.kinds import AnyFault
from sim.runtime.result import RunResult
from sim.scenario.services import MAIN, expand_replicas

_MAX_OPERATION_COUNT = 80
_MAX_INSTANT_COUNT = 6
_MILLISECOND_NS = 1_000_000


def list_crashable_services(result: RunResult) -> list[str]:
    """Return the instances in `result` that a hunt crashes. Beside other programs, `main` only drives the test."""
    names = [name for name, each in expand_replicas(result.scenario.services).items() if each.command]
    return [name for name in names if name != MAIN] or names


def probe_operations(trial: Trial, service_name: str, endpoint: str | None) -> Probe:
    """Crash `service_name` in `trial` after each operation that `endpoint` matches, until there is no more."""
    for skip in range(_MAX_OPERATION_COUNT):
        crash = kinds.Crash(when="after_io", agent=service_name, endpoint=endpoint, skip=skip)
        if not get_injected_names((yield trial.append_fault(crash))):
            return


def iter_service_faults(result: RunResult) -> Iterator[tuple[int, AnyFault]]:
    """Yield a priority and a fault for each service that `main` depends on, at instants spread over `result`."""
    end_ms = result.events[-1].time_ns // _MILLISECOND_NS if result.events else 0
    for name, service in expand_replicas(result.scenario.services).items():
        if name == MAIN:
            continue
        own_ms = {each.time_ns // _MILLISECOND_NS + 1 for each in result.events if each.actor == name}
        instants = sorted({*own_ms, end_ms // 2, end_ms // 4, 3 * end_ms // 4})
        step = -(-len(instants) // _MAX_INSTANT_COUNT)
        classes = (kinds.Pause, kinds.Stop, kinds.Partition) if service.command else (kinds.Partition,)
        for index, instant in enumerate(instants[::step]):
            for rank, kind in enumerate(classes):
                yield 2 + 2 * index + rank, kind(agent=name, at=Duration(f"{instant}ms"))
        yield 5, kinds.Latency(agent=name)
        if service.command:
            yield 6, kinds.ClockSkew(agent=name)
            yield 7, kinds.ClockSkew(agent=name, behind=True)
