"""Each cause of `inconclusive` that traces can have is lifted by the remedy that it names."""

import numpy as np
import pytest
from scipy import ndimage

from ladderlab.campaigns.tvla import tvla

COUNT, SAMPLES = 1000, 600
GROUPS = np.random.default_rng(0).permutation(COUNT) % 2
SIGNAL = 60 * ndimage.gaussian_filter1d(np.random.default_rng(1).normal(size=2 * SAMPLES), 1.5)


def sound(count=COUNT):
    return (SIGNAL[:SAMPLES] + np.random.default_rng(2).normal(0, 4, (count, SAMPLES))).round()


def spoilt(where, value):
    x = sound()
    x[where] = value
    return x


def drifting():
    return sound() + np.linspace(0, 10, COUNT)[:, None]


def clock(jitter):
    """Nothing but a clock: no step can tell which of its periods is which."""
    rng = np.random.default_rng(3)
    time = np.arange(SAMPLES) + rng.integers(0, jitter, (COUNT, 1))
    return 20 * np.sin(2 * np.pi * time / 16) + rng.normal(size=time.shape)


def narrow():
    rng = np.random.default_rng(4)
    x, groups = sound(20_000), rng.permutation(20_000) >= 60
    x[:, 50] = rng.normal(0, 0.2, 20_000) + 30 * (rng.random(20_000) < 0.1) * groups
    return x, groups


def even():
    rng, x = np.random.default_rng(4), sound()
    x[:, 50] = rng.normal(0, 0.2, COUNT) + 30 * (rng.random(COUNT) < 0.1)
    return x, GROUPS


def step(text):
    return {"preprocess": [text]}


# The cause; traces and labels that have it; and those, or the options, that follow its remedy.
CASES = {
    "small_class": (lambda: (sound(40), GROUPS[:40]), lambda: (sound(), GROUPS)),
    "narrow_peak": (narrow, even),
    "not_finite": (lambda: (spoilt((7, 5), np.nan), GROUPS), step("drop-outliers")),
    "blank": (lambda: (spoilt(7, 0), GROUPS), step("drop-outliers")),
    "dead": (lambda: (spoilt(np.s_[:, 550:], 0), GROUPS), step("window:start=0,stop=550")),
    "clipped": (
        lambda: ((3 * sound()).clip(-128, 127).astype(np.int8), GROUPS),
        lambda: (sound().astype(np.int8), GROUPS),
    ),
    "drift": (lambda: (drifting(), np.sort(GROUPS)), lambda: (drifting(), GROUPS)),
    "nuisance": (lambda: (clock(jitter=60), GROUPS), lambda: (clock(jitter=1), GROUPS)),
}


def judged(folder, x, groups, **options):
    np.savez(folder / "t.npz", traces=x, group=groups.astype(np.uint8))
    return tvla(folder / "t.npz", **options).summary


@pytest.mark.parametrize("kind", CASES)
def test_the_remedy_lifts_it(tmp_path, kind):
    faulty, remedy = CASES[kind]
    before = judged(tmp_path, *faulty())
    assert before["verdict"] == "inconclusive"
    assert kind in [doubt["kind"] for doubt in before["doubts"] if doubt["blocks"] != "nothing"]
    after = (
        judged(tmp_path, *remedy()) if callable(remedy) else judged(tmp_path, *faulty(), **remedy)
    )
    assert (after["verdict"], after["causes"]) == ("no-leak", [])


def test_a_glitch_needs_no_remedy_and_hides_no_leak(tmp_path):
    x = spoilt((7, 300), 20_000)
    assert judged(tmp_path, x, GROUPS)["verdict"] == "no-leak"
    x[GROUPS == 0, 300] += 4
    assert judged(tmp_path, x, GROUPS)["leaks"][0]["sample"] == 300
