"""Shrinks the failures of a hunt, and keeps the smallest counterexamples of each."""

from collections import Counter
from collections.abc import Iterator

from sim.experiments.hunt.failures import Failure, list_assumed_endpoints
from sim.experiments.hunt.options import HuntOptions
from sim.experiments.hunt.result import Counterexample
from sim.experiments.hunt.runner import TrialRunner
from sim.experiments.hunt.shrink import ShrinkStep, shrink_trial
from sim.experiments.hunt.trial import Trial
from sim.journal.events import CallStarted
from sim.recording.redaction import REDACTED, Redactor
from sim.runtime.result import RunResult
from sim.runtime.tracebacks import describe_error


class CounterexampleSet:
    """The counterexamples of a hunt with `options` on `runner`. `redactor` removes credentials from them."""

    def __init__(self, runner: TrialRunner, options: HuntOptions, redactor: Redactor) -> None:
        self._runner = runner
        self._options = options
        self._redactor = redactor
        self._groups: dict[Failure, list[Counterexample]] = {}

    def __iter__(self) -> Iterator[Counterexample]:
        return (each for group in self._groups.values() for each in group)

    def __len__(self) -> int:
        return sum(map(len, self._groups.values()))

    def has_check(self, name: str) -> bool:
        """Return True if the check `name` has a counterexample."""
        return Failure("check", name) in self._groups

    def add_run(self, trial: Trial, result: RunResult, failures: list[Failure], run_number: int) -> None:
        """Shrink those of `failures` that are new. `result`, of `trial`, has them, and is run `run_number`."""
        new = [each for each in failures if self._is_new(each, result)]
        smallest = dict.fromkeys(new, ShrinkStep(trial, result, minimal=not trial.faults))
        try:
            for failure in new:
                for step in shrink_trial(self._runner, trial, result, failure, self._options.seed):
                    smallest[failure] = step
                # The command that repeats a failure needs the hunt's checks only if they show it.
                # Either way it runs in this process, since a cluster's worker returns the paths of its own machine.
                for run_trial in (self._runner.run_without_hunt_checks, self._runner.run_trial):
                    repeated = run_trial(smallest[failure].trial)
                    if failure in self._runner.list_failures(repeated):
                        smallest[failure] = smallest[failure]._replace(result=repeated)
                        break
        finally:  # after an interruption, each failure is kept as far as it was shrunk
            for failure, step in smallest.items():
                if self._is_new(failure, step.result):
                    kept = [
                        old
                        for old in self._groups.get(failure, [])
                        if not self._is_subsumed(old.result, step.result)
                    ]
                    self._groups[failure] = [*kept, self._build(failure, step, run_number, len(trial.faults))]

    def _build(
        self, failure: Failure, step: ShrinkStep, run_number: int, original_size: int
    ) -> Counterexample:
        trial, result, minimal = step
        error = result.error if failure.type == "error" or failure.name == "terminates" else None
        tables = trial.to_tables()
        for table in tables.values():
            if "target" in table:  # a wildcard in place of a credential still matches
                table["target"] = self._redactor.redact(table["target"]).replace(REDACTED, "*")
        output = "".join(service.stdout for service in result.services.values()) + result.stderr
        return Counterexample(
            result.variant,
            failure.name if failure.type == "check" else None,
            failure.name if failure.type == "error" else None,
            self._redactor.redact(describe_error(error) if error else result.checks[failure.name].detail),
            trial.seed,
            tables,
            self._runner.get_overrides(result),
            minimal,
            run_number,
            original_size,
            result,
            self._runner.source.draws,
            self._redactor.redact(output),
            any(event.is_scripted for event in result.of(CallStarted)),
            tuple(list_assumed_endpoints(result)),
        )

    def _is_new(self, failure: Failure, result: RunResult) -> bool:
        return not any(self._is_subsumed(result, old.result) for old in self._groups.get(failure, []))

    def _is_subsumed(self, result: RunResult, other: RunResult) -> bool:
        """Return True if `result` is not worth reporting beside `other`, which has the same failure."""
        if self._options.keep_going:
            return _count_kinds(other) <= _count_kinds(result)
        return len(other.scenario.faults) <= len(result.scenario.faults)


def _count_kinds(result: RunResult) -> Counter[str]:
    return Counter(fault.kind for fault in result.scenario.faults.values())
