import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sim.experiments.sweep.stats import compute_sign_test, describe_measures


def describe_samples(samples, draw_count=None):
    values = np.array(samples, float).T
    return describe_measures(values, draw_count and [seed % draw_count for seed in range(len(values))])


def describe_sample(values, draw_count=None):
    return describe_samples([values], draw_count)[0]


def compute_coverage(intervals, true_mean, weights=None):
    return np.average([low <= true_mean <= high for low, high in intervals], weights=weights)


@pytest.mark.parametrize("size", [1, 2, 10, 200])
def test_rate_interval_is_clopper_pearson(size):
    for count in {0, 1, size // 3, size - 1, size}:
        expected = stats.binomtest(count, size).proportion_ci(method="exact")
        actual = describe_sample([1] * count + [0] * (size - count)).compute_interval()
        assert actual == pytest.approx(tuple(expected), abs=1e-9)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_unbounded_interval_is_student_t(offset):
    values = np.random.default_rng(0).lognormal(0, 2, 7) + offset
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert describe_sample(values).compute_interval() == pytest.approx(tuple(expected), abs=1e-5)


def test_unbounded_difference_interval_is_paired_t():
    first, second = np.random.default_rng(1).normal(5, 2, (2, 6))
    expected = tuple(stats.ttest_rel(second, first).confidence_interval())
    assert describe_sample(second - first).compute_difference_interval(None, None) == pytest.approx(expected)


@pytest.mark.parametrize(("higher", "lower"), [(10, 0), (7, 2), (3, 3), (0, 1), (0, 0)])
def test_sign_test_matches_scipy_and_ignores_ties(higher, lower):
    expected = stats.binomtest(higher, higher + lower).pvalue if higher + lower else 1
    differences = describe_sample([2] * higher + [-1] * lower + [0] * 4).draws
    assert compute_sign_test(differences) == pytest.approx(expected)


def test_beta_approximation_matches_simulated_gaffke_interval():
    values = [6, 7, 7, 7, 6, 7, 8, 7, 5, 7]
    weights = np.random.default_rng(2).dirichlet(np.ones(11), 100_000)
    simulated = np.quantile(weights @ [*values, 0], 0.025), np.quantile(weights @ [*values, 11], 0.975)
    assert describe_sample(values).compute_interval(11) == pytest.approx(simulated, abs=0.35)


@pytest.mark.parametrize("size", [1, 2, 3, 10, 30])
@pytest.mark.parametrize(("common", "rare"), [(1, 0), (11, 0), (11, 6), (7, 6), (3, 11), (2, 0), (9, 0)])
def test_bounded_interval_covers_two_outcomes(size, common, rare):
    measures = describe_samples([[rare] * count + [common] * (size - count) for count in range(size + 1)])
    intervals = [measure.compute_interval(11 if common > 1 else None) for measure in measures]
    for probability in np.linspace(0.01, 0.99, 50):
        weights = stats.binom.pmf(range(size + 1), size, probability)
        assert compute_coverage(intervals, common + probability * (rare - common), weights) >= 0.95


@pytest.mark.parametrize("size", [2, 5, 10])
@pytest.mark.parametrize("values", [(0, 1, 11), (0, 10, 11), (3, 6, 8), (6, 10, 11)])
def test_bounded_interval_covers_three_outcomes(size, values):
    counts = np.array([(i, j, size - i - j) for i in range(size + 1) for j in range(size + 1 - i)])
    measures = describe_samples([np.repeat(values, each) for each in counts])
    intervals = [measure.compute_interval(11) for measure in measures]
    for probabilities in np.random.default_rng(6).dirichlet([0.5] * 3, 100):
        weights = stats.multinomial.pmf(counts, size, probabilities)
        assert compute_coverage(intervals, probabilities @ values, weights) >= 0.95


@pytest.mark.parametrize("size", [3, 10])
@pytest.mark.parametrize(
    ("true_mean", "distribution"),
    [(100, stats.norm(100, 15)), (0.1, stats.poisson(0.1)), (3, stats.poisson(3))],
)
def test_unbounded_interval_coverage(size, true_mean, distribution):
    measures = describe_samples(distribution.rvs((4000, size), random_state=3))
    assert compute_coverage([measure.compute_interval() for measure in measures], true_mean) >= 0.94


@pytest.mark.parametrize("size", [5, 10, 100])
@pytest.mark.parametrize("probability", [0.005, 0.02, 0.065, 0.3])
@pytest.mark.parametrize(("limit", "common", "rare"), [(100, 1, -90), (11, -1, 11), (1, 0, 1)])
def test_bounded_difference_interval_covers_rare_event(size, probability, limit, common, rare):
    samples = np.where(np.random.default_rng(4).random((2000, size)) < probability, rare, common)
    intervals = [measure.compute_difference_interval(limit, limit) for measure in describe_samples(samples)]
    assert compute_coverage(intervals, common + probability * (rare - common)) >= 0.95


def test_shared_draws_must_count_once_for_coverage():
    generator = np.random.default_rng(5)
    samples = np.tile(generator.normal(0, 1, (600, 4)), 10) + generator.normal(0, 0.2, (600, 40))
    assert compute_coverage([each.compute_interval() for each in describe_samples(samples, 4)], 0) >= 0.93
    assert compute_coverage([each.compute_interval() for each in describe_samples(samples)], 0) < 0.6


def test_unreported_values_are_excluded():
    runs, draws = describe_sample([1, np.nan, 3, 8, np.nan, np.nan], 3)
    assert (runs.size, runs.total, runs.minimum, draws.size, draws.mean) == (3, 12, 1, 2, 3.75)


@pytest.mark.parametrize("values", [[2.5], [2.5] * 4, [0.1] * 3, [1e308, -1e308]])
def test_interval_is_none_without_variance(values):
    assert describe_sample(values).compute_interval() is None


@given(
    st.lists(st.integers(0, 11) | st.floats(0, 11), min_size=1, max_size=20), st.none() | st.integers(1, 5)
)
def test_bounded_interval_contains_mean_within_limits(values, draw_count):
    measure = describe_sample(values, draw_count)
    low, high = measure.compute_interval(11)
    assert 0 <= low <= measure.draws.mean + 1e-9 and measure.draws.mean - 1e-9 <= high <= 11
