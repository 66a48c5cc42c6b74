"""Computes a sweep's summary from its rows, one point of the matrix at a time."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, groupby, repeat
from math import nan
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import asdict

from sim.experiments.sweep.manifest import Cell, Manifest
from sim.experiments.sweep.rows import PASSED, Row
from sim.experiments.sweep.stats import Measure, Values, compute_sign_test, describe_measures
from sim.experiments.sweep.summary import CellSummary, Comparison, Estimate, Score, Summary
from sim.journal.events import Outcome
from sim.recording.call import get_draw

_LABELS = {PASSED: "all checks hold", "run.cost": "estimated model cost, dollars"}


class _Headline(NamedTuple):
    measure: str
    better: Literal["higher", "lower"] | None


def list_measures(rows: Iterable[Row]) -> list[str]:
    """Return the names of the measures in `rows`: metrics, then checks, then the `run.` measures."""
    names: dict[str, float] = {}
    for row in rows:
        names |= row.get_measures()
    if not any(name.startswith("checks.") for name in names):
        names.pop(PASSED, None)
    return sorted(names, key=lambda name: (name.startswith("run."), name.startswith("checks.")))


def summarise_rows(
    manifest: Manifest, measures: Sequence[str], rows: Iterable[Row], scores: tuple[Score, ...]
) -> Summary:
    """Return the summary of `measures` over the `rows` of `manifest`, with the predictions' `scores`."""
    scenario, variant_count = manifest.get_scenario(0), len(manifest.variants)
    if scenario.headline:
        headline = _Headline(scenario.headline.measure, scenario.headline.better)
    else:
        headline = (
            _Headline(PASSED, "higher")
            if PASSED in measures or not measures
            else _Headline(measures[0], None)
        )
    draws = manifest.list_draws()
    cells: list[CellSummary] = []
    comparisons: list[Comparison] = []
    model_calls = 0

    def describe_values(values: Values) -> Iterator[tuple[str, Measure]]:
        described = zip(measures, describe_measures(values, draws), strict=True)
        return ((name, measure) for name, measure in described if measure.runs.size)

    for point, point_rows in groupby(rows, lambda row: row.cell // variant_count):
        point_cells = manifest.cells[point * variant_count : (point + 1) * variant_count]
        accumulators = [_CellAccumulator(cell, measures, headline, manifest.draws) for cell in point_cells]
        for row in point_rows:
            accumulators[row.cell % variant_count].add_row(row)
            model_calls += row.model_calls
        # The runs that a cassette happens to cover are a biased sample.
        covered = {
            each: np.frombuffer(each.values).reshape(manifest.seed_count, len(measures))
            for each in accumulators
            if not each.statuses["not_covered"]
        }
        for accumulator, values in covered.items():
            accumulator.statistics = dict(describe_values(values))
        cells += [accumulator.summarise() for accumulator in accumulators]
        for first, second in combinations(covered, 2):
            differences = describe_values(covered[second] - covered[first])
            comparisons += [_compare_cells(first, second, name, measure) for name, measure in differences]
    return Summary(
        scenario=scenario.name,
        description=scenario.description.strip(),
        model=manifest.model,
        seeds=manifest.seeds,
        draws=manifest.draws,
        variants=manifest.variants,
        runs=manifest.run_count,
        model_calls=model_calls,
        measures={name: scenario.labels.get(name) or _format_label(name) for name in measures},
        headline=headline.measure,
        better=headline.better,
        cells=tuple(cells),
        comparisons=tuple(comparisons),
        predictions=scores,
        predictions_sha256=manifest.predictions.sha256 if manifest.predictions else None,
    )


def _format_label(measure: str) -> str:
    if measure.startswith("checks."):
        return f"check {measure.removeprefix('checks.')} holds"
    return _LABELS.get(measure) or measure.removeprefix("run.").replace("_", " ")


class _CellAccumulator:
    def __init__(self, cell: Cell, measures: Sequence[str], headline: _Headline, draws: int | None) -> None:
        self.cell = cell
        self.values = array("d")  # row-major: 8 bytes for each run and measure
        self.statuses: Counter[str] = Counter()
        self.statistics: dict[str, Measure] = {}
        self.out_of: dict[str, float] = {}
        self._measures = measures
        self._headline = headline.measure
        self._sign = {"higher": 1, "lower": -1, None: 0}[headline.better]
        self._draw_count = draws
        self._finished_draws: set[int] = set()
        self._outcomes: dict[str, Counter[Outcome]] = defaultdict(Counter)
        self._first_error: Row | None = None
        self._worst_rank: tuple[float, int, int] | None = None

    def add_row(self, row: Row) -> None:
        self.statuses[row.status] += 1
        measures = row.get_measures()
        self.values.extend(map(measures.get, self._measures, repeat(nan)))
        if row.status == "error":
            self._first_error = self._first_error or row
        if row.status != "done":
            return
        if self._draw_count:
            self._finished_draws.add(get_draw(row.seed, self._draw_count))
        for name, limit in row.out_of.items():
            self.out_of[name] = max(limit, self.out_of.get(name, limit))
        for fault in row.faults:
            self._outcomes[fault.name][fault.outcome] += 1
        rank = (
            measures.get(self._headline, 0) * self._sign,
            -sum(not check.ok for check in row.checks),
            row.seed,
        )
        self._worst_rank = min(self._worst_rank or rank, rank)

    def get_upper_limit(self, name: str) -> float | None:
        return self.statistics[name].get_upper_limit(self.out_of.get(name))

    def summarise(self) -> CellSummary:
        is_covered, error = not self.statuses["not_covered"], self._first_error
        return CellSummary(
            **asdict(self.cell),
            n=self.statuses["done"],
            draws=len(self._finished_draws) or self.statuses["done"],
            errors=self.statuses["error"],
            not_covered=self.statuses["not_covered"],
            first_error=error.error if error else None,
            first_error_seed=error.seed if error else None,
            worst_seed=self._worst_rank[-1] if self._worst_rank and is_covered else None,
            estimates={
                name: _estimate_mean(each, self.out_of.get(name)) for name, each in self.statistics.items()
            },
            outcomes={name: dict(counts) for name, counts in self._outcomes.items() if is_covered},
        )


def _estimate_mean(measure: Measure, out_of: float | None) -> Estimate:
    runs, draws = measure
    return Estimate(
        mean=draws.mean,
        interval=measure.compute_interval(out_of),
        n=runs.size,
        draws=draws.size,
        least=runs.minimum,
        greatest=runs.maximum,
        total=runs.total,
        out_of=out_of,
    )


def _compare_cells(
    first: _CellAccumulator, second: _CellAccumulator, name: str, differences: Measure
) -> Comparison:
    runs, draws = differences
    return Comparison(
        point=first.cell.point,
        first=first.cell.variant,
        second=second.cell.variant,
        measure=name,
        difference=draws.mean,
        interval=differences.compute_difference_interval(
            first.get_upper_limit(name), second.get_upper_limit(name)
        ),
        n=runs.size,
        draws=draws.size,
        higher=draws.positive_count,
        lower=draws.negative_count,
        p=compute_sign_test(draws),
    )
