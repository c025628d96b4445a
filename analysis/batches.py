"""Reading traces a batch at a time, whatever holds them."""

import mmap
from collections.abc import Iterator, Sequence
from functools import partial
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.analysis.executors import InShares, InTurn
from ladderlab.analysis.inputs import as_array
from ladderlab.analysis.loop import Accumulator, Batch, accumulate, cut
from ladderlab.analysis.moments import STRIPE
from ladderlab.tracesets.source import TileSink
from ladderlab.tracesets.traceset import BATCH_BYTES, TraceSet, numbered

_TILE = 1 << 22  # samples of an array that are read at a time
_RESIDENT = 16  # tiles of a mapped file that are read before letting go of their pages


class Batches:
    """A trace set, array, memory map or HDF5 dataset, read a batch of traces at a time."""

    def __init__(self, traces: Any) -> None:
        self.rails = None
        if isinstance(traces, TraceSet):
            shape, self.rails = (traces.traces, traces.samples), traces.rails
        else:
            if not isinstance(getattr(traces, "dtype", None), np.dtype) or np.ma.isMA(traces):
                traces = as_array(traces, "traces")
            shape = traces.shape
        if len(shape) != 2 or 0 in shape:
            raise InputError(f"traces must be traces × samples, not of shape {shape}")
        self._source, self.dtype = traces, traces.dtype
        self.traces, self.samples = shape

    def __iter__(self) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Each batch, after the rows that it holds."""
        return numbered(self._read())

    def _read(self) -> Iterator[NDArray[Any]]:
        source = self._source
        if isinstance(source, TraceSet):
            yield from source.batches()
            return
        # Classes and equal predictions are summed first, so batches that cost nothing are large.
        size = BATCH_BYTES * (16 if type(source) is np.ndarray else 1)
        rows = max(1, size // (self.samples * self.dtype.itemsize))
        for first in range(0, self.traces, rows):
            yield source[first : first + rows]
            release_pages(source)


class ArrayFeed:
    """An array, memory map or HDF5 dataset as the loop's feed."""

    def __init__(self, traces: Any) -> None:
        if not isinstance(getattr(traces, "dtype", None), np.dtype):
            traces = as_array(traces, "traces")
        if len(traces.shape) != 2:
            raise InputError(f"traces must be traces × samples, not of shape {traces.shape}")
        self._array, self.dtype, self._tiles = traces, traces.dtype, 0
        self.traces, self.samples = traces.shape
        self._width = self.samples

    def read(self, accumulators: Sequence[Accumulator], task: str, threads: int) -> None:
        """In the first reading of long traces, the threads share one set of sums."""
        threads = min(threads, 1 + self.traces * self.samples // _TILE)
        self._width = STRIPE if self.samples >= 4 * STRIPE and not task else self.samples
        tiled = self._width < self.samples
        accumulate(self, accumulators, executor=InTurn(threads) if tiled else InShares(threads))

    def batches(self, rows: range, stop: Event) -> Iterator[Batch]:
        height = max(1, _TILE // self._width)
        return (Batch(some, partial(self._pour, some, self._width)) for some in cut(rows, height))

    def _pour(self, rows: range, width: int, sink: TileSink) -> None:
        for left in range(0, self.samples, width):
            sink(left, self._array[rows.start : rows.stop, left : left + width])
            self._tiles += 1
            if self._tiles % _RESIDENT == 0:
                release_pages(self._array)


def release_pages(traces: Any) -> None:
    """Drop a read-only map's pages from this process. The page cache keeps them."""
    while isinstance(traces, np.ndarray):
        traces = traces.base
    if isinstance(traces, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        with memoryview(traces) as view:
            if view.readonly:
                traces.madvise(mmap.MADV_DONTNEED)
