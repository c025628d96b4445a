"""Writing a whole trace set to a new file: ours, or another tool's.

Unlike a campaign's writer, these take any columns and have no need to resume. Each writes under a
scratch name, so that a file under its real name is always whole.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import IO, Any
from zipfile import ZipFile

import h5py
import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.attributes import EMBEDDED, SCALE, embedded_text
from ladderlab.tracesets.disk import SCRATCH_SUFFIX, check_room, replacing
from ladderlab.tracesets.formats import ets
from ladderlab.tracesets.formats.trs_export import write_trs
from ladderlab.tracesets.outline import with_outline
from ladderlab.tracesets.traceset import TraceSet, Unreadable

# ChipWhisperer's arrays, and the first of our columns that suits each.
_PROJECT_COLUMNS = {
    "textin": ("textin", "point", "plaintext", "INPUT"),
    "textout": ("textout", "output", "ciphertext", "OUTPUT"),
    "keylist": ("key", "secret", "KEY"),
}


@dataclass(frozen=True)
class Job:
    """The traces to write. `warnings` gathers what the format could not keep."""

    traces: TraceSet
    advance: Callable[[int], None] = lambda done: None
    warnings: list[str] = field(default_factory=list)

    def batches(self) -> Iterator[NDArray[Any]]:
        done = 0
        for batch in self.traces.batches():
            yield batch
            self.advance(done := done + len(batch))
        if done != self.traces.traces:
            raise InputError(f"{self.traces.path} changed while it was being read")

    def columns(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """One at a time, with text as UTF-8 bytes."""
        for name, read in self.traces.columns.items():
            try:
                values = read()
            except Unreadable as error:
                self.warnings.append(f"the column {name!r} is left out: {error}")
                continue
            if values.dtype.kind == "O" and all(isinstance(v, bytes) for v in values.flat):
                values = values.astype("S")
            elif values.dtype.kind == "U":
                values = np.char.encode(values, "utf-8", "replace")
            if values.dtype.kind in "biufcS" or (values.dtype.names and not values.dtype.hasobject):
                yield name, values
            else:
                self.warnings.append(f"the column {name!r} is left out: it holds {values.dtype}")


def check_new(out: Path, suffixes: Iterable[str]) -> None:
    """Before any work: nothing is ever overwritten."""
    if out.suffix.lower() not in suffixes or not out.parent.is_dir():
        kinds = " or ".join(suffixes)
        raise InputError(f"cannot write to {out}: name a {kinds} file in a folder that exists")
    data = out.with_name(f"{out.stem}_data") if out.suffix.lower() == ".cwp" else out
    for path in out, data, out.with_name(out.name + SCRATCH_SUFFIX):
        if path.is_symlink() or (path.exists() and path.suffix != SCRATCH_SUFFIX):
            raise InputError(f"{path} exists already")


def store(traces: TraceSet, out: Path, advance: Callable[[int], None]) -> list[str]:
    """Write in the format that the name gives, and return what could not be kept."""
    check_new(out, WRITERS)
    check_room(out.parent, traces.traces * traces.samples * traces.dtype.itemsize)
    job = Job(traces, advance)
    if traces.sample_map is not None and out.suffix.lower() != ".ets":
        job = Job(with_outline(traces), advance)
        kept = " but for its regions and steps" * ("outline" in job.traces.attributes)
        job.warnings.append(
            f"the sample map is left out{kept}: only an .ets file has a place for it"
        )
    WRITERS[out.suffix.lower()](job, out)
    return job.warnings


def _write_ets(job: Job, out: Path) -> None:
    traces = job.traces
    with replacing(out) as scratch, h5py.File(scratch, "w") as file:
        file["finished"] = np.zeros(1, "<u8")
        ets.write_attributes(file, traces.attributes)
        if traces.sample_map is not None:
            ets.write_sample_map(file.create_group("sample_map"), traces.sample_map)
        metadata = file.create_group("metadata")
        for name, values in job.columns():
            name = name.replace("/", "_").replace("\0", "_").strip(".")
            # scared wants a row for each trace in all that is under /metadata.
            group = metadata if values.shape[:1] == (traces.traces,) else file
            while not name or name in group or (group is file and name in ("traces", "sample_map")):
                name += "_"
            group[name] = values
        shape, dtype = (traces.traces, traces.samples), traces.dtype.newbyteorder("=")
        samples, done = file.create_dataset("traces", shape, dtype), 0
        for batch in job.batches():
            samples[done : done + len(batch)] = batch
            done += len(batch)
        file["finished"][0] = done


def _write_traces(job: Job, file: IO[bytes]) -> None:
    """As a .npy file, a batch at a time."""
    traces = job.traces
    descr = npy_format.dtype_to_descr(traces.dtype.newbyteorder("="))
    header = {"descr": descr, "fortran_order": False, "shape": (traces.traces, traces.samples)}
    npy_format.write_array_header_1_0(file, header)
    for batch in job.batches():
        file.write(batch.reshape(-1).view(np.uint8).data)


def _write_array(file: IO[bytes], values: Any) -> None:
    npy_format.write_array(file, np.asarray(values), allow_pickle=False)


def _write_npz(job: Job, out: Path) -> None:
    attributes = job.traces.attributes
    names = *SCALE, "simulated"
    facts = {name: attributes[name] for name in names if attributes.get(name) is not None}
    facts[EMBEDDED] = embedded_text(attributes)
    with replacing(out) as scratch, ZipFile(scratch, "w") as archive:
        with archive.open("traces.npy", "w", force_zip64=True) as file:
            _write_traces(job, file)
        for pairs in job.columns(), facts.items():
            for name, values in pairs:
                name = name.replace("/", "_").replace("\\", "_")
                while f"{name}.npy" in archive.namelist():
                    name += "_"
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    _write_array(file, values)


Creator = Callable[[str], AbstractContextManager[IO[bytes]]]


def _write_project(job: Job, name: str, create: Creator) -> str:
    """Write a project's data folder, and return its .cwp file's text."""
    traces, prefix = job.traces, "traces/0_"
    names: list[str] = []
    wanted = {column for columns in _PROJECT_COLUMNS.values() for column in columns}
    kept: dict[str, NDArray[Any]] = {}
    for column, values in job.columns():
        with create(f"{EMBEDDED}/{len(names)}.npy") as file:
            _write_array(file, values)
        names.append(column)
        if column in wanted and values.shape[:1] == (traces.traces,):
            kept[column] = values
    with create(f"{EMBEDDED}/about.npy") as file:
        _write_array(file, [embedded_text(traces.attributes), *names])
    for array, columns in _PROJECT_COLUMNS.items():
        nothing = np.zeros((traces.traces, 0), np.uint8)
        with create(f"{prefix}{array}.npy") as file:
            _write_array(file, next((kept[c] for c in columns if c in kept), nothing))
    with create(f"{prefix}traces.npy") as file:
        _write_traces(job, file)
    config = {
        "format": "native",
        "numTraces": traces.traces,
        "numPoints": traces.samples,
        "prefix": "0_",
        "scopeSampleRate": traces.attributes.get("sample_rate") or 0,
        "notes": "simulated" if traces.simulated else '""',
    }
    with create("traces/config_0_.cfg") as file:
        file.write(_section("Trace Config", config).encode())
    segment = {"tracefile0": f"{name}_data/traces/config_0_.cfg", "enabled0": True}
    return _section("Trace Management", segment)


def _section(title: str, values: Mapping[str, Any]) -> str:
    return f"[{title}]\n" + "".join(f"{key} = {value}\n" for key, value in values.items())


def _check_project_name(out: Path) -> None:
    if set(out.stem) & set("#,\"'\\\n\r") or out.stem != out.stem.strip():
        raise InputError(f"ChipWhisperer cannot open a project named {out.stem!r}: choose another")


def _write_cwp(job: Job, out: Path) -> None:
    _check_project_name(out)
    scratch = Path(mkdtemp(SCRATCH_SUFFIX, f"{out.stem}_", out.parent))

    @contextmanager
    def create(name: str) -> Iterator[IO[bytes]]:
        (path := scratch / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    try:
        with replacing(out) as project:  # the .cwp comes last: without it there is no project
            project.write_text(_write_project(job, out.stem, create), encoding="utf-8")
            (scratch / "data").rename(out.with_name(f"{out.stem}_data"))
    finally:
        shutil.rmtree(scratch)


def _write_zip(job: Job, out: Path) -> None:
    _check_project_name(out)
    with replacing(out) as scratch, ZipFile(scratch, "w") as archive:

        def create(name: str) -> IO[bytes]:
            return archive.open(f"{out.stem}_data/{name}", "w", force_zip64=True)

        archive.writestr(f"{out.stem}.cwp", _write_project(job, out.stem, create))


def _write_trs(job: Job, out: Path) -> None:
    with replacing(out) as scratch:
        job.warnings.extend(write_trs(scratch, job.traces, job.batches(), dict(job.columns())))


WRITERS: dict[str, Callable[[Job, Path], None]] = {
    ".ets": _write_ets,
    ".trs": _write_trs,
    ".npz": _write_npz,
    ".cwp": _write_cwp,
    ".zip": _write_zip,
}
