"""Text files of labels or inputs that come with traces, and matching their rows to the traces."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.text.tables import blocks, is_comment, split
from ladderlab.tracesets.traceset import TraceSet

WORDS = {"fixed": 0, "random": 1, "false": 0, "true": 1}

_LABEL = re.compile(rf"[01]([.,]0*(e[-+]?0+)?)?|{'|'.join(WORDS)}", re.IGNORECASE)
_HEX = re.compile(r"(?:0x)?((?:[0-9a-f]{2}){4,})", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<![0-9])([0-9]{1,15})[^0-9]*$")
_TRACE_NUMBER = re.compile(
    r"(trace|file|capture|record|segment)[ _]?(#|id|no\.?|nr|num|number|index)?", re.IGNORECASE
)


def hex_rows(texts: Sequence[str]) -> NDArray[np.uint8] | None:
    """The texts as rows of bytes, or None unless all are hexadecimal and equally long."""
    found = [match[1] for match in map(_HEX.fullmatch, texts) if match]
    if len(found) < len(texts) or len(set(map(len, found))) != 1:
        return None
    return np.frombuffer(bytes.fromhex("".join(found)), np.uint8).reshape(len(found), -1)


def read_side_text(path: Path, traces: TraceSet) -> NDArray[Any]:
    """Each trace's label or hexadecimal input. The file may have a heading and other columns."""
    lines = [line for block in blocks(path) for line in block if not is_comment(line[1])]
    if not lines:
        raise InputError(f"{path} is empty")
    delimiter = next((d for d in ";\t|," if d in lines[-1][1]), " ")
    rows = [split(text.rstrip(f"{delimiter} "), delimiter) for _, text in lines]
    if len(rows) <= 2 < len(rows[-1]) or sum(map(len, rows)) == traces.traces:
        cells = [cell for row in rows if all(map(_LABEL.fullmatch, row)) for cell in row]
        if len(cells) == traces.traces or (len(rows) == 1 and cells):
            return np.array([_label(cell) for cell in cells], np.uint8)
    width, later = len(rows[-1]), rows[len(rows) // 2 :]
    for kind in _LABEL, _HEX:
        found = [i for i in range(width) if _mostly(kind, later, i)]
        if len(found) > 1:  # a constant column cannot hold the classes
            found = [i for i in found if len({row[i] for row in later if len(row) > i}) > 1]
        if found:
            break
    if len(found) != 1:
        raise InputError(
            f"{path} needs exactly one column of labels, 0 (fixed) and 1 (random), or of inputs "
            f"in hexadecimal: line {lines[-1][0]:,} is {lines[-1][1]!r:.80}"
        )
    column = found[0]
    starts = (
        index
        for index, row in enumerate(rows)
        if len(row) == width and (kind.fullmatch(row[column]) or any(map(str.isdecimal, row)))
        if row[0] or index  # skip the heading ",0" that pandas writes
    )
    first = next(starts, 0)
    titles, rows = rows[first - 1] if first and len(rows[first - 1]) == width else [], rows[first:]
    for (number, text), row in zip(lines[first:], rows, strict=True):
        if len(row) != width or not kind.fullmatch(row[column]):
            wanted = "label, 0 (fixed) or 1 (random)" if kind is _LABEL else "hexadecimal input"
            raise InputError(f"line {number:,} of {path} has no {wanted}: {text!r:.80}")
    others = {i: [row[i] for row in rows] for i in range(width) if i != column}
    files = _file_stems(traces) if others else []
    order = _by_name(path, others, files, traces) or _by_number(path, others, titles, files)
    cells = [rows[index][column] for index in order or range(len(rows))]
    values = np.array([_label(cell) for cell in cells]) if kind is _LABEL else hex_rows(cells)
    if values is None:
        raise InputError(f"{path} holds inputs of unequal lengths")
    return values.astype(np.uint8)


def _mostly(kind: re.Pattern[str], rows: Sequence[list[str]], column: int) -> bool:
    cells = [row[column] for row in rows[-64:] if column < len(row)]
    return 4 * sum(kind.fullmatch(cell) is not None for cell in cells) > 3 * len(rows[-64:])


def _label(cell: str) -> int:
    return int(cell[0]) if cell[0] in "01" else WORDS[cell.casefold()]


def _file_stems(traces: TraceSet) -> list[str]:
    held: NDArray[Any] = traces.columns["file"]() if "file" in traces.columns else np.empty(0)
    named = held.ndim == 1 and held.dtype.kind in "SU"
    return [PureWindowsPath(os.fsdecode(name)).stem for name in held.tolist()] if named else []


def _by_name(
    path: Path, others: Mapping[int, list[str]], files: list[str], traces: TraceSet
) -> list[int] | None:
    """Each trace's row, if a column holds the names of the traces' files."""
    for cells in others.values():
        for names in cells, [PureWindowsPath(cell).stem for cell in cells]:
            if not any(cell.isdecimal() for cell in cells) and set(names) & set(files):
                if len(set(names)) < len(names) or len(set(files)) < len(files):
                    raise InputError(f"{path} cannot be matched: two files have one name")
                if odd := sorted(set(files) ^ set(names)):
                    raise InputError(f"{odd[0]} is in only one of {path} and {traces.path}")
                row_of = {name: row for row, name in enumerate(names)}
                return [row_of[name] for name in files]
    return None


def _by_number(
    path: Path, others: Mapping[int, list[str]], titles: list[str], files: list[str]
) -> list[int] | None:
    """Each trace's row, if a column's title says that it holds trace numbers.

    Any other column that counts out of order is refused. The table may have been sorted after the
    capture, or shuffled before it as a plan. A wrong guess would hide every leak.
    """
    doubtful = None
    for column, cells in others.items():
        found = [_LAST_NUMBER.search(PureWindowsPath(cell).stem) for cell in cells]
        numbers = [int(match[1]) for match in found if match]
        if len(set(numbers)) < len(cells):
            continue
        order = sorted(range(len(cells)), key=numbers.__getitem__)
        title = "".join(titles[column : column + 1])
        if _TRACE_NUMBER.fullmatch(title) and all(map(str.isdecimal, cells)):
            _check_gaps(path, sorted(numbers), files)
            return order
        # A count may have gaps, where traces were dropped.
        if max(numbers) - min(numbers) < 2 * len(cells) and numbers != sorted(numbers):
            doubtful = column
    if doubtful is not None:
        raise InputError(
            f"column {doubtful + 1} of {path} counts its rows out of order. If the rows are in the "
            "traces' order, remove that column; if it gives that order, sort them by it"
        )
    return None


def _check_gaps(path: Path, numbers: list[int], files: list[str]) -> None:
    """A lost file and a lost label leave equal counts, and shift all labels between them."""
    theirs = [int(match[1]) for match in map(_LAST_NUMBER.search, files) if match]
    if not len(numbers) == len(theirs) == len(files) > 1:
        return
    steps = np.diff(theirs)
    gapped = steps.min() == 1 < steps.max() and theirs[-1] - theirs[0] < 2 * len(files)
    if gapped and len(odd := np.flatnonzero(steps != np.diff(numbers))):
        raise InputError(
            f"after {files[odd[0]]}, the files and the trace numbers in {path} have different "
            "gaps: keep only the traces that have both a file and a label"
        )
