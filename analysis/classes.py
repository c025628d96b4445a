"""The accumulator behind the statistics that sum traces by class."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ladderlab.analysis.column_sums import ColumnSums, Health
from ladderlab.analysis.inputs import as_batch, as_labels, check_count, check_merge
from ladderlab.analysis.moments import Floats


class ByClass:
    """Σx by class, and Σx² over all classes."""

    def __init__(self, samples: int, classes: int, dtype: DTypeLike) -> None:
        self._total = ColumnSums(samples, dtype)
        self._counts = np.zeros(check_count("the number of classes", classes, 2), np.int64)
        self._sums = np.zeros((classes, samples))
        self.settings = samples, classes, np.dtype(dtype).newbyteorder("=")

    def update(self, traces: ArrayLike, labels: ArrayLike) -> None:
        """Add traces × samples, each with its class, from 0 to below `classes`."""
        samples, classes, dtype = self.settings
        tile = as_batch(traces, samples, dtype)
        members = as_labels(labels, len(tile), classes)
        if len(tile):
            self._total.begin(tile)
            self._total.add_classes(tile, members, self._sums)
            self._counts += np.bincount(members, minlength=classes)

    @np.errstate(all="ignore")
    def merge(self, other: Self) -> None:
        check_merge(self, other)
        if other._total.count:
            other._total.sums[:] = other._sums.sum(axis=0)
            self._sums += other._sums + np.outer(other._counts, self._total.merge(other._total))
            self._counts += other._counts

    def _spread(self) -> tuple[Floats, Health]:
        self._total.sums[:] = self._sums.sum(axis=0)
        return self._total.spread()
