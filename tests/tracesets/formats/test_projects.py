"""The trace stores of ChipWhisperer, ot-sca, SMAesH, pyecsca and ELMO."""

import hashlib
import json
import shutil
import sqlite3
import tracemalloc
import uuid
from contextlib import closing

import h5py
import numpy as np
import pytest
import zarr

from ladderlab import InputError
from ladderlab.campaigns.convert import export_traces
from ladderlab.tracesets.files import Stored, open_traces
from ladderlab.tracesets.reading import Reading

RNG = np.random.default_rng(0)
CODES = RNG.integers(1, 4000, (13, 40)).astype("<u2")
KEYS = RNG.integers(0, 256, (13, 16)).astype(np.uint8)


def chipwhisperer(path, codes=CODES, height=5, **options):
    """Written by zarr, with more rows than traces."""
    group = zarr.create_group(str(path))
    group.attrs.update(len=len(codes), plaintexts={"exists": 0}, keys={"exists": 1})
    for name, values in ("traces", codes), ("keys", np.resize(KEYS, (len(codes), 16))):
        form = {"chunks": (height, values.shape[1]), "compressors": None} | options
        shape = len(values) + 7, values.shape[1]
        group.create_array(name, shape=shape, dtype=values.dtype, **form)[: len(values)] = values
    return path


@pytest.mark.parametrize("options", [{}, {"compressors": "auto"}, {"chunks": (4, 9)}])
@pytest.mark.parametrize("zipped", [None, ".", "p"])
def test_chipwhisperer_7(tmp_path, read, options, zipped):
    path = chipwhisperer(tmp_path / "p", **options)
    if zipped:
        path = shutil.make_archive(path, "zip", path if zipped == "." else tmp_path, zipped)
    traces, samples = read(path)
    assert np.array_equal(samples, CODES)
    assert list(traces.columns) == ["key"]
    assert np.array_equal(traces.columns["key"](), KEYS)


def test_a_project_in_one_chunk_is_streamed(tmp_path):
    path = chipwhisperer(tmp_path / "p", np.ones((4000, 1000), "i2"), 4000)
    traces = open_traces(path)
    tracemalloc.start()
    total = sum(int(batch.sum()) for batch in traces.read(50))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (total, peak < 1e6) == (4_000_000, True)
    assert path / "traces/c/0/0" in Stored((path,)).files()


def test_a_lost_or_short_chunk_is_refused(tmp_path):
    chunk = chipwhisperer(tmp_path / "p") / "traces/c/1/0"
    chunk.write_bytes(chunk.read_bytes()[:-2])
    with pytest.raises(InputError, match="398 of 400 bytes"):
        open_traces(tmp_path / "p")
    chunk.unlink()
    with pytest.raises(InputError, match="lacks traces/c/1/0"):
        open_traces(tmp_path / "p")


@pytest.mark.parametrize("again", ["config_0_.cfg", r"..\traces\config_0_.cfg", "copy.cfg"])
def test_a_segment_listed_twice_is_refused(tmp_path, again):
    np.save(tmp_path / "a.npy", CODES)
    export_traces(tmp_path / "a.npy", path := tmp_path / "p.cwp")
    shutil.copy(tmp_path / "p_data/traces/config_0_.cfg", tmp_path / "p_data/traces/copy.cfg")
    path.write_text(f"{path.read_text()}tracefile1 = p_data/traces/{again}\n")
    with pytest.raises(InputError, match="same traces as tracefile0 and as tracefile1"):
        open_traces(path)
    path.write_text(f"{path.read_text()}enabled1 = False\n")
    assert open_traces(path).traces == 13


def otsca(path, change="SELECT 1"):
    with closing(sqlite3.connect(path)) as database, database:
        names = "wave BLOB, plaintext BLOB, ciphertext BLOB, key BLOB, x_pos INT, y_pos INT"
        database.execute(f"CREATE TABLE traces (trace_id INTEGER PRIMARY KEY, {names})")
        rows = [(3 * i, CODES[i].tobytes(), KEYS[i].tobytes(), i) for i in range(12, -1, -1)]
        database.executemany("INSERT INTO traces VALUES (?, ?, NULL, NULL, ?, ?, 0)", rows)
        database.execute(change)
    return path


def test_ot_sca(tmp_path, read):
    traces, samples = read(path := otsca(tmp_path / "run #1.db"))
    assert np.array_equal(samples, CODES)
    assert list(traces.columns) == ["key", "x_pos", "y_pos"]
    assert np.array_equal(traces.columns["key"](), KEYS)
    assert traces.columns["x_pos"]().tolist() == list(range(13))
    assert np.array_equal(read(path, dtype="int8")[1], CODES.view(np.int8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE traces SET wave = NULL WHERE trace_id = 6", "without samples"),
        ("UPDATE traces SET wave = x'0000' WHERE trace_id = 6", "unequal lengths"),
        ("UPDATE traces SET wave = x'000000'", "--dtype"),
        ("UPDATE traces SET key = NULL WHERE trace_id = 6", "has gaps"),
        ("DELETE FROM traces", "no traces"),
        ("DROP TABLE traces", "not an ot-sca"),
    ],
)
def test_ot_sca_refusals(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        open_traces(otsca(tmp_path / "run.db", change)).columns["key"]()


def smaesh(folder):
    chunks = {}
    for name, rows in ("b", slice(3)), ("a", slice(3, 9)), ("c", slice(9, 13)):
        chunks[name] = {"nexec": len(CODES[rows]), "files": {}}
        for field, values in ("traces", CODES), ("umsk_key", KEYS):
            (folder / field).mkdir(exist_ok=True)
            np.save(file := folder / field / f"{name}.npy", values[rows])
            digest = f"sha256-{hashlib.sha256(file.read_bytes()).hexdigest()}"
            chunks[name]["files"][field] = {"path": f"{field}/{name}.npy", "hash": digest}
    about = {"about": "SIMPLE-DATASET-MANIFEST", "version": "1.0", "chunks": chunks}
    (folder / "manifest.json").write_text(json.dumps(about | {"metadata": {"sample_rate": 5e9}}))
    return folder


@pytest.mark.parametrize("name", ["", "manifest.json"])
def test_smaesh_in_the_order_of_its_manifest(tmp_path, read, name):
    traces, samples = read(smaesh(tmp_path) / name)
    assert np.array_equal(samples, CODES)
    assert np.array_equal(traces.columns["umsk_key"](), KEYS)
    assert traces.attributes["sample_rate"] == 5e9
    assert len(Stored((tmp_path / name,)).files()) == 7


def test_a_partial_or_damaged_smaesh_set(tmp_path, read):
    (smaesh(tmp_path) / "traces/a.npy").unlink()
    traces, samples = read(tmp_path)
    assert np.array_equal(samples, np.delete(CODES, slice(3, 9), 0))
    assert np.array_equal(traces.columns["umsk_key"](), np.delete(KEYS, slice(3, 9), 0))
    assert traces.attributes["provenance"]["files"]["not_read"] == ["missing chunk a"]
    np.save(tmp_path / "traces/c.npy", CODES[9:] + 1)
    with pytest.raises(InputError, match="SHA-256"):
        read(tmp_path)


@pytest.mark.parametrize("source", ["keys", "keys/*.npy"])
def test_a_column_in_chunks(tmp_path, source):
    np.save(tmp_path / "a.npy", CODES)
    (tmp_path / "keys").mkdir()
    np.save(tmp_path / "keys/2.npy", KEYS[:4])
    np.save(tmp_path / "keys/10.npy", KEYS[4:])
    stored = Stored((tmp_path / "a.npy",), Reading(columns=(f"k={tmp_path / source}",)))
    assert np.array_equal(stored.absolute().open().columns["k"](), KEYS)
    assert len(stored.files()) == 3
    with pytest.raises(InputError, match="neither a file nor a column"):
        open_traces(tmp_path / "a.npy", None, Reading(columns=("k=absent.npy",)))


@pytest.mark.parametrize("order", ["tracked", "listed", "lost"])
def test_pyecsca_in_the_order_of_capture(tmp_path, read, order):
    names = [str(uuid.UUID(bytes=key.tobytes())) for key in KEYS]
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        group = file.create_group("traces", track_order=True) if order == "tracked" else file
        group.update(zip(names, CODES, strict=True))
        group[names[0]].attrs["key"] = np.void(b"cos\nabort\n(tR.")
        if order == "listed":
            group.attrs["_ordering"] = names
    if order == "lost":
        with pytest.raises(InputError, match="does not record the order"):
            read(path)
    else:
        assert np.array_equal(read(path)[1], CODES)


@pytest.mark.parametrize("binary", [False, True])
def test_elmo(tmp_path, read, binary):
    power = RNG.normal(0, 0.01, (3, 40))
    for number, row in enumerate(power, 1):
        path = tmp_path / f"trace{number:05}.trc"
        path.write_bytes(row.tobytes() if binary else b"".join(b"%.40f\n" % v for v in row))
    traces, samples = read(tmp_path)
    assert np.array_equal(samples, power)
    assert traces.simulated


def test_a_damaged_lecroy_file_is_not_taken_for_elmos(tmp_path, write):
    path = write.trc(tmp_path / "trace00001.trc", CODES[0, :39].astype("i2"), prefix=b"")
    path.write_bytes(b"X" + path.read_bytes()[1:])
    assert path.stat().st_size % 8 == 0
    with pytest.raises(InputError, match="no LeCroy waveform"):
        open_traces(path)
