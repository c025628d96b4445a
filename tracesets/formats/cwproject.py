"""ChipWhisperer projects, as a .cwp file beside its folder or as a zip archive.

The chipwhisperer package unpickles a project's arrays, so it is not used.
"""

import configparser
import posixpath
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.attributes import EMBEDDED, embedded_attributes
from ladderlab.tracesets.formats.npy import NpyArray, members
from ladderlab.tracesets.formats.records import blaming
from ladderlab.tracesets.join import joined
from ladderlab.tracesets.limits import MAX_HEADER_BYTES, check_count
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import TraceSet, check_matrix, reader

COLUMN_FILES = {"textin": "textin", "textout": "textout", "key": "keylist"}
_KIND = "a ChipWhisperer project"


class _Project:
    """A project's files by their relative names, wherever they lie."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.used: set[str] = set()
        self.members = set(members(path)) if path.suffix.lower() == ".zip" else None

    def has(self, name: str) -> bool:
        return (self.path.parent / name).is_file() if self.members is None else name in self.members

    def array(self, name: str, used: int | None = None) -> NpyArray:
        self._require(name)
        if self.members is None:
            return NpyArray(self.path.parent / name, None, used)
        return NpyArray(self.path, name, used)

    def _require(self, name: str) -> None:
        if not self.has(name):
            raise InputError(f"{self.path} refers to {name}, which is missing")
        self.used.add(name)

    def section(self, name: str, title: str) -> dict[str, str]:
        self._require(name)
        file: IO[bytes]
        if self.members is None:
            with (self.path.parent / name).open("rb") as file:
                data = file.read(MAX_HEADER_BYTES + 1)
        else:
            with ZipFile(self.path) as archive, archive.open(name) as file:
                data = file.read(MAX_HEADER_BYTES + 1)
        check_count(name, len(data), MAX_HEADER_BYTES, "bytes or more")
        parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
        parser.read_string(data.decode("utf-8-sig", errors="replace"))
        return {key: (value or "").strip("\"'") for key, value in parser.items(title)}


def read_project(path: Path, reading: Reading) -> TraceSet:
    reading.pick(path, ["traces"])
    return _read(_Project(path))


def project_files(path: Path) -> list[Path]:
    """The files that a .cwp file refers to."""
    _read(project := _Project(path))
    return [path.parent / name for name in sorted(project.used)]


def _read(project: _Project) -> TraceSet:
    path = project.path
    names = [path.name] if project.members is None else sorted(project.members)
    if len(names := [name for name in names if name.lower().endswith(".cwp")]) != 1:
        raise InputError(
            f"{path} is not {_KIND}: it holds {len(names)} .cwp files. "
            "If it holds other trace files, unpack it"
        )
    with blaming(path, _KIND):
        listed, segments = project.section(names[0], "Trace Management"), []
        for key, name in listed.items():
            enabled = listed.get(key.replace("tracefile", "enabled"), "True") == "True"
            if key.startswith("tracefile") and enabled:
                name = posixpath.join(posixpath.dirname(names[0]), name.replace("\\", "/"))
                segments += _segment(project, posixpath.normpath(name))
    if not segments:
        raise InputError(f"{path} holds no traces")
    traces = replace(joined(path, len(segments), segments.__getitem__), path=path)
    folder = f"{names[0][:-4]}_data/{EMBEDDED}"
    return _with_ours(project, folder, traces) if project.has(f"{folder}/about.npy") else traces


def _segment(project: _Project, name: str) -> list[TraceSet]:
    """One segment, or none if it is empty. Its arrays have more rows than `numTraces`."""
    config = project.section(name, "Trace Config")
    if not (count := int(config["numtraces"])):
        return []
    prefix = posixpath.join(posixpath.dirname(name), config["prefix"])
    array = project.array(f"{prefix}traces.npy", count)
    shape, dtype, _ = array.header()
    check_matrix(array, shape, dtype)
    if not 0 < count <= shape[0]:
        raise InputError(f"{name} counts {count:,} traces, but {array} has {shape[0]:,}")
    columns: dict[str, Callable[[], NDArray[Any]]] = {
        column: project.array(f"{prefix}{file}.npy", count).whole
        for column, file in COLUMN_FILES.items()
        if project.has(f"{prefix}{file}.npy")
    }
    attributes: dict[str, Any] = {"provenance": {"header": config}}
    if 0 < (rate := float(config.get("scopesamplerate") or 0)) < 1e300:
        attributes["sample_rate"] = rate
    read = reader(partial(array.span, False), count, array.seeks())
    return [
        TraceSet(project.path, "chipwhisperer", count, shape[1], dtype, read, columns, attributes)
    ]


def _with_ours(project: _Project, folder: str, traces: TraceSet) -> TraceSet:
    """An exported project keeps what has no place in it in a folder of ours."""
    text, *names = map(str, project.array(f"{folder}/about.npy").whole().reshape(-1))
    columns = {name: project.array(f"{folder}/{i}.npy").whole for i, name in enumerate(names)}
    return replace(traces, columns=columns, attributes=embedded_attributes(project.path, text))
