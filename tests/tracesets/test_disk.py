"""Saving beside another writer, and on a disk that takes no more."""

import subprocess
import sys

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.tracesets import open_traces
from ladderlab.tracesets.disk import replacing
from ladderlab.tracesets.store import WRITERS, store


def test_two_saves_to_one_name_do_not_mix(tmp_path):
    path = tmp_path / "results.json"
    with replacing(path) as slow:
        slow.write_text("slow")
        with replacing(path) as quick:
            quick.write_text("quick")
        assert path.read_text() == "quick"
    assert [file.read_text() for file in tmp_path.iterdir()] == ["slow"]


@pytest.mark.parametrize("suffix", WRITERS)
def test_of_two_exports_to_one_name_the_later_is_refused(tmp_path, suffix):
    out, sets = tmp_path / f"out{suffix}", []
    for value in 1, 2:
        np.save(tmp_path / f"{value}.npy", np.full((3, 10 + value), value, np.int16))
        sets.append(open_traces(tmp_path / f"{value}.npy"))

    def overtake(done):
        if not out.exists():
            store(sets[1], out, lambda done: None)

    with pytest.raises((InputError, OSError)):
        store(sets[0], out, overtake)
    assert np.vstack(list(open_traces(out).batches())).tolist() == [[2] * 12] * 3
    assert not list(tmp_path.glob("*.tmp"))


# In a process of its own, since HDF5 may crash at a failed write or only at the exit after it.
LIMITED = """
import errno, resource, sys
from pathlib import Path
import numpy as np
from ladderlab.tracesets import open_traces
from ladderlab.tracesets.formats.ets import update_attributes
from ladderlab.tracesets.source import TraceFormat
from ladderlab.tracesets.store import WRITERS, store
from ladderlab.tracesets.writer import TraceWriter

np.save("a.npy", np.ones((100, 1000), np.int16))
traces = open_traces(Path("a.npy"))
form = TraceFormat(1000, np.dtype(np.int16), (0, 9), 1, 1, 0)
store(traces, Path("a.ets"), id)
before, long = Path("a.ets").read_bytes(), {"model": "x" * 50_000}
saves = [lambda suffix=suffix: store(traces, Path("b" + suffix), id) for suffix in WRITERS]
saves.append(lambda: TraceWriter(Path("b.ets"), 100, form, {"secret": 32}, {}))
tries = [(limit, save) for limit in (0, 100, 3000, 100_000) for save in saves]
tries.append((len(before), lambda: update_attributes(Path("a.ets"), long, unique=True)))
for limit, save in tries:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    try:
        save()
        sys.exit("it fitted")
    except OSError as error:
        assert error.errno == errno.EFBIG, error
assert Path("a.ets").read_bytes() == before
"""


def test_a_write_that_fails_at_any_point_is_an_os_error_and_leaves_nothing(tmp_path):
    pytest.importorskip("resource")
    done = subprocess.run([sys.executable, "-c", LIMITED], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.ets", "a.npy"]
