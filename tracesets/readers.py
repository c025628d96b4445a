"""Which reader a file or a data set's folder gets, by its name and its first bytes."""

import re
from collections.abc import Callable
from pathlib import Path

from ladderlab import InputError
from ladderlab.tracesets.formats import (
    cwzarr,
    elmo,
    keysight,
    rigol,
    rohde,
    siglent,
    smaesh,
    tektronix,
)
from ladderlab.tracesets.formats.cwproject import project_files, read_project
from ladderlab.tracesets.formats.ets import PART_SUFFIX, read_ets
from ladderlab.tracesets.formats.mat import read_mat
from ladderlab.tracesets.formats.npy import NpyArray, from_npy_arrays, read_npy, read_npz
from ladderlab.tracesets.formats.otsca import read_otsca
from ladderlab.tracesets.formats.raw import RAW_REMEDY, read_raw
from ladderlab.tracesets.formats.trs import read_trs
from ladderlab.tracesets.formats.wavedesc import NUMBERED, is_waveform, read_trc, suffix_kind
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.text.traces import read_text
from ladderlab.tracesets.traceset import TraceSet

_ARRAYS = "[!.]*.npy"
_HDF5 = (".ets", ".h5", ".hdf5")
_MAY_BE_RAW = (".bin", ".dat", ".raw", ".trc", ".wfm", NUMBERED)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8192)


def _is_text(head: bytes) -> bool:
    """UTF-16 has a zero in most characters, so it is judged by either half of its bytes."""
    if not _CONTROL.search(head):
        return True
    halves = (head[::2], head[1::2]), (head[1::2], head[::2])
    return any(
        2 * high.count(0) > len(high) and low.count(b"\n") and len(_CONTROL.findall(low)) < 8
        for low, high in halves
    )


def _read_waveform(path: Path, reading: Reading) -> TraceSet:
    """Five makers share .wfm and .bin, so the first bytes decide."""
    head = _head(path)
    if tektronix.WFM_START.match(head):
        return tektronix.read_wfm(path, reading)
    if head.startswith(keysight.MAGICS):
        return keysight.read_bin(path, reading)
    if rohde.is_settings(head) or rohde.settings_of(path):
        return rohde.read_rohde(path, reading)
    if is_waveform(head):
        return read_trc(path, reading)
    if rigol.is_rigol(path):
        return rigol.read_rigol(path, reading)
    if revision := siglent.revision_of(path, head):
        return siglent.read_siglent(path, revision, reading)
    raise InputError(
        f"{path} is cut off, damaged or not a waveform of Tektronix, Keysight, Rigol, "
        f"Rohde & Schwarz or Siglent. {RAW_REMEDY}"
    )


def _read_trc(path: Path, reading: Reading) -> TraceSet:
    """LeCroy and the ELMO simulator share .trc."""
    if is_waveform(head := _head(path)):
        return read_trc(path, reading)
    if _is_text(head):
        return elmo.marked(read_text(path, reading))
    if elmo.is_binary(path, head):
        return elmo.read_binary(path, reading)
    raise InputError(f"{path} is no LeCroy waveform, nor a trace of ELMO. {RAW_REMEDY}")


def _read_dat(path: Path, reading: Reading) -> TraceSet:
    try:
        return read_text(path, reading)
    except InputError:
        if _is_text(_head(path)):
            raise
    raise InputError(f"{path} is not text. {RAW_REMEDY}")


def _read_zip(path: Path, reading: Reading) -> TraceSet:
    return (cwzarr.read_zarr if cwzarr.is_zarr(path) else read_project)(path, reading)


READERS: dict[str, Callable[[Path, Reading], TraceSet]] = {
    **dict.fromkeys(_HDF5, lambda path, reading: read_ets(path, None, reading)),
    ".npy": read_npy,
    ".npz": read_npz,
    ".mat": read_mat,
    ".trs": read_trs,
    ".cwp": read_project,
    ".zip": _read_zip,
    ".db": read_otsca,
    ".trc": _read_trc,
    NUMBERED: read_trc,
    ".isf": tektronix.read_isf,
    **dict.fromkeys((".wfm", ".bin"), _read_waveform),
    ".raw": read_raw,
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_text),
    ".dat": _read_dat,
}


def _is_unpacked_npz(path: Path) -> bool:
    """A folder with traces.npy, whose other arrays are its columns."""
    return (path / "traces.npy").is_file() and not any(path.glob("traces?*.npy"))


def is_one_set(folder: Path) -> bool:
    """Whether this folder is one set in some format, and not a series of trace files."""
    tests = cwzarr.is_zarr, smaesh.is_data_set, _is_unpacked_npz
    return folder.is_dir() and any(test(folder) for test in tests)


def files_of(path: Path) -> list[Path]:
    """Every file that `read_source` reads."""
    if smaesh.is_data_set(path):
        return smaesh.data_set_files(path)
    if is_one_set(path):
        return cwzarr.zarr_files(path) if cwzarr.is_zarr(path) else sorted(path.glob(_ARRAYS))
    _check_is_file(path)
    if path.suffix.lower() == ".cwp":
        return [path, *project_files(path)]
    if path.suffix.lower() == ".bin":
        other = rohde.settings_of(path) or rohde.samples_of(path)
        return [path, other] if other.is_file() else [path]
    return [path]


def _check_is_file(path: Path) -> None:
    if not path.is_file():
        if Path(f"{path}{PART_SUFFIX}").is_file():
            raise InputError(f"{path} is unfinished: run its campaign again to resume it")
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")


def _has_header(path: Path, suffix: str) -> bool:
    if suffix in READERS and suffix not in _MAY_BE_RAW:
        return True
    head = _head(path)
    marked = tektronix.WFM_START.match(head) or head.startswith((*keysight.MAGICS, b"RG0"))
    return bool(marked or is_waveform(head) or rohde.is_settings(head))


def read_source(path: Path, reading: Reading, first: int | None = None) -> TraceSet:
    """A file, or a folder that is one set. Only the `first` traces of an HDF5 file must exist."""
    suffix = suffix_kind(Path(path.name.removesuffix(PART_SUFFIX)).suffix)
    if not (whole := is_one_set(path) or smaesh.is_data_set(path)):
        _check_is_file(path)
        if not path.stat().st_size:
            raise InputError(f"{path} is cut off: it is empty")
    if (reading.dtype or reading.samples) and suffix != ".db":
        if whole or _has_header(path, suffix):
            raise InputError(f"{path} describes its samples: leave out --dtype and --samples")
        return read_raw(path, reading)
    if whole:
        return _read_set(path, reading)
    if suffix not in READERS:
        known = ", ".join(READERS)
        raise InputError(f"cannot read {path}: the known kinds of file are {known}. {RAW_REMEDY}")
    traces = read_ets(path, first, reading) if suffix in _HDF5 else READERS[suffix](path, reading)
    if reading.layout == "columns" and "ladderlab" in traces.attributes and suffix == ".ets":
        raise InputError(f"{path} cannot be turned: import its source again with --layout columns")
    return traces


def _read_set(path: Path, reading: Reading) -> TraceSet:
    if smaesh.is_data_set(path):
        return smaesh.read_data_set(path, reading)
    if cwzarr.is_zarr(path):
        return cwzarr.read_zarr(path, reading)
    arrays = {file.stem: NpyArray(file) for file in sorted(path.glob(_ARRAYS))}
    return from_npy_arrays(path, "npy", arrays, reading)
