"""Traces that are not independent: classes captured one after the other, and copies."""

import numpy as np
import pytest
from scipy import stats

from ladderlab.analysis import ttest
from ladderlab.campaigns.tvla import tvla

BLOCKS = np.arange(1000) // 500


def noise(seed=0):
    return np.random.default_rng(seed).normal(0, 4, (1000, 200))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("drift", ["steady", "random walk", "at one sample"])
def test_drift_between_blocks_is_no_leak(drift, seed):
    x, time = noise(seed), np.linspace(0, 1, 1000)[:, None]
    walk = np.random.default_rng(seed).normal(0, 0.5, (1000, 1)).cumsum(axis=0)
    x += {"steady": 6 * time, "random walk": walk}.get(drift, 8 * time * (np.arange(200) == 70))
    result = ttest(x, BLOCKS)
    assert result.verdict != "leak"
    if result.max_t > result.threshold:
        assert result.verdict == "inconclusive"
        assert "capture them interleaved" in " ".join(result.causes)


def test_a_leak_beyond_the_drift_stands_with_a_warning():
    x = noise() + np.linspace(0, 2, 1000)[:, None]
    x[BLOCKS == 0, 70] += 20
    summary = ttest(x, BLOCKS).summary()
    assert (summary["verdict"], summary["leaks"][0]["sample"]) == ("leak", 70)
    assert "not captured in random order" in summary["warnings"][0]
    assert ttest(noise(), BLOCKS).verdict == "no-leak"


@pytest.mark.parametrize("attempt", ["attempt1", "attempt3"])
def test_the_measured_p256_blocks_leak(shared_data, attempt):
    folder = shared_data / "traces" / "p256_fpga"
    files = (folder / f"{attempt}_{name}_k.npz" for name in ("fixed", "random"))
    assert tvla(*files).verdict == "leak"


@pytest.mark.parametrize(
    "copied", [np.arange(8000) % 1000, np.r_[:1000, [5] * 300], np.r_[:1000, 9]]
)
def test_copies_add_nothing(copied):
    x, groups = noise().round().astype(np.int16), np.random.default_rng(1).permutation(BLOCKS)
    result = ttest(x[copied], groups[copied])
    once = stats.ttest_ind(x[groups == 0], x[groups == 1], equal_var=False).statistic
    np.testing.assert_allclose(result.t[0], once, atol=1e-9)
    assert result.verdict == ("no-leak" if len(copied) == 1001 else "inconclusive")
    assert f"ones: {len(copied) - 1000:,} trace" in (result.causes + result.warnings)[0]
    assert ttest(x, groups).verdict == "no-leak"  # the remedy


def test_a_leak_in_how_often_traces_repeat_is_not_removed_with_them():
    rng = np.random.default_rng(0)
    groups, table = rng.integers(2, size=5000), rng.integers(9, size=(256, 64))
    masks = np.where(rng.random(5000) < 0.3 * groups, 0, rng.integers(256, size=5000))
    assert ttest(table[masks], groups).verdict == "inconclusive"
    assert ttest(table[masks] + rng.normal(size=(5000, 64)), groups).verdict == "leak"


def test_a_stalled_scope_is_no_leak():
    x = noise()
    x[200::2] = x[200]
    assert ttest(x, np.arange(1000) % 2).verdict == "inconclusive"


def test_a_trigger_that_drifts_between_blocks_is_no_timing_leak(tmp_path):
    signal = np.convolve(np.random.default_rng(1).normal(0, 20, 300), np.hanning(7), "same")
    x = noise() + signal[np.arange(200) + np.arange(1000)[:, None] // 80]
    np.savez(tmp_path / "t.npz", traces=x, group=BLOCKS)
    for steps in [], ["align"]:
        assert tvla(tmp_path / "t.npz", preprocess=steps).verdict == "inconclusive"


def test_a_fixed_class_without_noise_is_no_set_of_copies():
    x = noise().round()
    x[::2] = x[0]
    result = ttest(x, np.arange(1000) % 2)
    assert (result.verdict, result.summary()["traces"]) == ("leak", 1000)
    assert "has stalled" in result.warnings[0]
