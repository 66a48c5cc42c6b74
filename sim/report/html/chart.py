"""The data of the cost chart, which `templates/chart.html` draws."""

from math import ceil, floor, log10
from typing import NamedTuple

from sim.experiments.sweep import CellSummary, Estimate, Summary
from sim.report.costs import TOOL_COST_METRIC, compute_total_cost

_MAX_TICK_COUNT = 6


class Axis(NamedTuple):
    ticks: list[tuple[float, str]]  # each has a position and a label
    points: list[list[float]]  # the positions of each mean, lower bound and upper bound


class Chart(NamedTuple):
    """Positions are fractions of an axis's length."""

    cost_label: str
    cells: list[CellSummary]
    x: Axis
    y: Axis


def build_chart(summary: Summary) -> Chart:
    """Return the headline measure of each cell of `summary` against its cost: dollars, tokens or time."""
    measure = next(
        (
            name
            for name in ("run.cost", "run.tokens")
            if any(cell.estimates[name].greatest for cell in summary.cells if name in cell.estimates)
        ),
        "run.virtual_seconds",
    )
    cells = [cell for cell in summary.cells if {measure, summary.headline} <= cell.estimates.keys()]
    label, costs = summary.measures.get(measure, measure), [_get_range(c.estimates[measure]) for c in cells]
    if measure == "run.cost" and TOOL_COST_METRIC in summary.measures:
        # Means add up and confidence intervals do not, so a total has no interval.
        label = "model and tool dollars (no interval)"
        means = [{name: estimate.mean for name, estimate in cell.estimates.items()} for cell in cells]
        costs = [(compute_total_cost(mean[measure], mean) or 0,) * 3 for mean in means]
    outcomes = [_get_range(cell.estimates[summary.headline]) for cell in cells]
    return Chart(label, cells, _build_axis(costs, 0), _build_axis(outcomes))


def _get_range(estimate: Estimate) -> tuple[float, float, float]:
    return estimate.mean, *(estimate.interval or (estimate.mean, estimate.mean))


def _build_axis(ranges: list[tuple[float, float, float]], *included: float) -> Axis:
    """Return an axis that covers `ranges` and `included`, with ticks at 1, 2 or 5 times a power of 10."""
    values = [*included, *(value for bounds in ranges for value in bounds)] or [0]
    low, high = min(values), max(values)
    min_step = (high - low or abs(high) or 1) / _MAX_TICK_COUNT
    power = 10.0 ** floor(log10(min_step))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= min_step)
    first_multiple = floor(low / step)
    count = max(ceil(high / step) - first_multiple, 1)
    return Axis(
        [(index / count, f"{(first_multiple + index) * step:,.10g}") for index in range(count + 1)],
        [[(value / step - first_multiple) / count for value in bounds] for bounds in ranges],
    )
