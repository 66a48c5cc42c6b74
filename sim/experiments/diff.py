"""Finds the first difference between two runs, and the differences in their inputs and results."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict

from sim.codec import encode, to_plain
from sim.experiments.call_diff import CallComparer, TextChange
from sim.journal import find_first_difference
from sim.journal.events import CallFinished, Verdict
from sim.recording.call import Call
from sim.recording.redaction import redact_secrets
from sim.runtime.result import RunResult

_NON_INPUT_KEYS = (
    "name",
    "description",
    "variant",
    "summary",
    "labels",
    "headline",
    "expect_fail",
    "investigator",
)
# Runs are paired by the first of these that matches.
_PAIRING_KEYS: tuple[Callable[[RunResult], object], ...] = (
    lambda run: (run.scenario.name, run.variant, run.seed, run.digest),
    lambda run: (run.scenario.name, run.variant, run.seed),
    lambda run: (run.variant, run.seed),
    lambda run: run.variant,
    lambda run: run.seed,
    lambda run: None,
)


class Change(NamedTuple):
    """A value that differs. It is None on the side that lacks it."""

    name: str
    a: Any
    b: Any


class Difference(NamedTuple):
    a: RunResult
    b: RunResult
    divergence_index: int | None  # of the first event that differs, or None if the runs are equal
    fields: list[Change]  # of that event, if it is of one kind in both
    inputs: list[Change]
    outcomes: list[Change]
    costs: list[Change]
    texts: Sequence[TextChange] = ()  # of the call in that event, in place of its hashes


class Comparison(NamedTuple):
    pairs: list[Difference]
    only_in_a: list[RunResult]
    only_in_b: list[RunResult]

    @property
    def differs(self) -> bool:
        """Whether any run is unpaired or differs from its partner."""
        return bool(self.only_in_a or self.only_in_b) or any(
            p.divergence_index is not None for p in self.pairs
        )


def compare_runs(a: Sequence[RunResult], b: Sequence[RunResult]) -> Comparison:
    """Return the differences between each run of `a` and the most similar unpaired run of `b`."""
    partners: dict[int, int] = {}
    unpaired = dict(enumerate(b))
    for get_key in _PAIRING_KEYS:
        indexes_by_key: dict[object, deque[int]] = defaultdict(deque)
        for index, run in unpaired.items():
            indexes_by_key[get_key(run)].append(index)
        for index, run in enumerate(a):
            if index not in partners and (candidates := indexes_by_key[get_key(run)]):
                partners[index] = candidates.popleft()
                del unpaired[partners[index]]
    return Comparison(
        [_compare_pair(a[index], b[partners[index]]) for index in sorted(partners)],
        [run for index, run in enumerate(a) if index not in partners],
        list(unpaired.values()),
    )


def add_texts(pair: Difference, find_call: Callable[[RunResult, str], Call | None]) -> Difference:
    """Return `pair` with the changed texts of the call at which its runs diverge. `find_call(run, key)` reads it."""
    calls = []
    for run in (pair.a, pair.b):
        if pair.divergence_index is None or pair.divergence_index == len(run.events):
            return pair
        event = run.events[pair.divergence_index]
        if isinstance(event, CallFinished) and event.cause is not None:
            event = run.events[event.cause]
        calls.append(find_call(run, getattr(event, "key", "")))
    old, new = calls
    return pair._replace(texts=CallComparer().list_changes(new.agent, old, new)) if old and new else pair


def _compare_pair(a: RunResult, b: RunResult) -> Difference:
    index = find_first_difference(a.events, b.events)
    if index is None and str(a.error) != str(b.error):
        index = len(a.events)  # the journals are equal, but the errors differ
    fields = []
    if index is not None and index < min(len(a.events), len(b.events)):
        left, right = a.events[index], b.events[index]
        fields = list(_iter_changes(asdict(left), asdict(right))) if type(left) is type(right) else []
    inputs, outcomes, costs = (
        list(_iter_changes(get_values(a), get_values(b)))
        for get_values in (_get_inputs, _get_outcomes, _get_costs)
    )
    return Difference(a, b, index, fields, inputs, outcomes, costs)


def _iter_changes(a: Mapping[str, Any], b: Mapping[str, Any], prefix: str = "") -> Iterator[Change]:
    for key in {**a, **b}:
        left, right = a.get(key), b.get(key)
        if isinstance(left, dict) and isinstance(right, dict):
            yield from _iter_changes(left, right, f"{prefix}{key}.")
        elif encode(left) != encode(right):
            yield Change(prefix + key, left, right)


def _get_inputs(run: RunResult) -> dict[str, Any]:
    settings = {key: value for key, value in to_plain(run.scenario).items() if key not in _NON_INPUT_KEYS}
    topology_settings = redact_secrets(settings.pop("settings"))  # format 1 stored credentials
    return {"seed": run.seed, "model": run.model, **topology_settings, **settings}


def _get_outcomes(run: RunResult) -> dict[str, Any]:
    return {
        "error": str(run.error) if run.error else None,
        **{f"metric {name}": value for name, value in run.metrics.items()},
        **{f"check {name}": "holds" if check.ok else "fails" for name, check in run.checks.items()},
        **{subject: verdict.outcome for verdict in run.of(Verdict) for subject in verdict.subjects},
        **{f"fault {fault.name} on {fault.target or 'nothing'}": fault.outcome for fault in run.faults},
    }


def _get_costs(run: RunResult) -> dict[str, Any]:
    return {
        "model_calls": run.model_calls,
        "tokens": run.tokens,
        "cost": run.cost,
        "virtual_seconds": run.virtual_seconds,
    }
