"""The signal-to-noise ratio of each sample, for a value that is known in every trace."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ladderlab import InputError
from ladderlab.analysis.batches import Batches
from ladderlab.analysis.classes import ByClass
from ladderlab.analysis.inputs import as_array, as_labels
from ladderlab.analysis.means_sums import ROUNDING, Health
from ladderlab.analysis.moments import Floats


@dataclass(frozen=True, eq=False)
class SnrResult(Health):
    snr: Floats = field(repr=False)  # by sample; infinite where each class is constant
    counts: NDArray[np.int64] = field(repr=False)  # traces by class

    @property
    def floor(self) -> float:
        """About what a sample with no signal gives: (classes - 1) / (traces - classes)."""
        classes = int(np.count_nonzero(self.counts))
        return (classes - 1) / (self.traces - classes)


class Snr(ByClass):
    """The variance of the class means over the variance within classes, weighted by class size.

    >>> snr = Snr(samples=1000, classes=256, dtype="int16")
    >>> for traces, labels in batches:
    ...     snr.update(traces, labels)
    >>> snr.result().snr
    """

    @np.errstate(all="ignore")
    def result(self) -> SnrResult:
        state = self._sums
        total, health = state.spread()
        seen = np.flatnonzero(state.counts)
        if not 2 <= len(seen) < health.traces:
            raise InputError(
                f"an SNR needs two classes and more traces than classes, but {health.traces} "
                f"traces fall into {len(seen)}"
            )
        mean, between = state.total.sums / health.traces, np.zeros(len(total))
        for label in seen:
            count = state.counts[label]
            between += (state.sums[label] - count * mean) ** 2 / count
        within = total - between
        within[within < ROUNDING * total] = 0
        snr = np.where(health.constant, 0, between / within)
        return SnrResult(**vars(health), snr=snr, counts=state.counts.copy())


def signal_to_noise(traces: Any, labels: ArrayLike) -> SnrResult:
    """The SNR of a trace set, array or memory map, with one integer label a trace."""
    batches, values = Batches(traces), as_array(labels, "labels")
    if values.dtype.kind not in "biu":
        raise InputError(f"labels must be integers, not {values.dtype}")
    names, classes = np.unique(values, return_inverse=True)
    classes = as_labels(classes.reshape(values.shape), batches.traces, len(names))
    snr = Snr(batches.samples, max(2, len(names)), batches.dtype)
    for rows, batch in batches:
        snr.update(batch, classes[rows])
    return snr.result()
