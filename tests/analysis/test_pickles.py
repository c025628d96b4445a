"""Accumulators that an earlier release pickled still load, and go on.

accumulators.pickle holds `fed(slice(60))` as that release made it. Never make it again.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

from ladderlab import analysis

ROWS, COLUMNS = np.mgrid[:120, :4]
TRACES = ((ROWS**2 * 37 + COLUMNS * ROWS * 11) % 101).astype(np.int16)
CLASSES = ROWS[:, 0] % 4
MODEL = np.array([[0, 1], [1, 1], [1, 0], [0, 0]])
FIGURES = {
    "TTest": lambda sums: sums.result().t,
    "Snr": lambda sums: sums.result().snr,
    "Cpa": lambda sums: sums.result().r,
    "ClassCpa": lambda sums: sums.result(MODEL).r,
    "DifferenceOfMeans": lambda sums: sums.result().difference,
    "ChiSquare": lambda sums: sums.result().statistic,
    "BivariateTTest": lambda sums: sums.result().t,
}


def fed(rows):
    dtype, groups = TRACES.dtype, CLASSES % 2
    made = [
        (analysis.TTest(4, dtype), groups),
        (analysis.Snr(4, 4, dtype), CLASSES),
        (analysis.Cpa(4, 2, dtype), MODEL[CLASSES]),
        (analysis.ClassCpa(4, 4, dtype), CLASSES),
        (analysis.DifferenceOfMeans(4, 2, dtype), MODEL[CLASSES]),
        (analysis.ChiSquare(analysis.Bins.of(TRACES), dtype), groups),
        (analysis.BivariateTTest(4, 2, dtype), groups),
    ]
    for sums, known in made:
        sums.update(TRACES[rows], known[rows])
    return {type(sums).__name__: sums for sums, _ in made}


@pytest.mark.parametrize("name", FIGURES)
def test_a_stored_accumulator_merges_with_a_new_one(name):
    stored = pickle.loads(Path(__file__).with_name("accumulators.pickle").read_bytes())[name]
    stored.merge(fed(slice(60, None))[name])
    assert FIGURES[name](stored) == pytest.approx(FIGURES[name](fed(slice(None))[name]))
