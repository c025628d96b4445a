"""Opening stored traces: a file of any known kind, a folder, a pattern, or several of these."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets import folders
from ladderlab.tracesets.copies import check_files
from ladderlab.tracesets.formats import keysight, tektronix
from ladderlab.tracesets.formats.cwproject import project_files, read_project
from ladderlab.tracesets.formats.ets import PART_SUFFIX, read_ets
from ladderlab.tracesets.formats.mat import read_mat
from ladderlab.tracesets.formats.npy import NpyArray, from_npy_arrays, read_npy, read_npz
from ladderlab.tracesets.formats.rigol import read_rigol
from ladderlab.tracesets.formats.trs import read_trs
from ladderlab.tracesets.formats.wavedesc import read_trc
from ladderlab.tracesets.groups import read_column
from ladderlab.tracesets.join import joined
from ladderlab.tracesets.outline import from_outline
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.text.traces import read_text
from ladderlab.tracesets.traceset import Seekable, TraceSet, reader

_ARRAYS = "[!.]*.npy"


def _read_waveform(path: Path, reading: Reading) -> TraceSet:
    """Tektronix, Keysight and Rigol share .wfm and .bin, so the first bytes decide."""
    with path.open("rb") as file:
        head = file.read(16)
    if tektronix.WFM_START.match(head):
        return tektronix.read_wfm(path, reading)
    if head.startswith(keysight.MAGICS):
        return keysight.read_bin(path, reading)
    return read_rigol(path, reading)


READERS: dict[str, Callable[[Path, Reading], TraceSet]] = {
    **dict.fromkeys((".ets", ".h5", ".hdf5"), lambda path, reading: read_ets(path, None, reading)),
    ".npy": read_npy,
    ".npz": read_npz,
    ".mat": read_mat,
    ".trs": read_trs,
    **dict.fromkeys((".cwp", ".zip"), read_project),
    ".trc": read_trc,
    ".isf": tektronix.read_isf,
    **dict.fromkeys((".wfm", ".bin"), _read_waveform),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), read_text),
}


@dataclass(frozen=True)
class Stored:
    """All that another process needs to open the same traces. It pickles and hashes."""

    paths: tuple[Path, ...]  # files, folders and patterns, whose traces follow each other
    reading: Reading = field(default_factory=Reading)
    first: int | None = None

    def open(self) -> TraceSet:
        """Check the headers and describe the traces, without reading their samples."""
        if not self.paths:
            raise InputError("name at least one source of traces")
        path = self.paths[0]
        if len(self.paths) == 1 and not path.is_dir() and not folders.is_pattern(path):
            traces = _open_file(path, self.reading, self.first)
        elif len(self.paths) == 1 and _is_unpacked_npz(path):
            arrays = {file.stem: NpyArray(file) for file in sorted(path.glob(_ARRAYS))}
            traces = from_outline(from_npy_arrays(path, "npy", arrays, self.reading))
            traces = _scaled(traces, self.reading)
        else:
            traces = self._open_many()
        for column in self.reading.columns:
            traces = _with_column(traces, column)
        return traces

    def absolute(self) -> "Stored":
        """The same source from any working directory."""
        columns = tuple(
            f"{column.partition('=')[0]}={file.absolute()}"
            if (file := _side_file(column))
            else column
            for column in self.reading.columns
        )
        paths = tuple(path.absolute() for path in self.paths)
        return Stored(paths, replace(self.reading, columns=columns), self.first)

    def files(self) -> list[Path]:
        """Every file that is read, in a fixed order."""
        if len(self.paths) == 1 and _is_unpacked_npz(self.paths[0]):
            files = sorted(self.paths[0].glob(_ARRAYS))
        else:
            files = [Path(file) for file in self._listed()[0]]
        for file in files:
            _check_is_file(file)
        projects = [file for file in files if file.suffix.lower() == ".cwp"]
        files += [file for project in projects for file in project_files(project)]
        return files + [file for file in map(_side_file, self.reading.columns) if file]

    def _listed(self) -> tuple[list[str], list[str]]:
        files: list[str] = []
        others: list[str] = []
        for path in self.paths:
            if path.is_dir() or folders.is_pattern(path):
                found, rest = folders.listed(path, READERS)
                files, others = files + found, others + rest
            else:
                files.append(str(path))
        if len(self.paths) > 1:
            seen = set()
            for file in files:
                if (real := os.path.realpath(file)) in seen:
                    raise InputError(f"{file} is given twice")
                seen.add(real)
        return files, others

    def _open_many(self) -> TraceSet:
        files, others = self._listed()
        files, reading, chosen = folders.of_one_channel(self.paths[0], files, self.reading)

        def part(index: int) -> TraceSet:
            return _open_file(Path(files[index]), reading)

        traces = joined(self.paths[0], len(files), part)
        columns = dict(traces.columns)
        if traces.traces == len(files):
            columns["file"] = lambda: np.array([os.fsencode(Path(file).name) for file in files])
        names = [Path(file).name for file in (files[0], files[-1])]
        record = {"count": len(files), "first": names[0], "last": names[1], "not_read": others[:32]}
        provenance = {**(traces.attributes.get("provenance") or {}), **chosen, "files": record}
        attributes = {**traces.attributes, "provenance": provenance}
        return replace(traces, columns=columns, attributes=attributes)


def check_apart(fixed: Stored, random: Stored) -> None:
    """Refuse classes that share a file, as two patterns may. They would look alike."""
    ours, theirs = ({os.path.realpath(f) for f in each._listed()[0]} for each in (fixed, random))
    if shared := ours & theirs:
        raise InputError(f"{min(shared)} is given as both classes")
    if len(ours | theirs) > 2 and not any(map(_is_unpacked_npz, fixed.paths + random.paths)):
        check_files(ours, theirs)


def open_traces(
    path: str | PathLike[str], first: int | None = None, reading: Reading | None = None
) -> TraceSet:
    """A file, a folder or a pattern. Only the headers are read.

    An unfinished trace file opens only if it holds the `first` so many traces, and as those.
    """
    return Stored((Path(path),), reading or Reading(), first).open()


def _is_unpacked_npz(path: Path) -> bool:
    """A folder with traces.npy, whose other arrays are its columns."""
    return (path / "traces.npy").is_file() and not any(path.glob("traces?*.npy"))


def _side_file(column: str) -> Path | None:
    path = Path(column.partition("=")[2].strip())
    return path if path.suffix and path.is_file() else None


def _check_is_file(path: Path) -> None:
    if not path.is_file():
        if Path(f"{path}{PART_SUFFIX}").is_file():
            raise InputError(f"{path} is unfinished: run its campaign again to resume it")
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")


def _open_file(path: Path, reading: Reading, first: int | None = None) -> TraceSet:
    _check_is_file(path)
    suffix = Path(path.name.removesuffix(PART_SUFFIX)).suffix.lower()
    if suffix not in READERS:
        raise InputError(f"cannot read {path}: the known kinds of file are {', '.join(READERS)}")
    if not path.stat().st_size:
        raise InputError(f"{path} is cut off: it is empty")
    traces = read_ets(path, first, reading) if suffix == ".ets" else READERS[suffix](path, reading)
    if reading.layout == "columns" and "ladderlab" in traces.attributes and suffix == ".ets":
        raise InputError(f"{path} cannot be turned: import its source again with --layout columns")
    return _scaled(from_outline(traces), reading)


def _scaled(traces: TraceSet, reading: Reading) -> TraceSet:
    """In volts, if asked. The rails then differ by file, so a clipped sample becomes infinite."""
    if not reading.volts:
        return traces
    if (gain := traces.attributes.get("volts_per_code")) is None:
        raise InputError(f"{traces.path} states no scale, so --volts cannot convert it")
    offset, rails = traces.attributes.get("volts_offset") or 0.0, traces.rails

    def span(start: int, stop: int, rows: int) -> Iterator[NDArray[Any]]:
        for codes in traces.span(start, stop, rows):
            volts = codes.astype(np.float64)
            if rails is not None:
                volts[codes <= rails[0]], volts[codes >= rails[1]] = -np.inf, np.inf
            yield volts * gain + offset

    attributes = {key: value for key, value in traces.attributes.items() if key != "rails"}
    attributes |= {"volts_per_code": 1.0, "volts_offset": 0.0}
    read = reader(span, traces.traces, isinstance(traces.read, Seekable))
    return replace(traces, dtype=np.dtype(np.float64), read=read, attributes=attributes)


def _with_column(traces: TraceSet, column: str) -> TraceSet:
    name, _, source = (part.strip() for part in column.partition("="))
    if not name or not source:
        raise InputError(f"--column takes NAME=COLUMN or NAME=FILE, not {column!r}")
    return replace(traces, columns={**traces.columns, name: partial(_named, traces, source)})


def _named(traces: TraceSet, source: str) -> NDArray[Any]:
    where, values = read_column(traces, source)
    if values.shape[:1] != (traces.traces,):
        raise InputError(f"{where} has shape {values.shape}, not {traces.traces:,} rows")
    if values.ndim == 2 and values.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            narrow = values.astype(np.uint8)
        if np.array_equal(narrow, values):
            return narrow  # bytes, which ChipWhisperer and MATLAB keep in wider types
    return values
