"""Arrays in HDF5 files, and other tools' layouts of them: ASCAD's, Keysight's and plain ones."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from natsort import natsorted
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.arrays import from_array, from_arrays
from ladderlab.tracesets.attributes import SCALE
from ladderlab.tracesets.formats.records import Records, every, scaling
from ladderlab.tracesets.limits import MAX_ARRAYS, check_count, check_fits
from ladderlab.tracesets.reading import Reading, choice
from ladderlab.tracesets.traceset import TraceSet


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open the file for reading. HDF5's errors become `InputError`."""
    try:
        with h5py.File(path, "r") as file:
            yield file
    except InputError:
        raise
    except (OSError, LookupError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is cut off, damaged or not a trace file: {error}") from error


def check_written(where: object, dataset: Any) -> None:
    """Refuse a dataset with unwritten parts. HDF5 would read them as zeros, however large."""
    if dataset.is_virtual or dataset.external or not dataset.size:
        return
    if dataset.chunks:
        needed = math.prod(-(-n // c) for n, c in zip(dataset.shape, dataset.chunks, strict=True))
        whole = dataset.id.get_num_chunks() >= needed
    else:
        whole = dataset.id.get_storage_size() > 0
    if not whole:
        raise InputError(
            f"{where} has shape {dataset.shape}, but not all of it was ever written: "
            "the file is unfinished or damaged"
        )


def _plain_offset(dataset: Any) -> int | None:
    """A matrix's byte offset, or None unless it is stored exactly as NumPy would hold it."""
    usual = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    if not usual or dataset.ndim != 2 or dataset.external or dataset.file.userblock_size:
        return None
    offset: int | None = dataset.id.get_offset()
    return offset


@dataclass(frozen=True)
class Dataset:
    """An HDF5 dataset as an `Array`. Each read opens the file again."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    field: str | None = None  # of a compound type
    first: int | None = None  # in an unfinished file, how many rows are valid
    by_column: bool = False  # true for MATLAB's arrays, whose shape HDF5 lists in reverse

    @classmethod
    def of(cls, dataset: Any, **more: Any) -> "Dataset":
        path = Path(dataset.file.filename)  # another file, if a link led here
        return cls(path, dataset.name, dataset.shape or (), dataset.dtype, **more)

    def __str__(self) -> str:
        return f"{self.name} of {self.path}"

    def header(self) -> tuple[tuple[int, ...], np.dtype[Any], bool]:
        return self.shape[:: -1 if self.by_column else 1], self.dtype, self.by_column

    def seeks(self) -> bool:
        return True

    def span(self, turned: bool, start: int, stop: int, rows: int) -> Iterator[NDArray[Any]]:
        with opened(self.path) as file:
            at = _plain_offset(file[self.name])
        if at is not None and turned == self.by_column:  # h5py would let one thread read at a time
            offsets = every(at, self.shape[1] * self.dtype.itemsize, self.shape[0])
            records = Records(self.path, offsets, self.shape[1], self.dtype)
            yield from records.span(start, stop, rows)
            return
        with opened(self.path) as file:
            dataset = file[self.name]
            for first in range(start, stop, rows):
                part = slice(first, min(first + rows, stop))
                if len(self.shape) == 1:
                    yield dataset[()][None]
                else:
                    yield dataset[part] if turned == self.by_column else dataset[:, part].T

    def whole(self) -> NDArray[Any]:
        dtype = self.dtype if self.field is None else self.dtype[self.field]
        check_fits(self, math.prod(self.shape) * dtype.itemsize)
        with opened(self.path) as file:
            dataset = file[self.name]
            check_written(self, dataset)
            dataset = dataset if self.field is None else dataset.fields(self.field)
            values = np.asarray(dataset[() if self.first is None else slice(self.first)])
        return values.T if self.by_column else values


def columns_beside(traces: Any, first: int | None = None) -> dict[str, Callable[[], NDArray[Any]]]:
    """The columns: datasets beside the traces or under `metadata`, or its fields if it has any."""
    group = traces.parent
    beside = {name: item for name, item in group.items() if name != "finished" and item != traces}
    below = group["metadata"] if isinstance(group.get("metadata"), h5py.Group) else {}
    columns: dict[str, Callable[[], NDArray[Any]]] = {}
    for name, item in (beside | dict(below)).items():
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            columns[name] = Dataset.of(item, first=first).whole
            if name == "metadata" and item.dtype.names:
                del columns[name]
                for field in item.dtype.names:
                    columns.setdefault(field, Dataset.of(item, field=field).whole)
    return columns


def plain(value: Any) -> Any:
    """An attribute as a JSON value, with null for NaN and infinity."""

    def text(item: Any) -> str:
        return item.decode(errors="replace") if isinstance(item, bytes) else str(item)

    dumped = json.dumps(np.asarray(value).tolist(), default=text)
    return json.loads(dumped, parse_constant=lambda _: None)


def read_foreign(path: Path, file: Any, reading: Reading) -> TraceSet:
    found: dict[str, Any] = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            found[str(name)] = item
            check_count(path, len(found), MAX_ARRAYS, "datasets or more")

    if isinstance(file.get("traces"), h5py.Dataset) and reading.channel is None:
        found["traces"] = file["traces"]
    else:
        file.visititems(visit)
    arrays = {name: Dataset.of(found[name]) for name in natsorted(found)}
    sets = [name.removesuffix("/traces") for name in arrays if name.endswith("/traces")]
    if sets and "traces" not in found:  # several sets, each with its metadata, as in ASCAD
        chosen = f"{sets[reading.pick(path, sets)]}/traces"
        _check_lengths(path, found[chosen])
        traces = from_array(path, "hdf5", arrays[chosen], reading.layout)
        if len(sets) > 1:
            chose = choice(chosen.removesuffix("/traces"), sets)
            traces = replace(traces, attributes={**traces.attributes, "provenance": chose})
    else:
        _check_lengths(path, found.get("traces"))
        arrays = {name: array for name, array in arrays.items() if not name.startswith("metadata/")}
        chosen, traces = from_arrays(path, "ets" if "traces" in found else "hdf5", arrays, reading)
    dataset = found[chosen]
    check_written(arrays[chosen], dataset)
    columns = columns_beside(dataset)
    if reading.channel is not None:  # do not list the other channels as columns
        columns = {k: v for k, v in columns.items() if k in traces.columns or k not in arrays}
    items = (*file.attrs.items(), *dataset.parent.attrs.items(), *dataset.attrs.items())
    header = {str(key): plain(value) for key, value in items if np.size(value) <= 256}
    provenance = traces.attributes.get("provenance", {}) | ({"header": header} if header else {})
    attributes = {**traces.attributes, **({"provenance": provenance} if provenance else {})}
    return replace(traces, columns=columns, attributes=attributes | _scale(path, header, dataset))


def _check_lengths(path: Path, dataset: Any) -> None:
    if dataset is not None and h5py.check_vlen_dtype(dataset.dtype):
        raise InputError(f"{path} holds traces of unequal lengths")


def _scale(path: Path, header: dict[str, Any], dataset: Any) -> dict[str, Any]:
    """The sample rate and voltage scale, from attributes with our names or with Keysight's."""
    numbers = {key: value for key, value in header.items() if type(value) in (int, float)}
    if {"XInc", "YInc", "YOrg"} <= set(numbers):
        if dataset.dtype.kind == "f":  # already in volts
            return scaling(path, numbers["XInc"])
        offset = numbers["YOrg"] - numbers["YInc"] * numbers.get("YReference", 0)
        return scaling(path, numbers["XInc"], numbers["YInc"], offset)
    return {key: numbers[key] for key in SCALE if key in numbers}
