from random import Random

import numpy as np
import pytest
from scipy import stats

from ladderlab.campaigns import load
from ladderlab.campaigns.engine.plan import Plan


def distinct(rows):
    return len(np.unique(rows, axis=0))


@pytest.mark.parametrize(
    ("test", "secrets", "points"),
    [("point", [1, 1], [1, 600]), ("secret", [1, 600], [1, 1]), ("null", [600] * 2, [600] * 2)],
)
def test_what_each_class_varies(test, secrets, points):
    plan = Plan(load("x25519-rpc", test=test, traces=1200), "randomized")
    groups, inputs = plan.draw(0, 1200)
    assert np.array_equal(groups, plan.groups())
    assert [distinct(inputs.secret[groups == g]) for g in (0, 1)] == secrets
    assert [distinct(inputs.point[groups == g]) for g in (0, 1)] == points
    assert distinct(inputs.randomness) == 1200
    assert 500 < np.count_nonzero(np.diff(groups)) < 700  # neither sorted nor alternating


def test_sidh_stays_on_the_fixed_curve_and_fixed_randomness_is_fixed():
    plan = Plan(load("sidh-rpc", traces=41), "fixed-lambda")
    groups, inputs = plan.draw(0, 41)
    assert list(np.bincount(groups)) == [21, 20]
    assert (distinct(inputs.point), distinct(inputs.randomness)) == (21, 1)
    curves = (plan.scheme._curve(point.tobytes()) for point in inputs.point)
    assert len({plan.scheme.field.divide(*curve) for curve in curves}) == 1


def test_inputs_depend_on_the_seed_and_not_on_the_order_of_drawing():
    def points(seed, first, count):
        return Plan(load("kummer-rpc", seed=seed), "randomized").draw(first, count)[1].point

    assert np.array_equal(points(1, 0, 600)[500:], points(1, 500, 100))
    assert not {*map(bytes, points(1, 0, 50))} & {*map(bytes, points(2, 0, 50))}


def test_given_fixed_inputs_are_used():
    plan = Plan(
        load("x25519-rpc", fixed_point="09" + "00" * 31, fixed_secret="42" * 32), "randomized"
    )
    groups, inputs = plan.draw(0, 20)
    assert {*map(bytes, inputs.point[groups == 0])} == {plan.scheme.base_point}
    assert {*map(bytes, inputs.secret)} == {b"\x42" * 32}


@pytest.mark.parametrize(("target", "least"), [("fpga-tiny", 1), ("cortex-m4", 0)])
def test_scrambling_draws_each_seed_that_its_target_takes_equally_often(target, least):
    variants = {"v": {"countermeasures": ["scrambling"]}}
    plan, rng = Plan(load("x25519-rpc", target=target, variants=variants), "v"), Random(1)
    counts = np.bincount([plan.sample_randomness(rng)[0] % 64 for _ in range(20_000)])
    assert not counts[:least].any()
    assert stats.chisquare(counts[least:]).pvalue > 1e-4
