"""Traces in CSV and text: an oscilloscope's export, or a table with a trace in each row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.disk import check_room, open_text
from ladderlab.tracesets.formats.records import gather, scaling
from ladderlab.tracesets.layout import check_lone
from ladderlab.tracesets.reading import CHANNEL, Reading, choice
from ladderlab.tracesets.text.headings import (
    MOST_CHANNELS,
    TIME,
    channels_in_rows,
    column_titles,
    find_axes,
    is_label,
    is_named,
    read_settings,
    sample_factor,
    setting,
    unit_factor,
)
from ladderlab.tracesets.text.sidefile import hex_rows
from ladderlab.tracesets.text.tables import Line, Lines, Table, form, is_number, read_table
from ladderlab.tracesets.traceset import Held, TraceSet, check_matrix, numbered

_FLOAT = np.dtype(np.float64)


def _timing(
    table: Table, settings: dict[str, str], axis: int | None, title: str, end: Line, samples: int
) -> tuple[float | None, float | None]:
    """The sample interval and the first sample's time, in seconds. `end` is a trace's last row."""
    interval = setting(settings, "sample interval", "increment", "tinc") or None
    if axis is None or "increment" in settings:
        return interval, setting(settings, "start")
    number, row = table.probe[0]
    first = table.number("".join(row[axis : axis + 1]), number)
    step = (table.number(table.split(end)[axis], end[0]) - first) / max(samples - 1, 1)
    unit = unit_factor(title) or unit_factor(settings.get("horizontal units", ""))
    if not 0 < step < np.inf or (unit is None and (step == 1 or title.endswith((")", "]")))):
        return interval, None  # an index, or a time in an unknown unit
    return interval or float(f"{step * (unit or 1):.7g}"), first * (unit or 1)


def _survey(table: Table, wanted: int) -> tuple[int, Line]:
    """The number of rows, and row `wanted` or else the last."""
    count, found = 0, None
    for block in table.rows():
        if count <= wanted < count + len(block):
            found = block.at(wanted - count)
        count, last = count + len(block), block.at(-1)
    # If all values have one format, a shorter last value means that the file was cut off.
    cell = table.split(last)[table.filled - 1]
    cells = ["".join(row[table.cells - 1 :]) for number, row in table.probe if number != last[0]]
    forms = set(map(form, cells))
    # Some writers drop trailing zeros. Only a trailing zero or an exponent proves a fixed format.
    fixed = len(forms) == 1 and any(re.search(r"0$|[eE]", each) for each in cells)
    if fixed and count > 8 and len(form(cell)) < len(forms.pop()) and not _is_ended(table.path):
        raise InputError(f"{table.path} is cut off within its last number, {cell!r:.40}")
    return count, found or last


def _is_ended(path: Path) -> bool:
    with open_text(path) as file:
        text = ""
        while more := file.read(1 << 20):
            text = more
    return text[-1:].isspace()


def read_text(path: Path, reading: Reading) -> TraceSet:
    table = read_table(path, reading.decimal)
    titles = column_titles(table)
    names = [title or f"column {i + 1}" for i, title in enumerate(titles)]
    labelled, layout = any(map(is_label, titles)), reading.layout
    axes = [i for i in find_axes(table, titles) if names[i] != reading.channel]
    if labelled and all(i in axes or is_label(titles[i]) for i in table.numeric):
        axes = [
            i for i in axes if not unit_factor(titles[i]) and not TIME.match(titles[i])
        ]  # timings
    # A column may be empty in some rows, but holds a channel if it has a value in any.
    after = [i for i in range(table.numeric[0], table.cells) if i not in axes]
    sure = set(table.numeric)
    columns = [
        i
        for i in after
        if i in sure or any(is_number("".join(r[i : i + 1])) for _, r in table.probe)
    ]
    if not columns:
        raise InputError(
            f"{path} has a time or an index, but no column of samples: line "
            f"{table.probe[0][0]} is {table.delimiter.join(table.probe[0][1])!r:.80}"
        )
    channelled = axes or len(columns) == 1 or all(CHANNEL.match(titles[i]) for i in columns)
    wide = layout is None and len(columns) > MOST_CHANNELS
    if wide and len(axes) == 1 and reading.channel is None and not TIME.match(titles[axes[0]]):
        channelled = not (np.diff(table.probed(axes[0])) == 1).all()  # pandas numbers the traces
    if layout == "rows" or (layout is None and labelled) or (wide and not channelled):
        traces = _by_rows(table, titles, columns, reading)
        if not (layout or labelled):
            check_lone(traces)
        return traces
    timed = any(TIME.match(titles[i]) for i in axes)
    if layout is not None:
        reading.pick(path, ["traces"])
        if not timed:
            _check_no_time(table, columns[0], titles[columns[0]], 'title it "CH1"')
        return _by_columns(table, titles, axes, columns, {})
    channels = [names[i] for i in columns]
    remedy = ". If each column is a trace, add --layout columns; if each row is, --layout rows"
    column = columns[reading.pick(path, channels, remedy)]
    if not timed and names[column] != reading.channel:
        _check_no_time(table, column, titles[column], f'add --channel "{names[column]}"')
    chosen = choice(names[column], channels) if len(channels) > 1 else {}
    return _by_columns(table, titles, axes, [column], chosen)


def _check_no_time(table: Table, column: int, title: str, remedy: str) -> None:
    """A coarsely rounded time and a slow signal look alike, so the user must say which it is."""
    steps = np.diff(table.probed(column))
    moves = len(steps) >= 15 and np.count_nonzero(steps) > 1
    if moves and (steps.min() >= 0 or steps.max() <= 0) and not is_named(title):
        raise InputError(
            f"column {column + 1} of {table.path} runs like a time. If it is one, title it "
            f'"Time" or choose another column; if it is a signal, {remedy}'
        )


@dataclass(frozen=True)
class _Columns:
    """Traces that run down the table: one in each column, or one after the other in one."""

    table: Table
    columns: Sequence[int]
    factors: NDArray[np.float64]
    axis: int | None
    samples: int
    rows: int

    def _values(self) -> Iterator[NDArray[np.float64]]:
        used = [*self.columns, *([] if self.axis is None else [self.axis])]
        row, last = 0, np.nan
        for lines in self.table.rows():
            values = self.table.values(lines, used)
            if self.axis is not None:
                with np.errstate(invalid="ignore"):
                    self._check_steps(np.diff(values[:, -1], prepend=last), row, lines)
            row, last = row + len(lines), values[-1, -1]
            yield values[:, : len(self.columns)] * self.factors
        if row != self.rows:
            raise self.table.changed()

    def _check_steps(self, steps: NDArray[np.float64], row: int, lines: Lines) -> None:
        """Refuse a jump in time that rounding cannot explain: it would shift all later samples."""
        within = (row + np.arange(len(steps))) % self.samples != 0
        if not (within := within & np.isfinite(steps)).any():
            return
        step = np.median(steps[within])
        odd = within & (np.abs(steps - step) > step / 2)
        if step == 0 or odd.sum() > max(2, len(steps) // 100):
            odd[:] = False
        for index in np.flatnonzero(odd):
            odd[index] = self._resolution(lines[max(index - 2, 0) : index + 1]) < 1.01 * step
        if (odd := odd | (within & (steps < 0))).any():
            number = lines.numbers[int(odd.argmax())]
            raise InputError(
                f"the time in {self.table.path} jumps at line {number:,}: "
                "rows are missing, repeated or out of order, or another trace starts there. "
                'If that column is a signal, give --channel its title, or "column N"'
            )

    def _resolution(self, lines: Lines) -> float:
        """The place value of these times' last digit. A spreadsheet saves only what it shows."""
        assert self.axis is not None
        cells = [self.table.split(line)[self.axis].lower() for line in lines]
        digits = max(len(re.sub(r"e.*|\D", "", cell).lstrip("0")) for cell in cells)
        size = np.abs(self.table.values(lines, [self.axis])).max()
        return float(10 ** (np.floor(np.log10(size)) + 1 - digits)) if size > 0 else 0.0

    def read(self, rows: int) -> Iterator[NDArray[Any]]:
        if len(self.columns) > 1:
            shape = self.samples, len(self.columns)
            check_room(Path(gettempdir()), 8 * shape[0] * shape[1])
            with TemporaryFile() as spool:
                for values in self._values():
                    spool.write(values.tobytes())
                spool.flush()
                yield from gather(spool, 0, shape, _FLOAT, 0, len(self.columns), rows)
            return
        pieces, piece, count = self._values(), np.empty(0), self.rows // self.samples
        for first in range(0, count, rows):
            batch, filled = np.empty(min(rows, count - first) * self.samples), 0
            while filled < len(batch):
                piece = piece if len(piece) else next(pieces)[:, 0]
                taken = min(len(piece), len(batch) - filled)
                batch[filled : filled + taken] = piece[:taken]
                piece, filled = piece[taken:], filled + taken
            yield batch.reshape(-1, self.samples)


def _by_columns(
    table: Table,
    titles: Sequence[str],
    axes: Sequence[int],
    columns: Sequence[int],
    chosen: dict[str, Any],
) -> TraceSet:
    path, settings = table.path, read_settings(table)
    length = int(setting(settings, "segmentsize", "record length") or 0)
    segments = int(setting(settings, "segments", "fastframe count") or 1)
    rows, end = _survey(table, length - 1 if segments > 1 else -1)
    if rows < length * segments or (segments > 1 and (rows != length * segments or length < 1)):
        raise InputError(
            f"{path} is cut off or damaged: its header announces {length * segments:,} samples, "
            f"and it has {rows:,}"
        )
    segments = max(segments, 1)
    if segments > 1 and len(columns) > 1:
        raise InputError(f"{path} holds segments of several channels: choose one with --channel")
    samples, count = rows // segments, segments * len(columns)
    check_matrix(path, (count, samples), _FLOAT)

    axis = axes[0] if axes else None
    interval, start = _timing(table, settings, axis, titles[axis or 0], end, samples)
    stated = unit_factor(settings.get("vertical units", "").rpartition(":")[2])
    factors = np.array(
        [sample_factor(table, titles[column]) or stated or 1.0 for column in columns]
    )
    attributes = scaling(path, interval)
    header = {"settings": settings} | ({"column": titles[columns[0]]} if len(columns) == 1 else {})
    if named := len(columns) == 1 and CHANNEL.match(titles[columns[0]]):
        header["channel"] = named[2].upper()
        chosen = chosen | {"channel": named[0]}
    attributes["provenance"] = {"header": header, **chosen}
    traces = _Columns(table, columns, factors, axis, samples, rows)
    held = {} if start is None or segments > 1 else {"start_time": Held.of(start, count)}
    return TraceSet(path, "text", count, samples, _FLOAT, traces.read, held, attributes)


def _by_rows(
    table: Table, titles: Sequence[str], columns: Sequence[int], reading: Reading
) -> TraceSet:
    """One trace in each row. Columns that belong to no channel become the set's metadata."""
    if not (columns := [i for i in columns if not is_label(titles[i])]):
        raise InputError(f"{table.path} holds labels, but no samples")
    channels = channels_in_rows(table, titles, columns)
    chosen = list(channels)[reading.pick(table.path, list(channels))]
    columns = channels[chosen]
    attributes = {"provenance": choice(chosen, list(channels))} if len(channels) > 1 else {}
    sampled = {i for channel in channels.values() for i in channel}
    for end in 0, -1:  # an untitled first or last column of 0 and 1 holds labels
        if len(columns) > 2 and len(table.probe) >= 4 and not titles[columns[end]]:
            outer, inner = (set(table.probed(columns[i])) for i in (end, 3 * end + 1))
            if outer < {0, 1} and not inner <= {0, 1}:  # one class may come first: read all rows
                outer = set(np.unique(np.concatenate(list(table.column(columns[end])))))
            if outer == {0, 1} and not inner <= outer:
                sampled.remove(columns.pop(end))
    rows = _survey(table, -1)[0]
    check_matrix(table.path, (rows, len(columns)), _FLOAT)
    factor = sample_factor(table, titles[columns[0]]) or 1.0

    def read(most: int) -> Iterator[NDArray[Any]]:
        for held, lines in numbered(table.rows()):
            lines = lines[: rows - held.start]
            for first in range(0, len(lines), most):
                yield table.values(lines[first : first + most], columns) * factor
            if held.stop >= rows:
                return
        raise table.changed()

    others = {}
    for i in sorted(set(range(table.filled)) - sampled):
        name = titles[i] or f"column{i + 1}"
        others["group" if is_label(name) and "group" not in others else name] = i
    described = {name: partial(_column, table, i) for name, i in others.items()}
    return TraceSet(table.path, "text", rows, len(columns), _FLOAT, read, described, attributes)


def _column(table: Table, column: int) -> NDArray[Any]:
    cells = [(table.split(line)[column], line[0]) for lines in table.rows() for line in lines]
    texts = [cell for cell, _ in cells]
    numbers = all(map(is_number, texts))
    if not (numbers and len(texts[0]) < 16) and (rows := hex_rows(texts)) is not None:
        return rows
    return np.array([table.number(*cell) for cell in cells] if numbers else texts)
