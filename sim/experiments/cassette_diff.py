"""Compares two cassettes by what their runs asked and were told."""

from pathlib import Path
from typing import NamedTuple

from sim.experiments.call_diff import CallComparer, CallComparison, TextChange
from sim.experiments.diff import Difference, compare_runs
from sim.llm.pricing import compute_cost
from sim.llm.providers.registry import find_provider
from sim.recording.call import Call
from sim.recording.cassette import Cassette
from sim.recording.request_diff import diff_text
from sim.runtime.result import RunResult
from sim.runtime.stored_runs import iter_stored_runs


class Totals(NamedTuple):
    """The model calls of a run, or the calls that no run has."""

    model_calls: int = 0
    tokens: int = 0
    cost: float | None = 0.0


class RunChanges(NamedTuple):
    """A run that is in A, in B or in both. With neither `a` nor `b`, the calls that belong to no run."""

    a: RunResult | None
    b: RunResult | None
    difference: Difference | None  # if it is in both
    calls: CallComparison
    totals: tuple[Totals, Totals]

    @property
    def differs(self) -> bool:
        calls, difference = self.calls, self.difference
        if difference:
            has_run_changed = bool(difference.inputs) or difference.divergence_index is not None
        else:
            has_run_changed = bool(self.a or self.b)
        counts = calls.changed_count, calls.added_count, calls.removed_count, calls.metadata_count
        return has_run_changed or any(counts)


class CassetteComparison(NamedTuple):
    models: tuple[str | None, str | None]  # None for an absent cassette
    runs: list[RunChanges]

    @property
    def differs(self) -> bool:
        return self.models[0] != self.models[1] or any(run.differs for run in self.runs)


class _Side:
    def __init__(self, path: Path | None) -> None:
        self.cassette = Cassette.open(path) if path else None
        stored_runs = list(iter_stored_runs(self.cassette)) if self.cassette else []
        self.runs = [run.result for run in stored_runs]
        self._stored_runs = {id(run.result): run for run in stored_runs}
        self.used_keys: set[str] = set()

    def list_calls(self, run: RunResult | None) -> list[Call]:
        calls = self._stored_runs[id(run)].list_calls() if run else []
        self.used_keys.update(call.key for call in calls)
        return calls

    def list_other_calls(self) -> list[Call]:
        calls = {call.key: call for call in self.cassette.iter_calls()} if self.cassette else {}
        # The probe of a connection, or of an executable, is no call of the program.
        return [
            call
            for key, call in calls.items()
            if key not in self.used_keys and call.agent and call.endpoint != "connect"
        ]


def compare_cassettes(path_a: Path | None, path_b: Path | None) -> CassetteComparison:
    """Return the changes from the cassette at `path_a` to that at `path_b`. None is a cassette without calls.

    Raise `BadInput` if one is not a valid cassette.
    """
    a, b, comparer = _Side(path_a), _Side(path_b), CallComparer()
    comparison = compare_runs(a.runs, b.runs)
    pairs: list[tuple[RunResult | None, RunResult | None, Difference | None]] = [
        *((pair.a, pair.b, pair) for pair in comparison.pairs),
        *((None, run, None) for run in comparison.only_in_b),
        *((run, None, None) for run in comparison.only_in_a),
    ]
    runs = []
    for run_a, run_b, difference in pairs:
        calls = comparer.compare_calls(a.list_calls(run_a), b.list_calls(run_b))
        calls.changes += _compare_output(run_a, run_b)
        runs.append(RunChanges(run_a, run_b, difference, calls, (_get_totals(run_a), _get_totals(run_b))))
    # A superseded call that was not pruned is shown above, as the call that another replaces.
    others_a, others_b = (
        [call for call in side.list_other_calls() if call.key not in other.used_keys]
        for side, other in ((a, b), (b, a))
    )
    if others_a or others_b:
        calls = comparer.compare_calls(others_a, others_b)
        runs.append(RunChanges(None, None, None, calls, (_sum_calls(others_a), _sum_calls(others_b))))
    model_a, model_b = (side.cassette.label if side.cassette else None for side in (a, b))
    return CassetteComparison((model_a, model_b), runs)


def _compare_output(a: RunResult | None, b: RunResult | None) -> list[TextChange]:
    old, new = ({name: each.stdout for name, each in run.services.items()} if run else {} for run in (a, b))
    return [
        TextChange(name, "output", old.get(name), new.get(name), diff_text(old.get(name), new.get(name)))
        for name in old | new
        if old.get(name, "") != new.get(name, "")
    ]


def _get_totals(run: RunResult | None) -> Totals:
    return Totals(run.model_calls, run.tokens, run.cost) if run else Totals()


def _sum_calls(calls: list[Call]) -> Totals:
    usage_by_call = [
        (str(call.request.get("model")), call.usage or (provider.get_usage(call.reply),))
        for call in calls
        if (provider := find_provider(call.endpoint)) and call.status == 200
    ]
    costs = [compute_cost(model, usage, {}) for model, usage in usage_by_call]
    tokens = sum(item.tokens for _, usage in usage_by_call for item in usage)
    return Totals(len(costs), tokens, None if None in costs else sum(filter(None, costs)))
