"""The stated error rates, by Monte Carlo and by enumeration.

Each column is an independent experiment, so one wide set gives thousands of them.
"""

import numpy as np
import pytest
from scipy import stats

from ladderlab.analysis import TTest, ttest
from ladderlab.analysis.moments import ClassMoments
from ladderlab.analysis.welch import MINIMUM_CLASS, welch


def plausible(trials, probability):
    """The range that holds a binomial count with probability 0.9999."""
    return stats.binom.interval(0.9999, trials, probability)


def test_the_overall_false_alarm_rate_is_alpha(rng):
    groups, runs, alpha = np.arange(400) % 2, 600, 0.2
    results = [ttest(rng.normal(size=(400, 25)), groups, alpha=alpha) for _ in range(runs)]
    low, high = plausible(runs, 1 - (1 - alpha / 25) ** 25)
    assert low <= sum(result.verdict == "leak" for result in results) <= high


@pytest.mark.parametrize("sizes", [(500, 500), (500, 5000)])
@pytest.mark.parametrize("shape", ["normal", "exponential", "poisson"])
def test_no_order_has_more_false_alarms_than_its_share(rng, sizes, shape):
    samples, alpha, hits = 250, 0.75, 0
    runs = 16 if sizes[1] == 500 else 6
    for _ in range(runs):
        traces = getattr(rng, shape)(size=(sum(sizes), samples))
        hits += ttest(traces, np.repeat([0, 1], sizes), 3, alpha=alpha).leaking.sum(axis=1)
    assert hits.max() <= plausible(runs * samples, alpha / (3 * samples))[1]


@pytest.mark.parametrize("sizes", [(1000, 1000), (300, 3000)])
def test_the_detectable_effect_is_found_19_times_in_20(rng, sizes):
    groups = rng.permutation(np.repeat([0, 1], sizes))
    traces = rng.standard_normal((len(groups), 3000), np.float32)
    traces[groups == 0] += ttest(traces, groups).detectable_effect
    low, high = plausible(3000, 0.95)
    assert low <= ttest(traces, groups).leaking.sum() <= high


@pytest.mark.parametrize("sizes", [(200, 200), (1000, 1000), (300, 3000)])
@pytest.mark.parametrize(("distance", "share"), [(4, 0.5), (16, 0.5), (100, 0.5), (16, 0.48)])
@pytest.mark.parametrize("wider", [0, 1])
def test_the_detectable_effect_holds_at_order_2_for_two_modes(rng, sizes, distance, share, wider):
    groups, samples = np.repeat([0, 1], sizes), 1000
    modes = np.where(rng.random((len(groups), samples)) < share, 1.0, -1.0)
    noise = rng.normal(size=modes.shape)
    quiet = distance * modes + noise
    effect = ttest(quiet, groups, 2).detectable_effect
    # The leak moves one class's modes apart, about the same mean.
    centred = modes - (2 * share - 1)
    apart, weights = distance, (sizes[wider], sizes[1 - wider])  # as Welch's t weighs the classes
    for _ in range(5):  # that widens its squares, which are the effect's unit
        spreads = [((a * centred + noise)[:, :100] ** 2).var() for a in (distance, apart)]
        shift = effect * np.sqrt(np.average(spreads, weights=weights))
        apart = np.sqrt(distance**2 + shift / centred.var())
    leaky = np.where(groups[:, None] == wider, apart, distance) * centred + noise
    # Each sample is a trial of its own, so conditioning must not see what they have in common.
    (test := TTest(samples, leaky.dtype, 2)).update(leaky, groups)
    found = test.result().leaking[1].sum()
    assert found >= plausible(samples, 0.95)[0]


def test_one_mode_costs_order_2_almost_nothing(rng):
    groups, traces = np.arange(1000) % 2, rng.normal(size=(1000, 200))
    traces[:, 0] = rng.integers(2, size=1000)  # two values alone
    second = ttest(traces, groups, 2, alpha=2e-5).detectable_effect
    assert second == pytest.approx(ttest(traces, groups, alpha=1e-5).detectable_effect, rel=0.01)


def test_the_count_over_4_5_matches_chance(rng):
    result = ttest(rng.normal(size=(12, 200_000)), np.arange(12) % 2)
    assert result.over_4_5 > 100  # the normal distribution would predict 1.4
    assert result.over_4_5 == pytest.approx(result.over_4_5_by_chance, rel=0.4)


def two_valued(size, ones):
    p = ones / size
    central = {k: p * (1 - p) ** k + (1 - p) * (-p) ** k for k in range(2, 7)}
    return ClassMoments(size, np.zeros_like(p), p, central)


@pytest.mark.parametrize(("order", "size"), [(1, 5), (1, 20), *MINIMUM_CLASS.items()])
@pytest.mark.parametrize("other", [None, 2000])
def test_the_far_tail_of_two_valued_samples(order, size, other):
    level, sizes = 1e-10, (size, other or size)
    ones = np.indices([sizes[0] + 1, sizes[1] + 1]).reshape(2, -1)
    test = welch(*map(two_valued, sizes, ones), order)
    passed = test.passes(level)
    leaks = ones[:, passed][:, test.take(passed).holds_up(level)]
    for p in (0.5, 0.35, 0.2, 0.03):
        pmfs = [stats.binom.pmf(np.arange(n + 1), n, p) for n in sizes]
        assert pmfs[0][leaks[0]] @ pmfs[1][leaks[1]] < 2 * level
