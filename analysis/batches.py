"""Reading traces a batch at a time, whatever holds them."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.analysis.inputs import as_array
from ladderlab.tracesets.traceset import BATCH_BYTES, TraceSet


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
        first = 0
        for batch in self._read():
            yield slice(first, first + len(batch)), batch
            first += len(batch)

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


def release_pages(traces: Any) -> None:
    """Drop a read-only map's pages from this process. The page cache keeps them."""
    while isinstance(traces, np.ndarray):
        traces = traces.base
    if isinstance(traces, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        with memoryview(traces) as view:
            if view.readonly:
                traces.madvise(mmap.MADV_DONTNEED)
