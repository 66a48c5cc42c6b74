"""`summary.json`: the statistics of a finished sweep."""

from typing import Literal

import msgspec

from sim.experiments.sweep.cell_lookup import find_cell
from sim.experiments.sweep.manifest import Cell
from sim.experiments.sweep.seeds import SeedRanges
from sim.journal.events import Outcome


class Estimate(msgspec.Struct, frozen=True, kw_only=True):
    """One measure in one cell. A rate is the mean of 0s and 1s."""

    mean: float  # of the draws' means
    interval: tuple[float, float] | None  # 95%; None if the variance cannot be estimated
    n: int  # the runs that reported it
    draws: int  # how many of them are independent
    least: float
    greatest: float
    total: float
    out_of: float | None = None


class CellSummary(Cell, frozen=True, kw_only=True):
    n: int  # runs that finished
    draws: int  # independent draws among them
    errors: int
    not_covered: int
    first_error: str | None
    first_error_seed: int | None
    worst_seed: int | None  # by the headline measure, and then by failed checks
    estimates: dict[str, Estimate]  # empty if any run is not covered: the others are a biased sample
    outcomes: dict[str, dict[Outcome, int]]  # by fault, one count for each target in each run


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """`second` minus `first` at one point, on the seeds that both finished."""

    point: int
    first: str
    second: str
    measure: str
    difference: float
    interval: tuple[float, float] | None
    n: int
    draws: int
    higher: int  # draws in which `second` was higher
    lower: int
    p: float  # the exact two-sided sign test, not corrected for the number of comparisons


class Score(msgspec.Struct, frozen=True, kw_only=True):
    claim: str
    score: Literal["hit", "mixed", "miss", "unscored"]
    expected: str
    observed: str  # or why it could not be scored


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    scenario: str
    description: str
    model: str  # the source that answered: show it with `sim.report.text.format_source_label`
    seeds: SeedRanges
    draws: int | None
    variants: tuple[str, ...]
    runs: int
    model_calls: int
    measures: dict[str, str]  # each with its label: metrics, `checks.NAME`, and `run.passed`, `run.cost`, ...
    headline: str  # the measure that the grid shows
    better: Literal["higher", "lower"] | None  # None if the scenario does not specify it
    cells: tuple[CellSummary, ...]  # by point, then by variant
    comparisons: tuple[Comparison, ...]
    predictions: tuple[Score, ...]
    predictions_sha256: str | None

    @property
    def points(self) -> list[tuple[CellSummary, ...]]:
        """The rows of the grid, each with one cell for each variant."""
        width = len(self.variants)
        return [self.cells[start : start + width] for start in range(0, len(self.cells), width)]

    @property
    def ok(self) -> bool:
        """Whether every run finished. Failed checks are data."""
        return not any(cell.errors or cell.not_covered for cell in self.cells)

    def cell(
        self, variant: str, faults: list[str] | None = None, axes: dict[str, object] | None = None
    ) -> CellSummary:
        """Return the cell of `variant` with exactly `faults` enabled (by default the most) and the values `axes`.

        Raises `BadInput` unless exactly one cell matches.
        """
        return self.cells[find_cell(self.cells, variant, faults, axes or {})]
