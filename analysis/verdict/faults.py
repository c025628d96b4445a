"""What can be wrong with samples or classes, in the same words for every test."""

import numpy as np
from numpy.typing import NDArray

from ladderlab.analysis.phrases import counted
from ladderlab.tracesets.doubts import Doubt, DoubtKind

Mask = NDArray[np.bool_]

NOT_FINITE = "with NaN, infinite or out-of-range values"
DEAD = "dead, with one value in every trace"
NARROW = "over the threshold, but too narrowly for classes of these sizes"
POWERLESS = DoubtKind.SMALL_CLASS.cause("the classes are too small to show any leak at this alpha")


def describe_samples(mask: Mask, what: str, first: int = 0) -> str:
    """`first` is the number of the mask's first sample."""
    samples = np.flatnonzero(mask)
    return f"{counted(len(samples), 'sample')} {what} (first at {first + samples[0]})"


def small_class(counts: tuple[int, int], needs: str) -> Doubt:
    small = min(counts)
    name = "fixed" if small == counts[0] else "random"
    size = "is empty" if small == 0 else f"has only {counted(small, 'trace')}"
    return DoubtKind.SMALL_CLASS.cause(f"the {name} class {size}: {needs} in each class")
