"""Import and export. Each export is read back by its own ecosystem's library."""

import json
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import stats

from ladderlab.tracesets.files import open_traces

RNG = np.random.default_rng(1)
CODES = RNG.integers(20, 240, (40, 25)).astype(np.uint8)
GROUPS = RNG.permutation(40).astype(np.uint8) % 2
POINTS = RNG.integers(0, 256, (40, 32), np.uint8)
VERSION_1 = Path(__file__).parents[1] / "tracesets" / "formats" / "version1.ets"


@pytest.fixture
def done(cli):
    np.savez("a.npz", traces=CODES, group=GROUPS, point=POINTS)

    def call(*arguments):
        result = cli(*arguments, "--json")
        assert result.status == 0, result.err
        return json.loads(result.out, parse_constant=pytest.fail)

    return call


def samples(path):
    return np.vstack(list(open_traces(path).batches()))


def test_folders_of_csv_give_scipys_t_directly_and_after_import(done, cli):
    for index, (codes, group) in enumerate(zip(CODES, GROUPS, strict=True)):
        Path(folder := ("fixed", "random")[group]).mkdir(exist_ok=True)
        unit, factor = ("mV", 1000) if group else ("V", 1)
        rows = "".join(f"{t},5;0,5;{int(code) * factor},0\n" for t, code in enumerate(codes))
        Path(folder, f"w{index}.csv").write_text(f"Zeit;Kanal A;Kanal B\n(us);(V);({unit})\n{rows}")
    assert "2 channels: Kanal A (V), Kanal B (V)" in cli("tvla", "fixed", "random").err
    made = done("import", "fixed", "--random", "random", "--channel", 2, "--out", "b.ets")
    assert (made["fixed_traces"], made["sample_rate"], made["simulated"]) == (20, 1e6, None)
    assert done("info", "fixed", "--channel", 2)["samples"] == 25
    t = stats.ttest_ind(*(CODES[g == GROUPS].astype(float) for g in (0, 1)), equal_var=False)[0]
    for sources in ["b.ets"], ["fixed", "random", "--channel", 2]:
        assert done("tvla", *sources)["max_t"] == pytest.approx(np.abs(t).max())


def test_the_chosen_channel_is_printed(done, cli):
    np.savez("b.npz", CH1=CODES[::-1], CH3=CODES, CH4=CODES // 2, group=GROUPS)
    for command in "info", "tvla", "import --out c.ets", "export --out c.npz":
        out = cli(*command.split(), "b.npz", "--channel", 3).out
        assert re.search(r"^\s*channel:? +CH3$", out, re.IGNORECASE | re.MULTILINE), out
    assert np.array_equal(samples("c.ets"), CODES)


def test_one_sample_over_range_cannot_pass(done):
    rows = [f"{i % 2},{','.join(map(str, row))}" for i, row in enumerate(RNG.normal(size=(900, 9)))]
    for mark, verdict in ("0.5", "no-leak"), ("∞", "inconclusive"):
        text = "\n".join(["group" + ",s" * 9, *rows, "1" + ",0.25" * 8 + f",{mark}\n"])
        Path("a.csv").write_text(text, encoding="utf-8")
        assert done("tvla", "a.csv")["verdict"] == verdict


def test_an_attack_reads_a_trs_file_directly(done):
    swaps = RNG.integers(0, 2, 255)
    steps = RNG.normal(size=(255, 40)) + 6 * np.outer(swaps, np.arange(40) % 9 == 4)
    np.save("steps.npy", steps.astype(np.float32))
    done("export", "steps.npy", "--out", "steps.trs")
    found = done("attack", "cluster", "steps.trs", "--rows-are-steps")["swaps"]
    assert found in ("".join(map(str, swaps)), "".join(map(str, 1 - swaps)))


def test_scared_opens_an_import(done):
    import estraces

    more = {"name": ["λ"] * 40, "gain": 2.5, "ragged": np.array([[1], []], object)}
    np.savez("b.npz", traces=CODES, point=POINTS, **more)
    np.savetxt("labels.txt", GROUPS, header="class")
    made = done("import", "b.npz", "--groups", "labels.txt", "--out", "b.ets")
    assert ["ragged" in text and "pickled" in text for text in made["warnings"]] == [True]
    theirs = estraces.read_ths_from_ets_file("b.ets")
    assert np.array_equal(theirs.samples[:], CODES)
    assert np.array_equal(theirs.point, POINTS)
    assert np.array_equal(np.ravel(theirs.group), GROUPS)
    assert open_traces("b.ets").columns["gain"]() == 2.5


def test_trsfile_reads_an_export(done):
    import trsfile

    done("export", "a.npz", "--out", "b.trs")
    with trsfile.open("b.trs") as theirs:
        assert np.array_equal([trace.samples for trace in theirs], CODES)  # not wrapped at 128
        assert np.array_equal([trace.parameters["point"].value for trace in theirs], POINTS)
        assert [trace.parameters["group"].value[0] for trace in theirs] == GROUPS.tolist()


def test_numpy_reads_an_export(done):
    done("export", VERSION_1, "--out", "b.npz")
    with np.load("b.npz") as theirs, h5py.File(VERSION_1) as ours:
        assert np.array_equal(theirs["traces"], ours["traces"])
        assert np.array_equal(theirs["point"], ours["metadata/point"])
        assert (theirs["volts_offset"], theirs["simulated"]) == (-1.5, True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["my run.cwp", "b.zip"])
def test_chipwhisperer_reads_an_export(done, name):
    import chipwhisperer as cw

    done("export", "a.npz", "--out", name)
    project = cw.open_project(name) if name.endswith(".cwp") else cw.import_project(name)
    assert np.array_equal([trace.wave for trace in project.traces], CODES)
    assert np.array_equal(list(project.textins), POINTS)


@pytest.mark.parametrize("name", ["b.trs", "b.npz", "b.cwp", "b.zip"])
def test_an_export_stays_simulated_scaled_and_labelled(done, name):
    done("export", VERSION_1, "--out", name)
    done("import", name, "--out", "c.ets")
    before, after = open_traces(VERSION_1), open_traces("c.ets")
    assert np.array_equal(samples("c.ets"), samples(VERSION_1))
    assert set(after.columns) == set(before.columns)
    assert all(np.array_equal(after.columns[k](), v()) for k, v in before.columns.items())
    assert {k for k, v in before.attributes.items() if after.attributes[k] != v} == {"provenance"}


def test_preprocessing_is_not_forgotten_on_the_way(done):
    np.save("fixed.npy", CODES[:20] / 1)
    np.save("random.npy", CODES[20:, :24] / 1)
    done("preprocess", "fixed.npy", "window:0,24", "--out", "cut.ets")
    done("export", "cut.ets", "--out", "cut.npz")
    done("import", "random.npy", "--random", "cut.npz", "--out", "both.ets")
    assert "only samples 0 to 23 of 25 were tested" in done("tvla", "both.ets")["warnings"]


def test_rounding_for_trs_is_told_and_never_drowns_the_signal(done, cli):
    np.save("fine.npy", CODES / 7)
    assert "rounded to float32" in done("export", "fine.npy", "--out", "b.trs")["warnings"][0]
    np.save("offset.npy", CODES / 7 + 1e9)
    assert "do not fit float32" in cli("export", "offset.npy", "--out", "c.trs").err
    assert not list(Path().glob("c.*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["import", "a.npz", "--out", "a.npz"], "name a .ets file"),
        (["export", "a.npz", "--out", "a.npz"], "exists already"),
        (["export", "a.npz", "--out", "b.mat"], ".trs or .npz"),
        (["import", "a.npz", "--random", "a.npz", "--out", "b.ets"], "both classes"),
        (["import", "*.npz", "--random", "a.np?", "--out", "b.ets"], "both classes"),
        (["import", "f.npz", "--random", "r1.npz", "r2.npz", "--out", "b.ets"], "in quotes"),
        (["import", "a.npz", "--traces", "41", "--out", "b.ets"], "has 40"),
        (["import", "a.npz", "--channel", "0", "--out", "b.ets"], "no channel 0"),
        (["import", "a.npz", "--column", "k=point[30:40]", "--out", "b.ets"], "lies outside"),
        (["import", "a.npz", "--volts", "--out", "b.ets"], "states no scale"),
        (["import", "*.trc", "--out", "b.ets"], "matches no file"),
    ],
)
def test_bad_input_leaves_nothing(done, cli, arguments, message):
    before = Path("a.npz").read_bytes()
    result = cli(*arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [("a.npz", before)]


STALLED_IMPORT = """
import sys
from ladderlab.campaigns.convert import import_traces
from ladderlab.campaigns.progress import Progress
from ladderlab.tracesets import traceset
traceset.BATCH_BYTES = 100
class Stall(Progress):
    def advance(self, task, done, total):
        print("writing", flush=True)
        sys.stdin.read()
import_traces(["a.npz"], "b.ets", progress=Stall())
"""


def test_a_killed_import_leaves_no_file_that_looks_finished(done, cli):
    before = Path("a.npz").read_bytes(), Path("a.npz").stat().st_mtime_ns
    command = [sys.executable, "-c", STALLED_IMPORT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline().strip() == b"writing"
        child.kill()
    (left,) = set(Path().iterdir()) - {Path("a.npz")}
    assert left.match("b.ets.*.tmp")
    Path("renamed.ets").write_bytes(left.read_bytes())
    assert cli("info", "renamed.ets").status == 2
    done("import", "a.npz", "--out", "b.ets")
    assert np.array_equal(samples("b.ets"), CODES)
    assert not left.exists()
    assert before == (Path("a.npz").read_bytes(), Path("a.npz").stat().st_mtime_ns)
