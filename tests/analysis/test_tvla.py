"""The values of t, whatever form the traces come in."""

import json
import pickle
import tracemalloc
from fractions import Fraction
from math import copysign, sqrt

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ladderlab import InputError
from ladderlab.analysis import TTest, ttest
from ladderlab.tracesets.traceset import TraceSet


def scipy_t(traces, groups):
    fixed, random = (traces[groups == group].astype(float) for group in (0, 1))
    return stats.ttest_ind(fixed, random, equal_var=False).statistic


@pytest.fixture
def data(rng):
    return rng.gamma(4, 8, (203, 37)).astype(np.int16), rng.integers(0, 2, 203)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_t_matches_the_slow_oracle_and_scipy(data, oracle, order):
    t = ttest(*data, order).t
    assert_allclose(t, oracle(*data, order), atol=1e-11)
    assert_allclose(t[0], scipy_t(*data), atol=1e-12)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "f2", "f4"])
def test_each_type_at_its_extremes(rng, oracle, dtype):
    info = np.finfo(dtype) if dtype[0] == "f" else np.iinfo(dtype)
    least = info.smallest_subnormal if dtype[0] == "f" else 1
    wide = rng.choice(np.array([info.min, info.min, 0, info.max], dtype), (3001, 20))
    narrow = rng.choice(np.array([0, 0, least, 3 * least], dtype), (3001, 20))
    traces, groups = np.hstack([wide, narrow]), rng.integers(0, 2, 3001)
    assert_allclose(ttest(traces, groups, 3).t, oracle(traces, groups, 3), atol=1e-9)


@pytest.mark.parametrize(("scale", "usable"), [(1e45, 1), (1e-45, 1), (1e300, 0), (1e-200, 0)])
def test_float64_is_right_or_reported_out_of_range(rng, oracle, scale, usable):
    traces, groups = rng.normal(size=(1200, 5)), np.arange(1200) % 2
    result = ttest(traces * scale, groups, 3)
    if usable:
        assert_allclose(result.t, oracle(traces, groups, 3), atol=1e-10)
    else:
        assert (result.verdict, result.nan_samples) == ("inconclusive", 5)


def test_a_million_offset_traces_match_exact_arithmetic(rng):
    traces = (65_500 + rng.poisson(3, (1_000_000, 2))).astype(np.uint16)
    groups = rng.integers(0, 2, len(traces))
    t = ttest(traces, groups, 3).t
    for sample in range(2):
        classes = []
        for group in (0, 1):
            values, counts = np.unique(traces[groups == group, sample], return_counts=True)
            pairs, n = list(zip(values.tolist(), counts.tolist(), strict=True)), int(counts.sum())
            mean = Fraction(sum(v * c for v, c in pairs), n)
            m = [sum((v - mean) ** p * c for v, c in pairs) / n for p in range(7)]
            skew = copysign(sqrt(m[3] ** 2 / m[2] ** 3), m[3])
            errors = m[2] / (n - 1), (m[4] - m[2] ** 2) / n, (m[6] - m[3] ** 2) / m[2] ** 3 / n
            classes.append(zip((mean, m[2], skew), errors, strict=True))
        exact = [(a - b) / sqrt(u + v) for (a, u), (b, v) in zip(*classes, strict=True)]
        assert_allclose(t[:, sample], exact, atol=1e-11, rtol=0)


def test_a_wild_first_trace_costs_little_precision(rng, oracle):
    traces, groups = rng.normal(size=(20_000, 4)), np.arange(20_000) % 2
    traces[0] = 1e6
    assert_allclose(ttest(traces, groups, 3).t, oracle(traces, groups, 3), atol=1e-6)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.astype(">i2"),
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.int64) + 2**52,
        lambda x: x.astype(np.uint64),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.repeat(x, 2, axis=0)[::2],
        lambda x: np.pad(x, 3)[3:-3, 3:-3],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.tolist(),
        np.asfortranarray,
        unaligned,
    ],
)
def test_layout_and_type_do_not_matter(data, form):
    traces, groups = data
    assert_allclose(ttest(form(traces), groups == 1).t[0], scipy_t(*data), atol=1e-12)


@pytest.mark.parametrize("shape", [(9001, 1000), (130, 70_001)])
def test_threads_do_not_change_a_bit(rng, shape):
    traces, groups = rng.integers(-999, 999, shape, np.int16), rng.integers(0, 2, shape[0])
    t = ttest(traces, groups, threads=3).t
    assert_array_equal(t, ttest(traces, groups, threads=1).t)
    assert_allclose(t[0, ::97], scipy_t(traces[:, ::97], groups), atol=1e-12)


def test_files_are_read_in_flat_memory(tmp_path, rng):
    block = rng.integers(0, 4000, (1000, 1000)).astype(">i2")  # the byte order forces copies
    traces, groups = np.tile(block, (40, 1)), rng.integers(0, 2, 40_000)
    np.save(tmp_path / "traces.npy", traces)
    with h5py.File(tmp_path / "traces.h5", "w") as file:
        expected = ttest(traces, groups).t
        mapped = np.load(tmp_path / "traces.npy", mmap_mode="r")
        for source in mapped, file.create_dataset("traces", data=traces):
            tracemalloc.start()
            t = ttest(source, groups, threads=1).t
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert_array_equal(t, expected)
            assert peak < traces.nbytes / 3


def test_batches_merging_and_saving_equal_one_pass(tmp_path, data, oracle):
    traces, groups = data
    total = TTest(37, np.int16, 3)
    for rows in np.split(np.argsort(groups), [0, 1, 7, 150]):  # some batches lack a class
        part = TTest(37, np.int16, 3)
        for half in np.array_split(rows, 2):
            part.update(traces[half], groups[half])
        total.merge(pickle.loads(pickle.dumps(part)))
        total.save(tmp_path / "state")
        total = TTest(37, np.int16, 3)
        total.restore(tmp_path / "state")
    assert total.counts == tuple(np.bincount(groups))
    assert_allclose(total.result().t, oracle(*data, 3), atol=1e-11)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, g: ttest(x, np.where(np.arange(203) == 5, 2, g)), "trace 5 has 2"),
        (lambda x, g: ttest(x, g + 256), "trace 0 has 25"),
        (lambda x, g: ttest(x, g * np.nan), "has nan"),
        (lambda x, g: ttest(x, g.astype(str)), "not of type"),
        (lambda x, g: ttest(x, g[1:]), "203 traces but 202"),
        (lambda x, g: ttest(x[0], g), "traces × samples"),
        (lambda x, g: ttest(x[:, :0], g), "at least one sample"),
        (lambda x, g: ttest([[1, 2], [3]], [0, 1]), "equal length"),
        (lambda x, g: ttest(x * 1j, g), "complex"),
        (lambda x, g: ttest(np.ma.masked_greater(x, 50), g), "masked"),
        (lambda x, g: ttest(x.astype(np.int64) << 52, g), r"2\^53"),
        (lambda x, g: ttest(TraceSet("a", "npy", *x.shape, x.dtype, None), g), "test a file with"),
        (lambda x, g: ttest(x, g, 4), "order"),
        (lambda x, g: ttest(x, g, alpha=0), "alpha"),
        (lambda x, g: ttest(x, g, rails=(9, 9)), "rails"),
        (lambda x, g: ttest(x, g, rails=(1e6, 2e6)), "outside the range"),
        (lambda x, g: TTest(36, "i2").update(x, g), "37 samples"),
        (lambda x, g: TTest(37, "i1").update(x, g), "int16"),
        (lambda x, g: TTest(37, "i2").merge(TTest(37, "i2", 2)), "same settings"),
    ],
)
def test_bad_input_is_named(data, call, message):
    with pytest.raises(InputError, match=message):
        call(*data)


def check_measured(traces, groups, expected):
    result = ttest(traces, groups)
    assert_allclose(result.t[0], scipy_t(traces, groups), atol=1e-10)
    assert list(result.counts) == expected["n"]
    assert result.max_t == pytest.approx(expected["max_abs_t"], rel=1e-12)
    assert result.t[0, expected["argmax"]] == pytest.approx(expected["t_at_argmax"], rel=1e-12)
    assert result.over_4_5 == expected["samples_over_4_5"]
    assert result.clipped_samples == 0
    return result


@pytest.fixture(scope="module")
def expected(shared_data):
    return json.loads((shared_data / "expected.json").read_text())["files"]


@pytest.mark.parametrize("attempt", [1, 3])
def test_measured_p256_leaks_with_30_against_100_traces(shared_data, expected, attempt):
    names = [f"traces/p256_fpga/attempt{attempt}_{kind}_k.npz" for kind in ("fixed", "random")]
    traces = np.vstack([np.load(shared_data / name)["traces"] for name in names])
    groups, known = np.repeat([0, 1], [30, 100]), expected[names[0]]["ttest_fixed_vs_random"]
    result = check_measured(traces, groups, known)
    assert (result.verdict, result.leaks()[0]["sample"]) == ("leak", known["argmax"])
    assert result.classic_samples > 0
    assert ttest(traces, groups, 3).verdict == "leak"


def test_measured_kmac_has_too_few_traces(shared_data, expected):
    name = "traces/opentitan_kmac_fvsr/traces.npy"
    groups = np.array([flag == "0" for flag in expected[name]["is_fixed"]])
    result = check_measured(np.load(shared_data / name)[:50], groups, expected[name]["ttest"])
    assert result.verdict == "inconclusive"
    assert "random class has only 14 traces" in result.causes[0]
