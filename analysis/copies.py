"""Finding traces that stand in a set more than once. k copies would multiply t by √k."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ladderlab.analysis.inputs import as_tile
from ladderlab.analysis.kernels import compiled

Hashes = NDArray[np.uint64]

_COLUMNS = 32  # that a first look compares
_MOST_KEPT = 1 << 16  # of its fingerprints


@compiled
def _hash_rows(tile: NDArray[Any], step: int, out: Hashes) -> None:
    for i in range(len(tile)):
        total, odd = np.uint64(0), np.uint64(0x9E3779B97F4A7C15)
        for j in range(0, tile.shape[1], step):
            bits = np.float64(tile[i, j]).view(np.uint64)
            odd += np.uint64(0xD1B54A32D192ED02)
            total += (bits ^ (bits >> np.uint64(37))) * odd * (odd | np.uint64(1 << 32))
        out[i] = (total ^ (total >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)


class Fingerprints:
    """A hash of each trace, in their order. The first look takes constant memory.

    It hashes a few samples, and keeps only the hashes below a bound. All copies of a trace
    share one fate, so those kept show whether there are copies.
    """

    def __init__(self, traces: int, first_look: bool) -> None:
        self._traces, self._first_look = traces, first_look
        self._kept: dict[int, Hashes] = {}  # by first trace

    def update(self, first_trace: int, first_sample: int, tile: NDArray[Any]) -> None:
        if first_sample == 0:
            hashes = np.empty(len(tile), np.uint64)
            step = max(1, tile.shape[1] // _COLUMNS) if self._first_look else 1
            _hash_rows(as_tile(tile, tile.dtype), step, hashes)
            if self._first_look and self._traces > _MOST_KEPT:
                hashes = hashes[hashes < np.uint64(2**64 // self._traces * _MOST_KEPT)]
            if len(hashes):
                self._kept[first_trace] = hashes

    def share(self, rows: range) -> Self:
        return type(self)(self._traces, self._first_look)

    def merge(self, other: Self) -> None:
        self._kept |= other._kept

    def mark(self, count: int) -> None:
        pass

    def hashes(self) -> Hashes:
        kept = [self._kept[first] for first in sorted(self._kept)]
        return np.concatenate([np.empty(0, np.uint64), *kept])

    def repeat(self) -> bool:
        return bool((np.diff(np.sort(self.hashes())) == 0).any())
