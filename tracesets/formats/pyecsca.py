"""pyecsca's HDF5 trace sets: a dataset for each trace. Their attributes are pickles, never read."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.formats.hdf5 import opened, plain
from ladderlab.tracesets.formats.written import check_written
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import Seekable, TraceSet, check_matrix

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def trace_group(file: Any) -> Any:
    """The group whose members all have random names, or None. Early releases used the root."""
    group = file.get("traces", file)
    if isinstance(group, h5py.Group) and len(group):
        return group if all(_UUID.fullmatch(str(name)) for name in group) else None
    return None


def _in_order(path: Path, group: Any) -> list[str]:
    """The order of capture. That of the names would part the traces from their labels."""
    if "_ordering" in group.attrs:
        names = plain(group.attrs["_ordering"])
        if sorted(names) == sorted(group):
            return list(names)
    elif len(group) == 1 or group.id.get_create_plist().get_link_creation_order():
        return list(group)
    raise InputError(
        f"{path} does not record the order of its traces: write it again with a current pyecsca"
    )


def read_pyecsca(path: Path, group: Any, reading: Reading) -> TraceSet:
    reading.pick(path, ["traces"])
    names = _in_order(path, group)
    first = group[names[0]]
    for index, name in enumerate(names):
        if not isinstance(trace := group[name], h5py.Dataset) or trace.ndim != 1:
            raise InputError(f"trace {index:,} of {path} is not a vector of samples")
        if (trace.shape, trace.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"{path} holds traces of unequal lengths or types: trace 0 has {len(first):,} "
                f"{first.dtype}, and trace {index:,} has {len(trace):,} {trace.dtype}"
            )
        check_written(f"trace {index:,} of {path}", trace)
    check_matrix(path, (len(names), len(first)), first.dtype)
    read = Seekable(partial(_span, path, group.name, names), len(names))
    return TraceSet(path, "pyecsca", len(names), len(first), first.dtype, read)


def _span(
    path: Path, group: str, names: list[str], start: int, stop: int, rows: int
) -> Iterator[NDArray[Any]]:
    with opened(path) as file:
        traces = file[group]
        for first in range(start, stop, rows):
            yield np.stack([traces[name][()] for name in names[first : min(first + rows, stop)]])
