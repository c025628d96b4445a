"""The accumulator behind the statistics that sum traces by class."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ladderlab.analysis.inputs import as_batch, as_labels, check_merge
from ladderlab.analysis.means_sums import ClassSums


class ByClass:
    def __init__(self, samples: int, classes: int, dtype: DTypeLike) -> None:
        self._sums = ClassSums(samples, classes, dtype)
        self.settings = samples, classes, np.dtype(dtype).newbyteorder("=")

    def update(self, traces: ArrayLike, labels: ArrayLike) -> None:
        """Add traces × samples, each with its class, from 0 to below `classes`."""
        samples, classes, dtype = self.settings
        tile = as_batch(traces, samples, dtype)
        self._sums.add(tile, as_labels(labels, len(tile), classes))

    def merge(self, other: Self) -> None:
        check_merge(self, other)
        self._sums.merge(other._sums)
