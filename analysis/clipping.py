"""Finding the samples at which the ADC ran out of range."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab.analysis.moments import Floats, Moments

BAD_SHARE = 0.01  # of a class on the rails, beyond which a sample is badly clipped

_MODE = 0.4  # Gaussian noise of σ codes puts at most 0.40/σ on one code; uniform noise 0.29/σ
_FEW_CODES = 16  # data that spans fewer are counts or bits, whose 0 is no rail


def find_clipping(
    moments: Moments, counts: tuple[int, int], noise: Floats
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The samples that ever touch a rail, and those that are badly clipped.

    Without known rails, the set's lowest or highest value is taken for one if an ADC's range
    ends there, or if some sample piles up on it more than its `noise` (a σ) can explain.
    """
    ends, sizes = moments.ends(), np.array(counts)[:, None]
    on_rails = np.zeros((2, moments.samples), np.uint32)
    for side, end in enumerate(ends):
        piles = moments.piled_on(side, end)
        if moments.rails or (moments.dtype.kind in "iu" and _ends_a_range(moments, side, ends)):
            on_rails += piles
        elif (heaped := _beyond(piles, BAD_SHARE * sizes) & (noise > 0)).any():
            # Clipping shrinks a sample's own noise, so the typical sample's also counts.
            sigma = np.maximum(noise[heaped], np.median(noise[noise > 0]))
            if _beyond(piles[:, heaped], sizes * _MODE * moments.code_step / sigma).any():
                on_rails += piles
    return on_rails.max(axis=0) > 0, _beyond(on_rails, BAD_SHARE * sizes)


def _beyond(piles: NDArray[np.uint32], expected: NDArray[Any]) -> NDArray[np.bool_]:
    """Where either class's count is five Poisson standard deviations over the expected one."""
    over = piles > expected + 5 * np.sqrt(expected)
    beyond: NDArray[np.bool_] = over[0] | over[1]
    return beyond


def _ends_a_range(moments: Moments, side: int, ends: Any) -> bool:
    """Whether this extreme is the first or last code of an ADC of 8 bits or more."""
    low, high = map(int, ends)
    if side == 0 and low == 0:
        return moments.dtype.kind == "u" and high >= _FEW_CODES
    size = high + 1 if side else -low
    return size >= 128 and size.bit_count() == 1
