"""Scores predictions against a sweep's rows: hit, miss, or mixed (right direction, wrong magnitude)."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import nan
from typing import Literal, get_args

import numpy as np

from sim.config.files import format_suggestion
from sim.experiments.sweep.manifest import Manifest
from sim.experiments.sweep.predictions import Order, Prediction, Range, Rule, resolve_predictions
from sim.experiments.sweep.rows import Row
from sim.experiments.sweep.stats import Measure, describe_measures
from sim.experiments.sweep.summary import Score
from sim.journal.events import Outcome


def score_predictions(manifest: Manifest, rows: Iterable[Row]) -> tuple[Score, ...]:
    """Return the score of each prediction in `manifest`, given all its `rows`."""
    resolved = resolve_predictions(manifest, "the sweep's predictions")
    if not resolved:
        return ()
    columns: dict[int, dict[str, array[float]]] = defaultdict(dict)
    for prediction, cells in resolved:
        for cell in cells:
            columns[cell][prediction.measure] = array("d")
    reported: dict[str, float] = {}
    for row in (row for row in rows if row.cell in columns):
        reported |= (measures := _count_outcomes(row) | row.get_measures())
        for name, column in columns[row.cell].items():
            column.append(measures.get(name, nan))

    draws, scores = manifest.list_draws(), []
    for prediction, cells in resolved:
        values = np.column_stack([columns[cell][prediction.measure] for cell in cells])
        if isinstance(prediction, Rule):
            values = np.where(np.isnan(values), nan, np.vectorize(prediction.is_event)(values))
        names, statistics = _format_cell_names(prediction, cells, manifest), describe_measures(values, draws)
        scores.append(_score_prediction(prediction, names, statistics, manifest.seed_count, reported))
    return tuple(scores)


def _count_outcomes(row: Row) -> dict[str, float]:
    counts = {f"faults.{fault.name}.{outcome}": 0.0 for fault in row.faults for outcome in get_args(Outcome)}
    for fault in row.faults:
        counts[f"faults.{fault.name}.{fault.outcome}"] += 1
    return counts


def _format_cell_names(prediction: Prediction, cells: Sequence[int], manifest: Manifest) -> list[str]:
    return [
        selector if isinstance(selector, str) else f"{selector.variant} ({manifest.cells[cell].label})"
        for selector, cell in zip(prediction.get_selectors(), cells, strict=True)
    ]


def _score_prediction(
    prediction: Prediction,
    names: Sequence[str],
    measures: Sequence[Measure],
    run_count: int,
    reported: dict[str, float],
) -> Score:
    claim, expected = prediction.claim, _format_expected(prediction, names)
    if reported and prediction.measure not in reported:
        reason = f"no run reported `{prediction.measure}`. {format_suggestion(prediction.measure, reported)}"
        return Score(claim=claim, score="unscored", expected=expected, observed=reason)
    for name, (runs, _) in zip(names, measures, strict=True):
        if runs.size < run_count:
            reason = f"only {runs.size} of {run_count} runs of {name} reported it"
            return Score(claim=claim, score="unscored", expected=expected, observed=reason)

    statistic = getattr(prediction, "statistic", "total")
    exact = (
        {"mean": draws.mean, "least": runs.minimum, "greatest": runs.maximum, "total": runs.total}[statistic]
        for runs, draws in measures
    )
    values = [float(f"{value:.12g}") for value in exact]  # a sum's rounding error must not decide a score
    observed = ", ".join(map(_format_number, values))
    if (draw_count := measures[0].draws.size) < run_count:
        observed += f" (from {draw_count} independent draws)"
    return Score(
        claim=claim, score=_classify_values(prediction, values), expected=expected, observed=observed
    )


def _classify_values(prediction: Prediction, values: Sequence[float]) -> Literal["hit", "mixed", "miss"]:
    match prediction:
        case Range(between=(low, high), near=near):
            is_hit, is_close = low <= values[0] <= high, near is not None and near[0] <= values[0] <= near[1]
        case Rule(at_least=at_least, at_most=at_most):
            is_hit, is_close = values[0] >= at_least and values[1] <= at_most, values[0] > values[1]
        case _:
            is_hit, is_close = (
                all(lower < higher for lower, higher in pairwise(values)),
                values[0] < values[-1],
            )
    return "hit" if is_hit else "mixed" if is_close else "miss"


def _format_expected(prediction: Prediction, names: Sequence[str]) -> str:
    match prediction:
        case Range(between=(low, high)):
            amount = (
                _format_number(low) if low == high else f"{_format_number(low)} to {_format_number(high)}"
            )
            return f"{prediction.statistic} {prediction.measure} of {names[0]}: {amount}"
        case Rule(below=below, above=above):
            event = f"> {_format_number(above or 0)}" if below is None else f"< {_format_number(below)}"
            return (
                f"{prediction.measure} {event} in {prediction.at_least} or more of {prediction.runs} runs "
                f"of {names[0]}, and at most {prediction.at_most} of {names[1]}"
            )
    assert isinstance(prediction, Order)
    return f"{prediction.statistic} {prediction.measure}: {' < '.join(names)}"


def _format_number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100_000 else f"{value:.6g}"
