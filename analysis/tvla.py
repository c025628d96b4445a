"""The fixed-against-random t-test, on a whole set or batch by batch."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ladderlab import InputError
from ladderlab.analysis.batches import release_pages
from ladderlab.analysis.inputs import (
    Rails,
    as_array,
    as_batch,
    as_groups,
    as_tile,
    check_alpha,
    halved,
)
from ladderlab.analysis.moments import MAX_TRACES, STRIPE, Moments
from ladderlab.analysis.result import TTestResult
from ladderlab.analysis.threads import split_work, usable_cores
from ladderlab.analysis.verdict import class_counts, judge
from ladderlab.tracesets.traceset import TraceSet

_TILE = 1 << 22  # samples read at a time
_RESIDENT = 1 << 26  # bytes of a mapped file that a thread reads before letting go of them


class TTest:
    """Welch's t-test of orders 1 to `order`, as an accumulator.

    >>> test = TTest(samples=1000, dtype="int16", order=2)
    >>> for traces, groups in batches:
    ...     test.update(traces, groups)
    >>> test.result().verdict

    `alpha` holds for one look: stopping as soon as a result says "leak" raises false alarms.
    """

    def __init__(
        self, samples: int, dtype: DTypeLike, order: int = 1, rails: Rails | None = None
    ) -> None:
        self._moments = Moments(2, samples, dtype, order, rails)

    @property
    def counts(self) -> tuple[int, int]:
        """Fixed and random traces so far."""
        return class_counts(self._moments)

    def update(self, traces: ArrayLike, groups: ArrayLike) -> None:
        """Add traces × samples, each labelled 0 (fixed) or 1 (random)."""
        moments = self._moments
        tile = as_batch(traces, moments.samples, moments.dtype)
        if int(moments.counts[:, 0].sum()) + len(tile) > MAX_TRACES:
            raise InputError(f"a test takes at most {MAX_TRACES} traces")
        moments.add(tile, as_groups(groups, len(tile)))

    def merge(self, other: "TTest") -> None:
        """Add all that `other` has seen."""
        self._moments.merge(other._moments)

    def result(self, alpha: float = 1e-5, exact: bool = False) -> TTestResult:
        """See `judge` for `exact`."""
        return judge(self._moments, alpha, exact=exact)

    def save(self, path: str | Path) -> None:
        self._moments.save(path, {"groups": None})

    def restore(self, path: str | Path) -> None:
        """Take up the state that a test with the same settings saved."""
        self._moments, _ = self._moments.restored(path, {"groups": None})


def ttest(
    traces: Any,
    groups: ArrayLike,
    order: int = 1,
    *,
    alpha: float = 1e-5,
    rails: Rails | None = None,
    threads: int | None = None,
) -> TTestResult:
    """Test traces × samples for a difference between groups 0 (fixed) and 1 (random).

    `traces` is an array, a memory map or an HDF5 dataset, and is read a tile at a time.
    Orders 1 to `order` are tested, at an overall false-alarm rate of `alpha`.
    `rails` are the ADC's lowest and highest value; without them clipping is inferred.
    """
    check_alpha(alpha)
    if isinstance(traces, TraceSet):
        raise InputError("ttest takes an array: test a file with ladderlab.campaigns.tvla.tvla")
    if not isinstance(getattr(traces, "dtype", None), np.dtype):
        traces = as_array(traces, "traces")
    if len(traces.shape) != 2:
        raise InputError(f"traces must be traces × samples, not of shape {traces.shape}")
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    count, samples = traces.shape
    cells = halved(as_groups(groups, count))
    threads = min(threads or usable_cores(), 1 + count * samples // _TILE)
    new_sums = partial(Moments, 4, samples, traces.dtype, order, rails)
    total = new_sums()
    if samples >= 4 * STRIPE:  # long traces: the threads share one set of sums, by columns
        shares = [(total, range(count), part) for part in split_work(samples, threads)]
    else:
        parts = enumerate(split_work(count, threads))
        shares = [(new_sums() if i else total, part, range(samples)) for i, part in parts]
    stop = threading.Event()
    with ThreadPoolExecutor(threads) as pool:
        try:
            list(pool.map(lambda share: _feed(traces, cells, stop, *share), shares))
        finally:
            stop.set()  # so that an error or Ctrl-C does not wait for the whole file
    for sums, _, _ in shares:
        if sums is not total:
            total.merge(sums)
    return judge(total, alpha)


def _feed(
    traces: Any,
    cells: NDArray[np.uint8],
    stop: threading.Event,
    sums: Moments,
    rows: range,
    columns: range,
) -> None:
    width = min(len(columns), 4 * STRIPE)
    height, resident = _TILE // width, 0
    for top in rows[::height]:
        batch = slice(top, min(top + height, rows.stop))
        for left in columns[::width]:
            if stop.is_set():
                return
            tile = traces[batch, left : min(left + width, columns.stop)]
            sums.add(as_tile(tile, sums.dtype), cells[batch], left)
            resident += tile.nbytes
            if resident >= _RESIDENT:
                resident = 0
                release_pages(traces)
