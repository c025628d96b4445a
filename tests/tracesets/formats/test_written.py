"""HDF5 reads missing data as its fill value. Each way to lose some is refused."""

import h5py
import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.campaigns.convert import import_traces
from ladderlab.tracesets.files import open_traces

CODES = np.random.default_rng(0).integers(-100, 100, (12, 40)).astype(np.int16)


def virtual(folder, parts=(0, 6)):
    layout = h5py.VirtualLayout(CODES.shape, CODES.dtype)
    for start in parts:
        with h5py.File(folder / f"{start}.h5", "w") as file:
            file["part"] = CODES[start : start + 6]
        layout[start : start + 6] = h5py.VirtualSource(f"{start}.h5", "part", (6, 40))[:6, :40]
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_virtual_dataset("traces", layout)
    return folder / "all.h5"


@pytest.mark.parametrize("loss", ["file", "dataset", "rows", "values", "mapping"])
def test_a_virtual_dataset_needs_all_its_sources(tmp_path, read, loss):
    path = virtual(tmp_path)
    assert np.array_equal(read(path)[1], CODES)
    with h5py.File(tmp_path / "0.h5", "w") as file:
        if loss == "rows":
            file["part"] = CODES[:4]
        elif loss == "values":
            file.create_dataset("part", (6, 40), "i2")
    if loss == "file":
        (tmp_path / "0.h5").unlink()
    elif loss == "mapping":
        virtual(tmp_path, [6])
    with pytest.raises(InputError, match=r"missing|ever written"):
        open_traces(path)


def test_external_storage_must_be_whole(tmp_path, read):
    CODES.tofile(raw := tmp_path / "a.raw")
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("traces", CODES.shape, "i2", external=str(raw))
    assert np.array_equal(read(path)[1], CODES)
    raw.write_bytes(raw.read_bytes()[:-2])
    with pytest.raises(InputError, match="ever written"):
        open_traces(path)


def test_a_broken_link_leaves_no_other_array_as_the_traces(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.update(traces=h5py.ExternalLink("gone.h5", "traces"), trigger=CODES)
    with pytest.raises(InputError, match="link to data that is missing"):
        open_traces(path)


@pytest.mark.parametrize("options", [{}, {"chunks": (12, 40)}, {"fillvalue": np.nan}])
@pytest.mark.parametrize("resumed", [12, 9])
def test_unwritten_rows_are_refused_and_those_before_can_be_had(tmp_path, read, options, resumed):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        traces = file.create_dataset("traces", CODES.shape, "f4", **options)
        traces[:7], traces[resumed:] = CODES[:7], CODES[resumed:]
    with pytest.raises(InputError, match=r"trace 7 of .* never written.*--traces 7"):
        import_traces([path], tmp_path / "a.ets")
    import_traces([path], tmp_path / "a.ets", traces=7)
    assert np.array_equal(read(tmp_path / "a.ets")[1], CODES[:7])
