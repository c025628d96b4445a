"""Records, two classes in a file, three axes, bare samples, and what options state."""

import json

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from ladderlab import InputError
from ladderlab.campaigns.convert import import_traces
from ladderlab.cli.main import main
from ladderlab.tracesets.files import open_traces
from ladderlab.tracesets.groups import read_groups
from ladderlab.tracesets.reading import Reading

RNG = np.random.default_rng(0)
CODES = RNG.integers(-100, 100, (12, 40)).astype(np.int16)
KEYS = RNG.integers(0, 256, (12, 16)).astype(np.uint8)


def save(path, **arrays):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".mat":
        savemat(path, arrays)
    elif path.suffix == ".npy":
        np.save(path, *arrays.values())
    else:
        (np.savez_compressed if path.stem == "packed" else np.savez)(path, **arrays)
    return path


def records(**fields):
    values = np.empty(12, [(name, each.dtype, each.shape[1:]) for name, each in fields.items()])
    for name, each in fields.items():
        values[name] = each
    return values


FILES = ["a.npy", "a.npz", "packed.npz", "a.h5"]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("field", ["trace", "power"])
def test_traces_in_a_field(tmp_path, read, name, field):
    data = records(key=KEYS, **{field: CODES}, group=np.arange(12) % 2)
    traces, samples = read(save(tmp_path / name, data=data))
    assert np.array_equal(samples, CODES)
    assert set(traces.columns) == {"key", "group"}
    assert np.array_equal(traces.columns["key"](), KEYS)
    assert read_groups(traces).tolist() == [0, 1] * 6


@pytest.mark.parametrize("name", FILES[1:])
def test_records_beside_the_traces(tmp_path, read, name):
    arrays = {"power": CODES, "key": KEYS + 1, "more": records(key=KEYS, nonce=KEYS)}
    traces, samples = read(save(tmp_path / name, **arrays))
    assert np.array_equal(samples, CODES)
    assert set(traces.columns) == {"key", "more_key", "nonce"}
    assert np.array_equal(traces.columns["more_key"](), KEYS)


@pytest.mark.parametrize(("values", "column"), [(KEYS, "values"), (records(key=KEYS), "key")])
def test_lascar(tmp_path, read, values, column):
    traces, samples = read(save(tmp_path / "a.h5", leakages=CODES, values=values))
    assert np.array_equal(samples, CODES)
    assert np.array_equal(traces.columns[column](), KEYS)


@pytest.mark.parametrize(
    ("name", "form"),
    [("a.npz", "{}"), ("a.npz", "traces_{}"), ("a.mat", "{}_traces"), ("a.h5", "{}/traces")],
)
def test_both_classes_in_one_file(tmp_path, read, name, form):
    arrays = {form.format("random"): CODES[5:], form.format("fixed"): CODES[:5]}
    arrays |= {"fixed_key": KEYS[:5], "random_key": KEYS[5:], "sample_rate": 1e6}
    traces, samples = read(save(tmp_path / name, **arrays))
    assert np.array_equal(samples, CODES)
    assert read_groups(traces).tolist() == [0] * 5 + [1] * 7
    assert np.array_equal(traces.columns["key"](), KEYS)
    assert traces.attributes["sample_rate"] == 1e6


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.mat"])
def test_the_first_traces_of_both_classes_are_refused(tmp_path, name):
    path = save(tmp_path / name, fixed=CODES[:5], random=CODES[5:])
    with pytest.raises(InputError, match="--traces would take the fixed class first"):
        open_traces(path, 4)
    assert open_traces(path, 4, Reading(channel="random")).traces == 7


@pytest.mark.parametrize(("name", "form"), [("a.npz", "{}"), ("a.h5", "{}/traces")])
def test_classes_imported_one_by_one_meet_again(tmp_path, name, form):
    arrays = {form.format("fixed"): CODES[:5], form.format("random"): CODES[5:]}
    path, outs = save(tmp_path / name, **arrays), []
    for channel in "fixed", "random":
        outs.append(out := tmp_path / f"{channel}.ets")
        import_traces([path], out, reading=Reading(channel=channel))
    done = import_traces(outs[:1], tmp_path / "both.ets", random=outs[1:], traces=4)
    assert (done["fixed_traces"], done["random_traces"]) == (4, 4)


def test_inputs_named_after_the_classes_are_no_traces(tmp_path, read):
    path = save(tmp_path / "a.npz", traces=CODES, fixed=KEYS[:6], random=KEYS[6:])
    assert np.array_equal(read(path)[1], CODES)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("order", "CF")
def test_steps_follow_each_other(tmp_path, read, name, order):
    path = save(tmp_path / name, traces=np.asarray(CODES.reshape(12, 5, 8), order=order))
    assert np.array_equal(read(path)[1], CODES)
    with pytest.raises(InputError, match="first axis"):
        read(path, layout="columns")


def test_tektronix_hdf5(tmp_path, read):
    volts = (CODES[0] / 8).astype(np.float32)
    traces, samples = read(save(tmp_path / "a.h5", Data=volts, Spacing=[4e-9], StartTime=[-1e-6]))
    assert (samples.tolist(), traces.attributes["sample_rate"]) == ([volts.tolist()], 2.5e8)
    assert {name: column().tolist() for name, column in traces.columns.items()} == {
        "start_time": [-1e-6]
    }


@pytest.mark.parametrize("name", ["a.bin", "a.dat", "a.raw", "a.trc", "a.i16"])
@pytest.mark.parametrize(("stated", "dtype"), [("int16", "<i2"), (">i2", ">i2"), ("f4", "<f4")])
def test_bare_samples(tmp_path, read, name, stated, dtype):
    CODES.astype(dtype).tofile(path := tmp_path / name)
    assert np.array_equal(read(path, dtype=stated, samples=40)[1], CODES)
    for options in {}, {"dtype": stated}, {"dtype": stated, "samples": 41}:
        with pytest.raises(InputError, match=r"--dtype.*--samples"):
            read(path, **options)


def test_a_header_is_never_read_as_samples(tmp_path, read, write):
    for path in save(tmp_path / "a.npy", traces=CODES), write.trc(tmp_path / "a.trc", CODES):
        with pytest.raises(InputError, match="leave out --dtype"):
            read(path, dtype="int8", samples=1)


def test_options_state_what_a_file_leaves_open(tmp_path, capsys, monkeypatch):
    path = save(tmp_path / "a.npy", traces=CODES)
    options = ["--json", "--rails", "-99,99", "--sample-rate", "5e6", "--measured"]
    monkeypatch.setattr("sys.argv", ["ladderlab", "info", str(path), *options])
    with pytest.raises(SystemExit, match="0"):
        main()
    facts = json.loads(capsys.readouterr().out)
    assert (facts["rails"], facts["sample_rate"], facts["simulated"]) == ([-99, 99], 5e6, False)


def test_stated_rails_are_codes(tmp_path, read):
    path = save(tmp_path / "a.npz", traces=CODES, volts_per_code=0.5)
    assert np.array_equal(np.isinf(read(path, rails=(-90, 90), volts=True)[1]), abs(CODES) >= 90)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rails": (5, 5)}, "lowest and then highest"),
        ({"rails": (-0.5, 0.5)}, "whole numbers"),
        ({"rails": (0, 65535)}, "to 32767"),
        ({"sample_rate": float("nan")}, "samples a second"),
        ({"sample_rate": 2e6}, r"states a sample rate of 1e\+06"),
        ({"measured": True}, "holds simulated traces"),
        ({"dtype": "object"}, "takes one of"),
    ],
)
def test_untrue_statements_are_refused(tmp_path, options, message):
    ours = json.dumps({"format_version": 1, "simulated": True, "sample_rate": 1e6})
    path = save(tmp_path / "a.npz", traces=CODES, ladderlab=ours)
    with pytest.raises(InputError, match=message):
        open_traces(path, None, Reading(**options))
