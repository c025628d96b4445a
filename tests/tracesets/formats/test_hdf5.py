import json

import h5py
import numpy as np
import pytest

from ladderlab.tracesets.files import open_traces
from ladderlab.tracesets.groups import read_groups
from ladderlab.tracesets.traceset import describe

LABELS = np.array([0, 1, 1, 0], np.uint8)
RECORDS = np.zeros(4, [("key", "u1", 16)])


@pytest.mark.parametrize("version", ["1.0", 1])
def test_another_tools_hdf5_opens_with_its_labels(tmp_path, version):
    with h5py.File(tmp_path / "theirs.h5", "w") as file:
        file.update(traces=np.ones((4, 9), np.int8), labels=LABELS, metadata=RECORDS)
        file.attrs.update(format_version=version, gain=np.nan, probe=np.bytes_("H"))
    traces = open_traces(tmp_path / "theirs.h5")
    assert read_groups(traces).tolist() == LABELS.tolist()
    assert json.loads(json.dumps(describe(traces), allow_nan=False))["fixed_traces"] == 2


def test_labels_that_are_not_numbers_are_not_counted(tmp_path):
    np.savez(tmp_path / "theirs.npz", traces=np.ones((4, 9)), labels=RECORDS)
    assert "fixed_traces" not in describe(open_traces(tmp_path / "theirs.npz"))
