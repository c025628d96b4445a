"""The SQLite trace library of OpenTitan's ot-sca. Its table `metadata` is a pickle, never read."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.formats.records import blaming
from ladderlab.tracesets.limits import check_fits
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import Seekable, TraceSet, Unreadable, check_matrix

_BYTES, _NUMBERS = ("plaintext", "ciphertext", "key"), ("x_pos", "y_pos")
_USUAL = np.dtype("<u2")  # the library's default; the table does not state the type


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with (
        blaming(path, "an ot-sca trace library"),
        closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as database,
    ):
        yield database


def _width(database: sqlite3.Connection, name: str) -> int | None:
    """The length of this column's blobs, or None unless every row has one of the same length."""
    lengths = f"CASE typeof([{name}]) WHEN 'blob' THEN length([{name}]) END"
    found = database.execute(f"SELECT DISTINCT {lengths} FROM traces LIMIT 2").fetchall()
    return found[0][0] if len(found) == 1 else None


def read_otsca(path: Path, reading: Reading) -> TraceSet:
    reading.pick(path, ["traces"])
    dtype = _USUAL if reading.sample_type is None else reading.sample_type
    with _opened(path) as database:
        (count,) = database.execute("SELECT count(trace_id) FROM traces").fetchone()
        width = _width(database, "wave")
        listed = {row[1] for row in database.execute("PRAGMA table_info(traces)")}
        filled = "SELECT 1 FROM traces WHERE [{}] IS NOT NULL LIMIT 1"
        names = [
            name
            for name in (*_BYTES, *_NUMBERS)
            if name in listed and database.execute(filled.format(name)).fetchone()
        ]
    if not count:
        raise InputError(f"{path} holds no traces")
    if width is None:
        raise InputError(f"{path} holds traces of unequal lengths, or rows without samples")
    samples, rest = divmod(width, dtype.itemsize)
    if rest or reading.samples not in (None, samples):
        raise InputError(
            f"{path} has {width:,} bytes a trace, which is not {reading.samples or 'a number of'} "
            f"{dtype.name} samples: give their type with --dtype"
        )
    check_matrix(path, (count, samples), dtype)
    read = Seekable(partial(_span, path, samples, dtype), count)
    columns = {name: partial(_column, path, name, count) for name in names}
    return TraceSet(path, "ot-sca", count, samples, dtype, read, columns)


def _span(
    path: Path, samples: int, dtype: np.dtype[Any], start: int, stop: int, rows: int
) -> Iterator[NDArray[Any]]:
    query = "SELECT wave FROM traces ORDER BY trace_id LIMIT ? OFFSET ?"
    with _opened(path) as database:
        waves = database.execute(query, (int(stop - start), int(start)))
        for first in range(start, stop, rows):
            count = min(rows, stop - first)
            data = bytearray().join(wave for (wave,) in waves.fetchmany(count))
            yield np.frombuffer(data, dtype).reshape(count, samples)


def _column(path: Path, name: str, count: int) -> NDArray[Any]:
    with _opened(path) as database:
        values = database.execute(f"SELECT [{name}] FROM traces ORDER BY trace_id")
        if name in _NUMBERS:
            return np.fromiter((np.nan if v is None else v for (v,) in values), np.float64, count)
        if (width := _width(database, name)) is None:
            raise Unreadable(f"column {name!r} of {path} has gaps or values of unequal lengths")
        check_fits(f"column {name!r} of {path}", count * width)
        data = bytearray()
        for (value,) in values:
            data += value
        return np.frombuffer(data, np.uint8).reshape(count, width)
