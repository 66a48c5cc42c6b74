"""The outcome of each single fault that a hunt planned or tried, by the event or service that it matches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from sim.experiments.hunt.failures import Failure
from sim.experiments.hunt.single_faults import SingleFault
from sim.experiments.hunt.trial import Trial
from sim.faults.kinds import AnyFault
from sim.journal.events import CallStarted, Delivered, FaultInjected, Published, RequestSent
from sim.runtime.result import RunResult

type CaseOutcome = Literal["failed", "not_judged", "passed", "loud", "not_injected", "not_tried"]


class Case(NamedTuple):
    fault: AnyFault
    site: int | str  # the index of an event in the baseline, or the name of an agent or service
    outcome: CaseOutcome
    failures: Sequence[str] = ()  # the names of the checks or exceptions


class CoverageGrid:
    """The cases that add one fault to `trial`, whose result is `baseline`. `planned` is read only when listed."""

    def __init__(self, trial: Trial, baseline: RunResult, planned: Iterable[SingleFault]) -> None:
        self.baseline = baseline
        self._trial = trial
        self._planned = planned
        self._tried: dict[AnyFault, Case] = {}

    def add_run(
        self, trial: Trial, result: RunResult, failures: Sequence[Failure], is_judged: bool, is_loud: bool
    ) -> None:
        """Record `result`, if its `trial` adds one fault to the baseline's.

        It has the hunted `failures`. Without any, `is_judged` and `is_loud` decide its outcome.
        """
        is_comparable = (trial.seed, trial.schedule) == (self._trial.seed, self._trial.schedule)
        if len(trial.faults) != 1 or trial.candidates or not is_comparable:
            return
        [fault], injections = trial.faults.values(), result.of(FaultInjected)
        outcome: CaseOutcome = "loud" if is_loud else "passed" if injections else "not_injected"
        if failures or not is_judged:
            outcome = "failed" if failures else "not_judged"
        site = self._find_site(result, injections[0]) if injections else None
        names = [failure.name for failure in failures]
        self._tried[fault] = Case(fault, (fault.agent or "") if site is None else site, outcome, names)

    def _find_site(self, result: RunResult, injection: FaultInjected) -> int | None:
        """A run equals the baseline until its first fault, so the fault's cause is an event of both."""
        index, events = injection.cause, self.baseline.events
        if index is None or index >= len(events) or events[index] != result.events[index]:
            return None
        return index if isinstance(events[index], CallStarted | RequestSent | Published | Delivered) else None

    def iter_cases(self) -> Iterator[Case]:
        """Yield each planned case, and then the others that were tried. It can be called once."""
        planned = {fault: index for fault, index, _ in self._planned}
        for fault, index in planned.items():
            site = index if index < len(self.baseline.events) else fault.agent or ""
            yield self._tried.get(fault, Case(fault, site, "not_tried"))._replace(site=site)
        yield from (
            case
            for fault, case in self._tried.items()
            if fault not in planned and case.outcome != "not_injected"
        )
