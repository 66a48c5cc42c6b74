"""Repeats a run with some of its faults disabled, to find which faults an outcome needs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

from msgspec.structs import replace

from sim.analysis.incidents import BadOutcome, IncidentIndex
from sim.faults.kinds import AnyFault
from sim.journal.events import Checked
from sim.recording.miss import CassetteMiss
from sim.runtime.result import RunResult

RUN_SUBJECT = "the run"
_MAX_RERUN_COUNT = 200
_MAX_SUSPECT_COUNT = 5  # among which every subset may be tried
_MAX_EVENT_COUNT = 500_000  # in all the reruns of one run, unless the user names a number of reruns
Rerun = Callable[[dict[str, AnyFault]], RunResult]  # the same run, under these faults
Outcome = tuple[str, str, str]  # the subject, and its bad outcome's `type` and `name`


class RerunUnavailable(Exception):
    """A rerun could not be made. The message gives the reason."""


class RerunEvidence(NamedTuple):
    necessary: list[str] | None = None  # without any one of these, the plan does not cause the outcome
    minimal: list[str] | None = None  # these cause it, and no subset of them does
    unanswered: str | None = None  # why either is unknown


def get_error_name(result: RunResult) -> str | None:
    """Return the class name of the error that stopped `result`, or None."""
    return type(result.error).__name__ if result.error else None


def index_incidents(result: RunResult) -> IncidentIndex:
    """Return the incidents of `result`. A failed built-in check, which is not journalled, follows its last event."""
    # A run that does not terminate has an error, which is reported instead.
    reported = {event.name for event in result.of(Checked)} | {"terminates"}
    end_ns = result.events[-1].time_ns if result.events else 0
    failures = [
        Checked(check.name, False, check.detail, time_ns=end_ns)
        for check in result.checks.values()
        if not check.ok and check.name not in reported
    ]
    return IncidentIndex([*result.events, *failures] if failures else result.events)


def get_bad_outcomes(incident_index: IncidentIndex, error: str | None) -> dict[str, list[BadOutcome]]:
    """Return the bad outcomes in `incident_index` by subject, after the run's own if `error` stopped it."""
    return ({RUN_SUBJECT: [BadOutcome("error", error, None)]} if error else {}) | incident_index.resolutions


class Counterfactuals:
    """Makes up to `limit` cached calls of `rerun`, which all the findings of `result` share."""

    def __init__(self, result: RunResult, rerun: Rerun, limit: int | None) -> None:
        self._plan = [name for name, fault in result.scenario.faults.items() if fault.enabled]
        self.rerun_count = 0
        self._result = result
        self._rerun = rerun
        # Any run gets at least these: the whole plan, no fault, each fault alone, and the plan without each.
        default_limit = max(_MAX_EVENT_COUNT // (len(result.events) + 1), 2 * len(self._plan) + 2)
        self._limit = min(_MAX_RERUN_COUNT, default_limit) if limit is None else limit
        self._cache: dict[frozenset[str], frozenset[Outcome] | str] = {}

    def collect_evidence(self, outcome: Outcome, suspects: Sequence[str]) -> RerunEvidence:
        """Return the necessary faults and a minimal set for `outcome`, preferring the earliest `suspects`."""
        necessary = minimal = unanswered = None
        try:
            self._get_outcomes(frozenset(self._plan))
            necessary = [
                name for name in self._plan if not self._has_outcome(outcome, set(self._plan) - {name})
            ]
            kept = self._find_minimal_set(outcome, suspects, necessary)
            minimal = [name for name in self._plan if name in kept]
        except RerunUnavailable as error:
            unanswered = str(error)
        return RerunEvidence(necessary, minimal, unanswered)

    def _find_minimal_set(
        self, outcome: Outcome, suspects: Sequence[str], necessary: Sequence[str]
    ) -> set[str]:
        kept = {*suspects, *necessary}
        if not self._has_outcome(outcome, kept):
            kept = set(self._plan)
        for name in reversed(dict.fromkeys((*suspects, *self._plan))):
            if name in kept and self._has_outcome(outcome, kept - {name}):
                kept.remove(name)
        # One fault can undo another, so that two can only be removed together.
        ordered = [name for name in dict.fromkeys((*suspects, *self._plan)) if name in kept]
        kept = next(subset for subset in _iter_subsets(ordered) if self._has_outcome(outcome, subset))
        if kept and suspects and suspects[0] not in kept:
            with suppress(RerunUnavailable):
                return (
                    self._find_set_with_first(outcome, list(dict.fromkeys(suspects))[:_MAX_SUSPECT_COUNT])
                    or kept
                )
        return kept

    def _find_set_with_first(self, outcome: Outcome, suspects: Sequence[str]) -> set[str] | None:
        """Return a minimal subset of `suspects` that contains the first, or None."""
        sufficient_sets: list[set[str]] = []
        for faults in _iter_subsets(suspects):
            if not any(subset <= faults for subset in sufficient_sets) and self._has_outcome(outcome, faults):
                if suspects[0] in faults:
                    return faults
                sufficient_sets.append(faults)
        return None

    def _has_outcome(self, outcome: Outcome, faults: set[str]) -> bool:
        return outcome in self._get_outcomes(frozenset(faults))

    def _get_outcomes(self, faults: frozenset[str]) -> frozenset[Outcome]:
        if faults not in self._cache:
            if self.rerun_count >= self._limit:
                raise RerunUnavailable(f"the limit of {self._limit} reruns was reached (see --reruns)")
            self.rerun_count += 1
            self._cache[faults] = self._run_with_faults(faults)
        cached = self._cache[faults]
        if isinstance(cached, str):
            raise RerunUnavailable(cached)
        return cached

    def _run_with_faults(self, faults: frozenset[str]) -> frozenset[Outcome] | str:
        disabled = [name for name in self._plan if name not in faults]
        # Disabled and not removed, so that the others keep their slots.
        plan = self._result.scenario.faults
        plan = plan | {name: replace(plan[name], enabled=False) for name in disabled}
        result = self._rerun(plan)
        if not disabled and result.digest != self._result.digest:
            return "this run does not repeat here (see `sim replay`)"
        if isinstance(result.error, CassetteMiss):
            return f"the cassette cannot answer the rerun without {', '.join(disabled)}"
        outcomes = get_bad_outcomes(index_incidents(result), get_error_name(result))
        return frozenset(
            (subject, outcome.type, outcome.name) for subject in outcomes for outcome in outcomes[subject]
        )


def _iter_subsets(names: Sequence[str]) -> Iterator[set[str]]:
    """Yield the subsets of `names`, the smallest first."""
    return (set(chosen) for size in range(len(names) + 1) for chosen in combinations(names, size))
