"""Means, rates and paired differences, with 95% confidence intervals.

The sampling unit is the draw: runs that share recorded replies count once, by their mean.
"""

from collections.abc import Sequence
from math import inf, isfinite, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, betaincinv, stdtrit

type Interval = tuple[float, float]
type Values = NDArray[np.float64]  # a row for each run and a column for each measure; NaN where unreported
_TAIL_PROBABILITY = 0.025


class Sample(NamedTuple):
    """The sufficient statistics of one column."""

    size: int
    total: float
    mean: float
    minimum: float
    maximum: float
    squared_deviations: float
    positive_count: int
    negative_count: int
    is_integer: bool


class Measure(NamedTuple):
    """One measure, over its runs and over the means of its independent draws."""

    runs: Sample
    draws: Sample

    def get_upper_limit(self, out_of: float | None) -> float | None:
        """Return `out_of`, or 1 for a rate (only 0s and 1s), if all values are from 0 to that. Otherwise None."""
        limit = 1 if out_of is None and self.runs.is_integer else out_of
        return limit if limit is not None and self.runs.minimum >= 0 and self.runs.maximum <= limit else None

    def compute_interval(self, out_of: float | None = None) -> Interval | None:
        """Return the interval of the mean, given the declared limit `out_of`, or None without a variance."""
        if (limit := self.get_upper_limit(out_of)) is not None:
            return compute_gaffke_interval(self.draws, 0, limit)
        return self._compute_unbounded_interval(0 if self.runs.minimum >= 0 else -inf)

    def compute_difference_interval(
        self, first_limit: float | None, second_limit: float | None
    ) -> Interval | None:
        """Return the interval of a mean paired difference, second minus first, or None without a variance.

        `first_limit` and `second_limit` are the upper limits of the two measures.
        """
        if first_limit is not None and second_limit is not None:
            return compute_gaffke_interval(self.draws, -first_limit, second_limit)
        return self._compute_unbounded_interval(-inf)

    def _compute_unbounded_interval(self, min_count: float) -> Interval | None:
        runs, draws = self
        if draws.size < 2 or not isfinite(draws.squared_deviations):
            return None
        low, high = compute_t_interval(draws)
        if not runs.is_integer:
            return (low, high) if draws.squared_deviations else None
        # Student's t undercovers a count of rare events, so allow for a value one beyond those observed.
        bounds = compute_gaffke_interval(draws, max(runs.minimum - 1, min_count), runs.maximum + 1)
        return max(min(low, bounds[0]), min_count), max(high, bounds[1])


def describe_measures(values: Values, draws: Sequence[int] | None = None) -> list[Measure]:
    """Return the statistics of each column of `values`. `draws` holds each row's draw, if rows share any."""
    with np.errstate(all="ignore"):  # an empty column gives NaN, and an overflow gives infinity
        runs = _describe_columns(values)
        if draws is None:
            return list(map(Measure, runs, runs, strict=True))
        distinct, groups = np.unique(draws, return_inverse=True)
        totals, counts = np.zeros((2, len(distinct), values.shape[1]))
        is_reported = ~np.isnan(values)
        np.add.at(totals, groups, np.where(is_reported, values, 0))
        np.add.at(counts, groups, is_reported)
        return list(map(Measure, runs, _describe_columns(totals / counts), strict=True))


def _describe_columns(values: Values) -> list[Sample]:
    is_reported = ~np.isnan(values)
    size, total = is_reported.sum(0), values.sum(0, where=is_reported)
    minimum, maximum = np.fmin.reduce(values), np.fmax.reduce(values)
    mean = np.clip(total / size, minimum, maximum)  # rounding must not move the mean of equal values
    deviations = np.square(values - mean).sum(0, where=is_reported)
    is_integer = (np.floor(values) == values).all(0, where=is_reported)
    columns = (
        size,
        total,
        mean,
        minimum,
        maximum,
        deviations,
        (values > 0).sum(0),
        (values < 0).sum(0),
        is_integer,
    )
    return list(map(Sample, *(column.tolist() for column in columns), strict=True))


def compute_t_interval(sample: Sample) -> Interval:
    """Return Student's t interval for the mean of `sample`, which has two or more values."""
    standard_error = sqrt(sample.squared_deviations / (sample.size - 1) / sample.size)
    margin = float(stdtrit(sample.size - 1, 1 - _TAIL_PROBABILITY)) * standard_error
    return sample.mean - margin, sample.mean + margin


def compute_gaffke_interval(sample: Sample, lower_limit: float, upper_limit: float) -> Interval:
    """Return Gaffke's interval for the mean of `sample`, whose values are from `lower_limit` to `upper_limit`.

    Each bound adds one value at a limit to the sample, and takes a quantile of the mean under uniform Dirichlet
    weights. Here a beta distribution with the same range and first two moments approximates that mean. For 0s
    and 1s it is exact, and the result is the Clopper-Pearson interval.
    """
    return (
        lower_limit + _compute_min_distance(sample, sample.mean - lower_limit, sample.maximum - lower_limit),
        upper_limit - _compute_min_distance(sample, upper_limit - sample.mean, upper_limit - sample.minimum),
    )


def _compute_min_distance(sample: Sample, mean_distance: float, max_distance: float) -> float:
    """Return the lower confidence bound for the distance between a limit and the true mean."""
    if max_distance <= 0:
        return 0.0
    size, ratio = sample.size, mean_distance / max_distance
    mean = ratio * size / (size + 1)
    variance = (
        (sample.squared_deviations / max_distance / max_distance + ratio * mean) / (size + 1) / (size + 2)
    )
    if variance <= 0:
        return 0.0
    concentration = mean * (1 - mean) / variance - 1
    return max_distance * float(
        betaincinv(mean * concentration, (1 - mean) * concentration, _TAIL_PROBABILITY)
    )


def compute_sign_test(differences: Sample) -> float:
    """Return the exact two-sided p-value of the sign test on `differences`, without ties."""
    higher, lower = differences.positive_count, differences.negative_count
    return min(1.0, 2 * float(bdtr(min(higher, lower), higher + lower, 0.5)))
