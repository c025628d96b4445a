"""MATLAB's .mat files. Up to version 7, SciPy loads each variable whole. Version 7.3 is HDF5."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.arrays import Array
from ladderlab.tracesets.formats.hdf5 import Dataset, opened, plain
from ladderlab.tracesets.formats.named import ArrayLabels, from_named
from ladderlab.tracesets.formats.records import blaming, scaling
from ladderlab.tracesets.formats.written import check_written
from ladderlab.tracesets.limits import MAX_ARRAYS, check_count, check_fits
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import TraceSet

_KIND = "a MATLAB file"
_TYPES = {"double": "f8", "single": "f4", "logical": "u1"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_MOST_GROWTH = 8 * 1032  # doubles stored as bytes, and then deflated


@dataclass(frozen=True)
class _Variable:
    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"variable {self.name!r} of {self.path}"

    def header(self) -> tuple[tuple[int, ...], np.dtype[Any], bool]:
        return self.shape, self.dtype, False

    def seeks(self) -> bool:
        return False

    def span(self, turned: bool, start: int, stop: int, rows: int) -> Iterator[NDArray[Any]]:
        values = self.whole().T if turned else self.whole()
        for first in range(start, stop, rows):
            yield values[first : min(first + rows, stop)].copy()

    def whole(self) -> NDArray[Any]:
        from scipy.io import loadmat

        size = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape) < 0 or size > _MOST_GROWTH * self.path.stat().st_size:
            raise InputError(f"{self} claims the shape {self.shape}, which the file cannot hold")
        check_fits(self, size)
        with blaming(self, _KIND):
            values = loadmat(self.path, variable_names=[self.name])[self.name]
            if values.dtype.kind not in "biuf" or values.shape != self.shape:
                raise InputError(f"{self} holds values of type {values.dtype}, not real numbers")
        return np.asarray(values, self.dtype)  # MATLAB stores integral doubles in a narrower type


def _variables(path: Path) -> tuple[Mapping[str, Array], list[str]]:
    """The numeric variables, and the others' names."""
    from scipy.io import whosmat

    if h5py.is_hdf5(path):
        with opened(path) as file:
            datasets = {}
            for name, item in file.items():
                kind = isinstance(item, h5py.Dataset) and item.attrs.get("MATLAB_class", "double")
                if kind and plain(kind) in _TYPES and "MATLAB_empty" not in item.attrs:
                    datasets[name] = Dataset.of(item, by_column=True)
                    check_written(datasets[name], item)
            return datasets, [name for name in file if name not in datasets and name[0] != "#"]
    with blaming(path, _KIND):
        listed = whosmat(path)
    check_count(path, len(listed), MAX_ARRAYS, "variables")
    variables = {
        name: _Variable(path, name, tuple(map(int, shape)), np.dtype(_TYPES[kind]))
        for name, shape, kind in listed
        if kind in _TYPES and shape
    }
    return variables, [name for name, *_ in listed if name not in variables]


def read_mat(path: Path, reading: Reading) -> TraceSet:
    variables, others = _variables(path)
    if others and not any(math.prod(array.header()[0]) > 1 for array in variables.values()):
        raise InputError(
            f"{path} has no matrix of numbers, only {', '.join(others):.200}: "
            "structs and cells are not read, so save the samples as a variable of their own"
        )
    traces = from_named(path, "mat", variables, reading)[1]
    columns = {
        name: read if isinstance(read, ArrayLabels) else partial(_by_trace, read, traces.traces)
        for name, read in traces.columns.items()
    }
    attributes = dict(traces.attributes)
    if "Tinterval" in columns and (interval := columns["Tinterval"]()).size == 1:  # PicoScope's
        attributes |= scaling(path, float(interval.item()))
    return replace(traces, columns=columns, attributes=attributes)


def _by_trace(read: Any, count: int) -> NDArray[Any]:
    """A column with one row for each trace. MATLAB stores it as a matrix, perhaps transposed."""
    values: NDArray[Any] = read()
    if values.ndim == 2 and len(values) != count == values.shape[1]:
        values = values.T
    return values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
