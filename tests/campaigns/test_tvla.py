import json

import numpy as np
import pytest
from scipy import stats

from ladderlab import InputError
from ladderlab.campaigns import Campaign, run
from ladderlab.campaigns.convert import import_traces
from ladderlab.campaigns.tvla import tvla
from ladderlab.tracesets.reading import Reading

NOISE = np.random.default_rng(1).normal(size=(2, 1000, 30))


def assert_as_expected(outcome, expected, fixed, random):
    t = outcome.ttest.t[0]
    oracle = stats.ttest_ind(fixed.astype(float), random.astype(float), equal_var=False)
    np.testing.assert_allclose(t, oracle.statistic, rtol=1e-9, atol=1e-11)
    assert list(outcome.ttest.counts) == expected["n"]
    assert outcome.summary["max_t"] == pytest.approx(expected["max_abs_t"], rel=1e-9)
    assert (outcome.summary["simulated"], outcome.summary["origin"]) == (False, "unknown")


@pytest.fixture
def expected(shared_data):
    return json.loads((shared_data / "expected.json").read_text())["files"]


@pytest.mark.parametrize("attempt", [1, 3])
def test_measured_p256(shared_data, expected, attempt):
    names = [f"traces/p256_fpga/attempt{attempt}_{kind}_k.npz" for kind in ("fixed", "random")]
    outcome = tvla(*(shared_data / name for name in names))
    classes = [np.load(shared_data / name)["traces"] for name in names]
    assert_as_expected(outcome, expected[names[0]]["ttest_fixed_vs_random"], *classes)
    assert outcome.verdict == "leak"


def test_measured_kmac_labelled_by_its_keys(shared_data, expected, tmp_path):
    name = "traces/opentitan_kmac_fvsr/traces.npy"
    path = shared_data / name
    keys = str(path.with_name("keylist.npy"))
    with pytest.raises(InputError, match="50 labels for 51 traces"):
        tvla(path, groups=keys, traces=50)
    import_traces([path], tmp_path / "first.ets", traces=50)
    outcome = tvla(tmp_path / "first.ets", groups=keys)
    fixed, traces = np.array([c == "1" for c in expected[name]["is_fixed"]]), np.load(path)[:50]
    assert_as_expected(outcome, expected[name]["ttest"], traces[fixed], traces[~fixed])
    assert outcome.verdict != "leak"


def test_orders_and_limits(tmp_path):
    np.save(tmp_path / "f.npy", NOISE[0] * np.where(np.arange(30) == 7, 4, 1))
    np.save(tmp_path / "r.npy", NOISE[1])
    files = tmp_path / "f.npy", tmp_path / "r.npy"
    assert tvla(*files).verdict == "no-leak"
    (leak,) = tvla(*files, order=2).summary["leaks"]
    assert (leak["sample"], leak["order"]) == (7, 2)
    assert tvla(*files, traces=100).ttest.counts == (100, 100)
    with pytest.raises(InputError, match="has 1,000"):
        tvla(*files, traces=1001)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"traces": NOISE[1, :, :29]}, "unequal trace lengths"),
        ({"traces": NOISE[1].astype(np.int8)}, "one type"),
        ({"traces": NOISE[1], "group": np.arange(1000) % 2}, "more than one class"),
    ],
)
def test_files_that_cannot_be_compared(tmp_path, second, message):
    np.save(tmp_path / "f.npy", NOISE[0])
    np.savez(tmp_path / "r.npz", **second)
    with pytest.raises(InputError, match=message):
        tvla(tmp_path / "f.npy", tmp_path / "r.npz")


def test_one_file_is_not_both_classes(tmp_path):
    np.save(tmp_path / "f.npy", NOISE[0])
    with pytest.raises(InputError, match="both classes"):
        tvla(tmp_path / "f.npy", tmp_path / "f.npy")


def test_classes_with_a_trace_in_each_column_are_not_taken_by_rows(tmp_path):
    classes = NOISE + 3 * np.sin(np.arange(30))
    classes[0, :, 7] += 0.5
    paths = tmp_path / "f.npy", tmp_path / "r.npy"
    for path, traces in zip(paths, classes, strict=True):
        np.save(path, traces.T)
    with pytest.raises(InputError, match="--layout columns"):
        tvla(*paths)
    with pytest.raises(InputError, match="--layout columns"):
        import_traces(paths[:1], tmp_path / "both.ets", random=paths[1:])
    assert tvla(*paths, reading=Reading(layout="rows")).verdict != "leak"
    assert tvla(*paths, reading=Reading(layout="columns")).summary["leaks"][0]["sample"] == 7


def test_one_class_twice_is_refused(tmp_path):
    for name in "a.npy", "copy.npy":
        np.save(tmp_path / name, NOISE[0])
    with pytest.raises(InputError, match="the same traces"):
        tvla(tmp_path / "a.npy", tmp_path / "copy.npy")
    for name, traces in zip(("a.npz", "b.npz"), NOISE, strict=True):
        np.savez(tmp_path / name, traces=traces, group=np.zeros(len(traces), int))
    with pytest.raises(InputError, match="labelled as the fixed class"):
        tvla(tmp_path / "a.npz", tmp_path / "b.npz")


def test_other_labels_do_not_inherit_a_campaigns_coverage(tmp_path):
    run(Campaign(scheme="kummer", traces=200), tmp_path, keep=True)
    np.save(tmp_path / "other.npy", np.arange(200) % 2)
    path = tmp_path / "unprotected.ets"
    assert tvla(path, groups="group").summary["coverage"]["test"] == "point"
    assert tvla(path, groups=str(tmp_path / "other.npy")).summary["coverage"] is None
