"""Reduces a failing trial to the simplest one that has the same failure."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import fields, replace

from sim.codec import encode
from sim.duration import SECOND_NS, Duration
from sim.errors import BadInput
from sim.experiments.hunt.failures import Failure
from sim.experiments.hunt.runner import TrialRunner
from sim.experiments.hunt.trial import Trial
from sim.faults.kinds import AnyFault
from sim.faults.plan import parse_plan
from sim.journal.events import FaultInjected
from sim.recording.miss import CassetteMiss
from sim.runtime.result import RunResult


class ShrinkStep(NamedTuple):
    trial: Trial
    result: RunResult
    minimal: bool  # each fault was shown to be necessary


def shrink_trial(
    runner: TrialRunner, trial: Trial, result: RunResult, failure: Failure, first_seed: int
) -> Iterator[ShrinkStep]:
    """Yield ever simpler forms of `trial`, whose `result` has `failure`, by running them on `runner`.

    `first_seed` is the preferred seed. Before the last step, the removal of every fault has been tried.
    """
    covered: dict[bytes, bool] = {}
    while True:
        size = _measure_size(trial, result, first_seed)
        for candidate in filter(_is_valid, _iter_simpler_trials(trial, result, first_seed)):
            if encode(candidate) in covered and len(candidate.faults) == len(trial.faults):
                continue
            outcome = runner.run_extra_trial(candidate)
            covered[encode(candidate)] = not isinstance(outcome.error, CassetteMiss)
            if (
                failure in runner.list_failures(outcome)
                and _measure_size(candidate, outcome, first_seed) < size
            ):
                trial, result = candidate, outcome
                yield ShrinkStep(trial, result, minimal=not trial.faults)
                break
        else:
            minimal = all(covered[encode(trial.remove_fault(name))] for name in trial.faults)
            yield ShrinkStep(trial, result, minimal)
            return


def _measure_size(trial: Trial, result: RunResult, first_seed: int) -> tuple[int, ...]:
    """Return the sort key. Injections precede settings, since a fault with fewer selectors matches more."""
    tables = trial.to_tables()
    return (
        len(trial.faults),
        trial.schedule != "fifo",
        len(result.of(FaultInjected)),
        sum(fault.slot is not None or fault.rate is not None for fault in trial.faults.values()),
        sum(map(len, tables.values())),
        len(encode(tables)),
        sum((fault.count or 0) + fault.skip for fault in trial.faults.values()),
        trial.seed != first_seed,
    )


def _iter_simpler_trials(trial: Trial, result: RunResult, first_seed: int) -> Iterator[Trial]:
    yield from (trial.remove_fault(name) for name in reversed(trial.faults))
    if trial.schedule != "fifo":
        yield replace(trial, schedule="fifo")
    if trial.candidates:
        yield replace(trial, candidates=None)
    for name, fault in trial.faults.items():
        targets = dict.fromkeys(event.target for event in result.of(FaultInjected) if event.name == name)
        yield from (
            trial.add_fault(name, simpler) for simpler in _iter_simpler_faults(fault, list(targets)[:8])
        )
        if name != fault.kind and fault.kind not in trial.faults:
            renamed = {fault.kind if key == name else key: each for key, each in trial.faults.items()}
            yield replace(trial, faults=renamed)
    if trial.seed != first_seed:
        yield replace(trial, seed=first_seed)


def _iter_simpler_faults(fault: AnyFault, targets: list[str]) -> Iterator[AnyFault]:
    if fault.slot is not None or fault.rate is not None:  # replace a random choice with its target
        yield from (replace(fault, slot=None, rate=None, target=target) for target in targets)
    for field in fields(fault):
        value = getattr(fault, field.name)
        options: list[Any] = [] if field.name in ("target", "slot", "until", "endpoint") else [field.default]
        if field.name in ("count", "times", "skip"):
            options += [1, value // 2, value - 1] if value and value > 1 else [1] * (value is None)
        elif isinstance(value, Duration):
            seconds = value.ns // SECOND_NS
            options += [Duration(seconds), Duration(seconds + 1), Duration(f"{value.seconds:.1f}")]
        for option in options:
            if option != value:
                yield replace(fault, **{field.name: option})


def _is_valid(trial: Trial) -> bool:
    """Return True if the faults of `trial` form a valid plan."""
    try:
        parse_plan(trial.to_tables(), "a hunt")
    except BadInput:
        return False
    return True
