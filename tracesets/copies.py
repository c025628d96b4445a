"""Refusing sources that repeat each other. A copy adds no evidence, but a test would count it."""

import filecmp
import os
from collections.abc import Callable, Collection, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.traceset import TraceSet

_COMPARED_ROWS, _COMPARED_VALUES = 1024, 1 << 20
_INPUT_ROWS, _INPUT_BYTES = 64, 8  # shorter inputs may repeat by chance


class Originals:
    """The sources seen so far, by their first traces and by the inputs that their seed gave."""

    def __init__(self, source: Callable[[int], TraceSet]) -> None:
        self._source = source
        self._starts: dict[bytes, int] = {}
        self._inputs: dict[tuple[str, bytes], int] = {}

    def add(self, index: int, traces: TraceSet) -> None:
        # One trace cannot show a copy: without noise, all of the fixed class are the same.
        if traces.traces > 1:
            start = sha256(_first_rows(traces, 2).tobytes()).digest()
            if (earlier := self._starts.setdefault(start, index)) != index:
                _check_differ(self._source(earlier), traces)
        for drawn in _fresh_inputs(traces):
            if (earlier := self._inputs.setdefault(drawn, index)) != index:
                raise InputError(
                    f"{self._source(earlier).path} and {traces.path} are runs of one seed, "
                    f"{drawn[0]}, so they repeat their random inputs: leave one out, or run it "
                    "again with another seed (--set seed=N)"
                )


def _first_rows(traces: TraceSet, count: int) -> NDArray[Any]:
    return np.concatenate(list(traces.span(0, count, count))).astype(traces.dtype.name)


def _check_differ(one: TraceSet, other: TraceSet) -> None:
    """The shorter may be an earlier save of the longer."""
    count = min(one.traces, other.traces, _COMPARED_ROWS, max(_COMPARED_VALUES // one.samples, 16))
    ours, theirs = _first_rows(one, count), _first_rows(other, count)
    if ours.tobytes() == theirs.tobytes() != ours[0].tobytes() * count:
        raise InputError(
            f"{one.path} and {other.path} start with the same traces, and a copy adds no "
            "evidence: leave one out"
        )


def _fresh_inputs(traces: TraceSet) -> Iterator[tuple[str, bytes]]:
    """A run's seed with each of its first random inputs. Parts of one run share none."""
    if (seed := traces.attributes.get("seed")) is None:
        return
    for name in {"secret", "point", "randomness"} & traces.columns.keys():
        values = traces.columns[name]()
        if values.ndim == 2 and values.shape[1] >= _INPUT_BYTES:
            if "group" in traces.columns:
                random = traces.columns["group"]().reshape(-1) == 1
                values = values[random] if len(random) == len(values) else values
            if len(fresh := {row.tobytes() for row in values[:_INPUT_ROWS]}) > 1:
                yield from ((str(seed), row) for row in fresh)


def check_files(fixed: Collection[str], random: Collection[str]) -> None:
    """Refuse a file of one class that is a copy of one of the other class."""

    def mark(file: str) -> tuple[int, bytes]:
        with Path(file).open("rb") as stream:
            stream.seek((size := os.fstat(stream.fileno()).st_size) // 2)
            return size, sha256(stream.read(1 << 14)).digest()

    # A .cwp file only names its project's data.
    marks = {mark(file): file for file in fixed if not file.lower().endswith(".cwp")}
    for file in sorted(random):
        if (twin := marks.get(mark(file))) and filecmp.cmp(twin, file, shallow=False):
            raise InputError(
                f"{file} is a copy of {twin}, which is in the other class: leave one out"
            )
