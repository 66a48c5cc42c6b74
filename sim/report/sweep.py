"""Prints a sweep's grid, the comparison of its variants, and the scores of its predictions."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from sim.experiments.sweep import CellSummary, Comparison, Estimate, Summary
from sim.experiments.sweep.seeds import count_seeds, format_seeds
from sim.report.terminal import make_console, make_paragraph, make_table, make_text
from sim.report.text import format_number, format_source_label
from sim.text import format_dollars
lazy from sim.experiments.sweep.dry_run import Forecast

_MAX_ROW_COUNT = 128
_MAX_COLUMN_COUNT = 4
_SCORE_STYLES = {"hit": "green", "mixed": "yellow", "miss": "bold red", "unscored": "dim"}


def print_sweep(summary: Summary, measure: str, next_command: str) -> None:
    """Print `summary` with `measure` in the grid, and suggest the command `next_command`."""
    console, seeds = make_console(), count_seeds(summary.seeds)
    console.print(
        make_text(f"{summary.scenario}, seeds {format_seeds(summary.seeds)}: {summary.runs:,} runs", "bold")
    )
    console.print(make_text(f"Model: {format_source_label(summary.model)}"))
    draws = max(cell.draws for cell in summary.cells)
    console.print(make_text(f"Runs in each cell: {seeds:,}. Independent draws among them: {draws:,}."))

    label, points = summary.measures.get(measure, measure), summary.points
    limits = {cell.estimates[measure].out_of for cell in summary.cells if measure in cell.estimates}
    out_of = f" of {format_number(limit)}" if len(limits) == 1 and (limit := limits.pop()) else ""
    grid = [
        [format_point_label(point), *(_format_cell(cell, measure, draws) for cell in point)]
        for point in points[:_MAX_ROW_COUNT]
    ]
    _print_table(console, f"{label}{out_of}: mean [95% interval]", summary.variants, grid)
    if len(points) > _MAX_ROW_COUNT:
        console.print(make_text(f"and {len(points) - _MAX_ROW_COUNT:,} more rows, in summary.json", "dim"))

    # The point with the most faults is the plan as it was written.
    full_plan_point = max(reversed(points), key=lambda point: len(point[0].faults))
    if any(cell.estimates for cell in full_plan_point):
        rows = [*_iter_measure_rows(summary, full_plan_point), *_iter_outcome_rows(full_plan_point)]
        _print_table(console, f"With {format_point_label(full_plan_point)}", summary.variants, rows)
    pairs = [
        each
        for each in summary.comparisons
        if (each.point, each.measure) == (full_plan_point[0].point, measure)
    ]
    if pairs:
        headings = ["difference", "draws higher, lower, equal", "sign test"]
        _print_table(
            console, f"{label} there, on the same seeds", headings, list(map(format_comparison_row, pairs))
        )
    if summary.predictions:
        _print_predictions(console, summary)
    console.print(make_text("\nNext: ", "bold") + make_text(next_command), soft_wrap=True)


def _print_table(
    console: Console, title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]
) -> None:
    console.print(make_text(f"\n{title}", "bold"))
    for start in range(0, len(columns), _MAX_COLUMN_COUNT):
        end = start + _MAX_COLUMN_COUNT
        console.print(
            make_table(["", *columns[start:end]], ([row[0], *row[start + 1 : end + 1]] for row in rows))
        )


def format_point_label(point: Sequence[CellSummary]) -> str:
    """Return the label of the cells in `point`, with the faults of every variant's plan."""
    return replace(
        point[0], faults=tuple(dict.fromkeys(name for cell in point for name in cell.faults))
    ).label


def _format_cell(cell: CellSummary, measure: str, expected_draws: int) -> Text:
    if cell.not_covered:
        return make_text(
            f"not covered ({cell.not_covered:,} of {cell.n + cell.errors + cell.not_covered:,})", "dim"
        )
    estimate = cell.estimates.get(measure)
    lines = [_format_estimate(estimate)] if estimate else []
    if estimate and estimate.draws != expected_draws:
        lines.append(make_text(f"draws: {estimate.draws:,}", "dim"))
    if cell.errors:
        lines.append(make_text(f"{cell.errors:,} raised", "bold red"))
    for fault, outcomes in cell.outcomes.items():
        if not_hit_count := outcomes.get("not_hit"):
            lines.append(make_text(f"{fault} not hit in {not_hit_count:,}", "yellow"))
    return make_paragraph(lines)


def _format_estimate(estimate: Estimate | None) -> Text:
    return _format_with_interval(estimate.mean, estimate.interval) if estimate else make_text("")


def _format_with_interval(value: float, interval: tuple[float, float] | None) -> Text:
    bounds = f" [{format_compact(interval[0])}, {format_compact(interval[1])}]" if interval else ""
    return make_text(format_compact(value)) + make_text(bounds, "dim")


def format_compact(value: float) -> str:
    """Return `value` with three significant digits, or with all its integer digits from 100 up."""
    return format_number(value if abs(value) >= 100 else float(f"{value:.3g}"))


def _iter_measure_rows(summary: Summary, point: Sequence[CellSummary]) -> Iterator[list[object]]:
    for measure, label in summary.measures.items():
        estimates = [cell.estimates.get(measure) for cell in point]
        is_about_calls = measure in ("run.model_calls", "run.tokens", "run.cost")
        if any(estimate and (estimate.greatest or not is_about_calls) for estimate in estimates):
            yield [label, *map(_format_estimate, estimates)]


def _iter_outcome_rows(point: Sequence[CellSummary]) -> Iterator[list[object]]:
    for fault in dict.fromkeys(name for cell in point for name in cell.outcomes):
        counts = (Counter(cell.outcomes.get(fault)).most_common() for cell in point)
        yield [
            fault,
            *(", ".join(f"{n:,} {outcome.replace('_', ' ')}" for outcome, n in each) for each in counts),
        ]


def format_comparison_row(pair: Comparison) -> list[object]:
    """Return the table row for `pair`: its variants, difference, sign counts and p-value."""
    return [
        f"{pair.second} - {pair.first}",
        _format_with_interval(pair.difference, pair.interval),
        f"{pair.higher:,}, {pair.lower:,}, {pair.draws - pair.higher - pair.lower:,}",
        f"p = {pair.p:.2g}" if pair.p >= 0.0001 else "p < 0.0001",
    ]


def _print_predictions(console: Console, summary: Summary) -> None:
    counts = Counter[str](each.score for each in summary.predictions)
    totals = ", ".join(f"{counts[score]} {score}" for score in _SCORE_STYLES if counts[score])
    console.print(
        make_text(f"\nPredictions (sha256 {(summary.predictions_sha256 or '')[:12]}): {totals}", "bold")
    )
    rows = (
        [make_text(each.score, _SCORE_STYLES[each.score]), each.claim, each.expected, each.observed]
        for each in summary.predictions
    )
    console.print(make_table(["", "claim", "expected", "observed"], rows))


def print_forecast(forecast: Forecast, model: str, budget_dollars: float) -> None:
    """Print `forecast` for the source `model`, and warn if it exceeds `budget_dollars`."""
    lines = [f"{forecast.runs:,} runs. Model: {format_source_label(model)}"]
    if forecast.runs_not_covered:
        lines += [
            f"{forecast.runs_not_covered:,} runs need calls that are not recorded: "
            f"at least {forecast.calls_at_least:,} distinct calls are missing.",
            f"Estimated from the scripted model's calls and tokens: {forecast.calls_estimated:,} calls, "
            f"{format_dollars(forecast.dollars_estimated)} at the models' prices.",
        ]
        if model == "scripted":
            lines.append("The scripted model answers them at no cost.")
        elif (forecast.dollars_estimated or 0) > budget_dollars:
            lines.append(
                f"That is over the budget of {format_dollars(budget_dollars)}: see --set budget.dollars=N."
            )
    else:
        lines.append("0 calls are missing, so it would cost nothing.")
    make_console().print(make_paragraph(lines), soft_wrap=True)
