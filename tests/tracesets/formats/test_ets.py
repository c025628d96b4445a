import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.tracesets.disk import check_room, replacing
from ladderlab.tracesets.files import open_traces
from ladderlab.tracesets.formats.ets import read_tiles
from ladderlab.tracesets.groups import read_groups
from ladderlab.tracesets.samplemap import SampleMap, Site, Span
from ladderlab.tracesets.source import TraceFormat
from ladderlab.tracesets.writer import TraceWriter, part_path

FORM = TraceFormat(6, np.dtype(np.int16), (-512, 511), 1e6, 0.25, -1.5)
MAP = SampleMap(
    (Span(0, "ladder", 0, "swap"), Span(4, "ladder", 1, "t1", "ladder.c:7")),
    (Site(0x100, "eors r0, r1", "swap", "ladder.c", 3), Site(0x102, "nop")),
    np.array([0, 1, 0, 1, 1, 0], np.uint32),
)
ATTRIBUTES = {
    "scheme": "x25519",
    "simulated": True,
    "seed": 7,
    "public_key": "00ff10",
    "campaign": {"description": "λ", "steps": [0, 2]},
    "provenance": {"image_sha256": "ab"},
}
TRACES = np.arange(48, dtype=np.int16).reshape(8, 6) * 13 - 300
GROUPS = np.array([0, 1, 1, 0, 1, 0, 0, 1], np.uint8)
POINTS = np.arange(24, dtype=np.uint8).reshape(8, 3)


def writer(path, attributes=ATTRIBUTES):
    return TraceWriter(path, 8, FORM, {"point": 3, "randomness": 0}, attributes, MAP)


def fill(out, stop=8):
    for first in range(out.finished, stop, 2):
        rows = slice(first, first + 2)
        out.write_tile(first, 0, TRACES[rows, :4])
        out.write_tile(first, 4, TRACES[rows, 4:])
        out.commit(GROUPS[rows], {"point": POINTS[rows], "randomness": POINTS[rows, :0]})


@pytest.fixture
def finished(tmp_path):
    with writer(tmp_path / "a.ets") as out:
        fill(out)
        out.finish()
    return tmp_path / "a.ets"


def assert_whole(path):
    traces = open_traces(path)
    assert np.array_equal(np.vstack(list(traces.batches())), TRACES)
    assert np.array_equal(read_groups(traces), GROUPS)
    assert np.array_equal(traces.columns["point"](), POINTS)
    assert traces.attributes == ATTRIBUTES | {
        "format_version": 1,
        "sample_rate": 1e6,
        "volts_per_code": 0.25,
        "volts_offset": -1.5,
        "rails": [-512, 511],
    }
    assert (traces.simulated, traces.rails) == (True, (-512, 511))
    assert [traces.sample_map.locate(i) for i in range(6)] == [MAP.locate(i) for i in range(6)]


def test_round_trip(finished):
    assert_whole(finished)
    assert list(finished.parent.iterdir()) == [finished]


def test_a_version_1_file_opens_in_every_release():
    assert_whole(Path(__file__).with_name("version1.ets"))  # never regenerate this file


def test_a_version_1_import_opens_in_every_release():
    traces = open_traces(Path(__file__).with_name("version1-imported.ets"))  # nor this one
    assert np.array_equal(np.vstack(list(traces.batches())), TRACES)
    assert np.array_equal(read_groups(traces), GROUPS)
    assert traces.columns["file"]().tolist() == [b"C1Trace%d.trc" % i for i in range(8)]
    assert traces.columns["start_time"]().tolist() == [-1e-6] * 8
    scale = [traces.attributes[key] for key in ("sample_rate", "volts_per_code", "volts_offset")]
    assert (scale, traces.simulated) == ([1e9, 0.25, -1], None)
    assert traces.attributes["provenance"]["source"] == {"paths": ["run"], "format": "lecroy"}


def test_resumes_after_the_last_commit(tmp_path):
    path = tmp_path / "a.ets"
    with writer(path) as out:
        fill(out, stop=4)
        out.write_tile(4, 0, -TRACES[4:6])
    with writer(path) as out:
        assert out.finished == 4
        tiles = []
        read_tiles(part_path(path), range(1, 4), lambda _, tile: tiles.append(tile))
        assert np.array_equal(np.hstack(tiles), TRACES[1:4])
        fill(out)
        out.finish()
    assert_whole(path)


KILLED_WRITER = """
import os, runpy, sys
from pathlib import Path
tests = runpy.run_path(sys.argv[1])
with tests["writer"](Path(sys.argv[2])) as out:
    tests["fill"](out, stop=int(sys.argv[3]))
    out.write_tile(out.finished, 0, -tests["TRACES"][:2])
    print("ready", flush=True)
    sys.stdin.read()
"""


def test_a_killed_writer_keeps_what_it_committed(tmp_path):
    path = tmp_path / "a.ets"
    for stop in (0, 2, 6):
        command = [sys.executable, "-c", KILLED_WRITER, __file__, path, str(stop)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            assert child.stdout.readline().strip() == b"ready"
            child.kill()
        with writer(path) as out:
            assert out.finished == stop
    with writer(path) as out:
        fill(out)
        out.finish()
    assert_whole(path)


@pytest.mark.parametrize("writes", range(10))
def test_a_disk_that_fills_at_any_write_loses_no_committed_trace(tmp_path, writes):
    with writer(tmp_path / "a.ets") as out:
        budget, write = iter(range(writes)), out._write

        def failing(*arguments):
            if next(budget, None) is None:
                raise OSError("disk full")
            write(*arguments)

        out._write = failing
        with pytest.raises(OSError, match="disk full"):
            fill(out)
    with writer(tmp_path / "a.ets") as out:
        assert out.finished == writes // 5 * 2
        fill(out)
        out.finish()
    assert_whole(tmp_path / "a.ets")


def test_an_unfinished_file_does_not_pass_under_any_name(tmp_path):
    path = tmp_path / "a.ets"
    with writer(path) as out:
        fill(out, stop=6)
        with pytest.raises(ValueError, match="6 of 8"):
            out.finish()
    for name in (path, part_path(path)):
        with pytest.raises(InputError, match="unfinished"):
            open_traces(name)
    salvaged = open_traces(part_path(path), first=6)
    assert len(np.vstack(list(salvaged.batches()))) == len(salvaged.columns["group"]()) == 6
    with pytest.raises(InputError, match="--traces 6"):
        open_traces(part_path(path), first=7)
    with pytest.raises(InputError, match="6 of 8"):
        open_traces(part_path(path).rename(path))


def test_a_cut_off_file_is_refused(finished):
    data = finished.read_bytes()
    for size in (0, 100, len(data) // 2, len(data) - 1):
        finished.write_bytes(data[:size])
        with pytest.raises(InputError, match="cut off"):
            open_traces(finished)


def test_a_newer_format_is_refused(finished):
    with h5py.File(finished, "r+") as file:
        file.attrs["format_version"] = 2
        del file["traces"]
    with pytest.raises(InputError, match=r"version 2.*upgrade"):
        open_traces(finished)


def test_never_mixes_or_overwrites(finished, tmp_path):
    with pytest.raises(InputError, match="exists"):
        writer(finished)
    with writer(tmp_path / "b.ets") as out:
        fill(out, stop=2)
    with pytest.raises(InputError, match="another campaign"):
        TraceWriter(tmp_path / "b.ets", len(TRACES) + 1, FORM, {}, ATTRIBUTES)


def test_a_tile_cannot_spill_into_its_neighbours(tmp_path):
    with writer(tmp_path / "a.ets") as out:
        for first, sample, tile in ((7, 0, TRACES[:2]), (0, 1, TRACES), (0, 0, TRACES * 1.0)):
            with pytest.raises(ValueError, match="is not in traces"):
                out.write_tile(first, sample, tile)


def test_reads_a_file_of_scared(shared_data):
    traces = open_traces(shared_data / "traces/ets/dpa_v2_cpa_e2e.ets")
    assert (traces.traces, traces.samples, traces.simulated) == (15000, 50, None)
    assert np.vstack(list(traces.batches())).mean() == pytest.approx(256.41246133333334)


def test_room_is_checked_for_a_folder_yet_to_be_made(tmp_path):
    check_room(tmp_path / "new" / "run", 1)
    with pytest.raises(InputError, match="needs 1,000 PB"):
        check_room(tmp_path / "new" / "run", 10**18)


def test_a_failed_replacement_keeps_the_old_file(tmp_path):
    path = tmp_path / "results.json"
    path.write_text("old")

    def fail():
        with replacing(path) as scratch:
            scratch.write_text("half")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        fail()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
