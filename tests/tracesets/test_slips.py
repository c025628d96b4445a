"""Sources that would give a wrong verdict if they were taken as they come."""

import shutil

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from ladderlab import InputError
from ladderlab.campaigns.convert import export_traces, import_traces
from ladderlab.campaigns.tvla import tvla
from ladderlab.tracesets import layout
from ladderlab.tracesets.files import open_traces
from ladderlab.tracesets.reading import Reading

RNG = np.random.default_rng(0)
GROUPS = RNG.permutation(200) % 2
TRACES = RNG.normal(0, 1, (200, 60)) + 5 * np.sin(np.arange(60) / 2.5)
TRACES[GROUPS == 0, 35] += 2


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("limit", [None, 100, 199])
@pytest.mark.parametrize("labels", [GROUPS[1:], np.r_[0, GROUPS]], ids=["lost", "heading"])
def test_a_limit_does_not_hide_that_labels_slipped(labels, limit):
    np.savez("a.npz", traces=TRACES, group=labels)
    message = f"{len(labels)} labels for"
    with pytest.raises(InputError, match=message):
        tvla("a.npz", traces=limit)
    with pytest.raises(InputError, match=message):
        import_traces(["a.npz"], "a.ets", groups="group", traces=limit)
    if limit != len(labels):  # which is how users say that the last traces are left over
        import_traces(["a.npz"], "b.ets", traces=limit)
        export_traces("a.npz", "b.npz", traces=limit)
        for name in "b.ets", "b.npz":
            with pytest.raises(InputError, match=message):
                tvla(name)


def test_traces_that_are_left_over_can_be_dropped():
    np.savez("a.npz", traces=TRACES, group=GROUPS[:150])
    with pytest.raises(InputError, match="import --traces 150"):
        tvla("a.npz")
    import_traces(["a.npz"], "a.ets", traces=150)
    assert tvla("a.ets").summary["leaks"][0]["sample"] == 35


def save(name, values):
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file["traces"] = values
    elif name.endswith(".mat"):
        savemat(name, {"traces": values})
    else:
        {"npy": np.save, "npz": np.savez_compressed, "txt": np.savetxt}[name[-3:]](name, values)


@pytest.mark.parametrize("suffix", ["npy", "npz", "h5", "mat", "txt"])
@pytest.mark.parametrize(("before", "after", "baseline"), [(600, 0, 0), (300, 500, 1)])
def test_traces_in_columns_are_seen_among_idle_samples(suffix, before, after, baseline):
    rng = np.random.default_rng(1)
    padded = np.hstack([rng.normal(size=(200, before)), TRACES, rng.normal(size=(200, after))])
    padded += rng.normal(0, baseline, (200, 1))
    names = f"f.{suffix}", f"r.{suffix}"
    for group, name in enumerate(names):
        save(name, padded[group == GROUPS].T)
    with pytest.raises(InputError, match="--layout columns"):
        tvla(*names)
    assert tvla(*names, reading=Reading(layout="columns")).ttest.counts == (100, 100)
    for group, name in enumerate(names):
        save(name, padded[group == GROUPS])
    assert tvla(*names).ttest.counts == (100, 100)


def test_a_large_matrix_is_looked_at_in_many_places(monkeypatch):
    monkeypatch.setattr(layout, "_VALUES", 20_000)
    padded = np.hstack([np.random.default_rng(1).normal(size=(200, 900)), TRACES])
    for group, name in enumerate(("f.npy", "r.npy")):
        np.save(name, padded[group == GROUPS].T)
        import_traces([name], f"{name[0]}.ets")
    for names in ("f.npy", "r.npy"), ("f.ets", "r.ets"):
        with pytest.raises(InputError, match="--layout columns"):
            tvla(*names)
    with pytest.raises(InputError, match="import its source again"):
        tvla("f.ets", "r.ets", reading=Reading(layout="columns"))


@pytest.mark.parametrize("idle", [140, 100])
def test_labels_beside_traces_in_columns(idle):
    padded = np.hstack([np.random.default_rng(1).normal(size=(200, idle)), TRACES])
    np.savez("a.npz", traces=padded.T, group=GROUPS)
    with pytest.raises(InputError, match="--layout columns"):
        tvla("a.npz")
    leaks = tvla("a.npz", reading=Reading(layout="columns")).summary["leaks"]
    assert leaks[0]["sample"] == idle + 35


def test_a_drift_in_both_classes_is_no_waveform():
    for group, name in enumerate(("f.npy", "r.npy")):
        np.save(name, TRACES[group == GROUPS] + np.arange(100)[:, None])
    assert tvla("f.npy", "r.npy").ttest.counts == (100, 100)


@pytest.mark.parametrize("rows", [200, 50], ids=["a copy", "an earlier save"])
def test_copies_are_not_joined(rows):
    np.savez("0.npz", traces=TRACES, group=GROUPS)
    np.savez("1.npz", traces=-TRACES, group=GROUPS)
    assert open_traces("?.npz").traces == 400
    np.savez_compressed("2.npz", traces=TRACES[:rows], group=GROUPS[:rows])
    with pytest.raises(InputError, match=r"0.npz and 2.npz start with the same traces"):
        tvla("?.npz")


def test_traces_without_noise_are_no_copies():
    for index in 0, 1:
        np.save(f"{index}.npy", TRACES[[0, 0, 1 + index, 0]])
        np.save(f"fixed{index}.npy", TRACES[[0, 0, 0]])
    assert (open_traces("?.npy").traces, open_traces("fixed?.npy").traces) == (8, 6)


def test_a_file_is_not_copied_into_the_other_class():
    for index, trace in enumerate(TRACES[:20]):
        np.save(f"{'fr'[index % 2]}{index}.npy", trace)
    shutil.copy("f18.npy", "r21.npy")
    with pytest.raises(InputError, match=r"r21.npy is a copy of .*f18.npy"):
        tvla("f*.npy", "r*.npy")


@pytest.mark.parametrize(
    ("names", "wanted", "index"),
    [
        (["CH1 Volt", "CH3 Volt", "CH4 Volt"], [3, "3", "CH3", "ch3", "C3", "CH3 Volt"], 1),
        (["CH 2", "CH 1"], [1, "CH1"], 1),
        (["Channel B (V)", "Channel D (mV)"], [2, "B", "Channel B"], 0),
        (["Waveforms/Channel 2/Channel 2Data", "Waveforms/Channel 4/Channel 4Data"], [2], 0),
        (["MATH", "CH1"], [1], 1),
        (["MATH", "CH1"], ["MATH"], 0),
        (["C2"], [2, None], 0),
        (["power (mV)", "em (mV)"], [2, "em"], 1),
        (["CH1", "CH1"], [2], 1),
    ],
)
def test_a_channel_number_is_the_instruments(names, wanted, index):
    assert {Reading(channel).pick("a", names) for channel in wanted} == {index}


@pytest.mark.parametrize("names", [["CH1", "CH3"], ["A", "C"], ["2 maximum", "2 minimum"], ["C1"]])
def test_a_number_never_falls_back_on_a_position(names):
    with pytest.raises(InputError, match="no channel 2"):
        Reading(2).pick("a", names)
