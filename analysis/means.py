"""Kocher's difference of means: the traces split by a predicted bit, for each hypothesis."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ladderlab import InputError
from ladderlab.analysis.cpa import Cpa, Ranked, Shape, accumulated
from ladderlab.analysis.inputs import as_array, check_merge
from ladderlab.analysis.means_sums import ROUNDING
from ladderlab.analysis.moments import Floats


@dataclass(frozen=True, eq=False)
class MeansResult(Ranked):
    """`peaks` and `best` go by `t`, which a noisy sample or a lopsided split cannot inflate."""

    difference: Floats = field(repr=False)  # hypotheses × samples: ones minus zeros; 0 if blind
    t: Floats = field(repr=False)  # the same over its standard error, with pooled variance
    ones: NDArray[np.int64] = field(repr=False)  # traces for which each hypothesis predicts 1

    def _scores(self) -> Floats:
        return self.t


class DifferenceOfMeans:
    """The difference of means, as an accumulator.

    >>> dpa = DifferenceOfMeans(samples=1000, hypotheses=2, dtype="int16")
    >>> for traces, bits in batches:  # bits: traces × hypotheses
    ...     dpa.update(traces, bits)
    >>> dpa.result().difference  # hypotheses × samples
    """

    def __init__(self, samples: int, hypotheses: Shape, dtype: DTypeLike) -> None:
        self._cpa = Cpa(samples, hypotheses, dtype)
        self.settings = self._cpa.settings

    def update(self, traces: ArrayLike, bits: ArrayLike) -> None:
        """Add traces × samples, and the bit that each hypothesis predicts for each trace."""
        values = as_array(bits, "bits")
        if values.dtype.kind not in "biuf" or ((values != 0) & (values != 1)).any():
            raise InputError("a difference of means takes predictions of 0 or 1: use CPA for more")
        self._cpa.update(traces, values)

    def merge(self, other: "DifferenceOfMeans") -> None:
        check_merge(self, other)
        self._cpa.merge(other._cpa)

    @np.errstate(all="ignore")
    def result(self) -> MeansResult:
        # The slope of a sample against a bit is the difference of its two means.
        cpa, bits = self._cpa.result(), self._cpa.predicted
        n, r = cpa.traces, cpa.r
        ones = (bits.sums + n * bits.pivots).astype(np.int64).reshape(cpa.blind.shape)
        scale = np.where(cpa.blind, 0, np.sqrt(n / ones / (n - ones)))
        difference = r * scale[..., None] * np.sqrt(self._cpa.measured.spread()[0])
        noise = np.where(1 - r * r < ROUNDING, 0, 1 - r * r)
        t = r * np.sqrt((n - 2) / noise) if n > 2 else 0 * r
        return MeansResult(n, cpa.nan, cpa.constant, cpa.blind, difference, t, ones)


def difference_of_means(
    traces: Any, model: Callable[[Any], ArrayLike] | ArrayLike, data: ArrayLike | None = None
) -> MeansResult:
    """As `correlate`, with a model that predicts bits."""
    means: DifferenceOfMeans = accumulated(DifferenceOfMeans, traces, model, data)
    return means.result()
