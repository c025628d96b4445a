"""Aligning the steps of one run with one another, if they turn out to need it.

Preprocessing aligns each step with the same step of other traces, so it cannot help a single trace.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ladderlab.analysis.attacks.swaps.model import Steps
from ladderlab.analysis.preprocessing import matching

_PIECE = 512  # the fewest samples that shift together; the clock may drift between pieces
_MOST_PIECES = 64
_REACH = 64
_LEAST_GAIN = 0.05  # the share of variance that shifts must remove, beyond what they do in noise
_ROUNDS = 3


def aligned(steps: Steps, like: Steps | None = None) -> Steps:
    """The steps, shifted by whole samples to match `like`, or else their own mean."""
    count, samples = steps.shape
    reach = min(_REACH, samples // 8)
    if reach < 2 or not np.ptp(steps):
        return steps
    bounds = np.linspace(0, samples, min(_MOST_PIECES, max(1, samples // _PIECE)) + 1)
    pieces = [slice(*pair) for pair in pairwise(bounds.astype(int).tolist())]
    last = np.zeros(count, np.intp)
    probes = pieces[:: max(1, (len(pieces) - 1) // 2)]
    if all(_useful_shifts(steps, like, piece, last, reach) is None for piece in probes):
        return steps
    result = steps.copy()
    for piece in pieces:
        if (shifts := _useful_shifts(steps, like, piece, last, reach)) is not None:
            result[:, piece], last = _moved(steps, piece, shifts, like), shifts
    return result


def _useful_shifts(
    steps: Steps, like: Steps | None, piece: slice, near: NDArray[np.intp], reach: int
) -> NDArray[np.intp] | None:
    """Each step's shift for this piece, or None if shifting removes too little variance."""
    pattern, length = None if like is None else like[piece], piece.stop - piece.start
    starts = _starts(steps, pattern, piece.start + near, length, reach)
    shifts: NDArray[np.intp] = starts - piece.start
    # If nearly all steps have one of two delays, a branch causes them. That may be the leak.
    common = np.sort(np.unique(shifts, return_counts=True)[1])[-2:].sum()
    if not shifts.any() or (like is None and common >= 0.95 * len(steps)):
        return None
    needed = (1 - _LEAST_GAIN) * (2 * reach) ** (-4 / length)  # some shift gains by chance
    before, after = (_spread(x, pattern) for x in (steps[:, piece], _cut(steps, starts, length)))
    return shifts if after < needed * before else None


def _moved(steps: Steps, piece: slice, shifts: NDArray[np.intp], like: Steps | None) -> Steps:
    """The shifted piece, padded with the mean. Padding with the edge would make false clusters."""
    moved = _cut(steps, piece.start + shifts, piece.stop - piece.start)
    places = shifts[:, None] + np.arange(piece.start, piece.stop)
    inside = (places >= 0) & (places < steps.shape[1])
    mean = (moved * inside).sum(axis=0) / np.maximum(inside.sum(axis=0), 1)
    return np.where(inside, moved, mean if like is None else like[piece]).astype(np.float32)


def _cut(steps: Steps, starts: NDArray[np.intp], length: int) -> Steps:
    places = np.clip(starts[:, None] + np.arange(length), 0, steps.shape[1] - 1)
    return np.take_along_axis(steps, places, axis=1)


def _spread(piece: Steps, pattern: Steps | None) -> float:
    """The mean variance about the pattern, ignoring each step's constant offset."""
    return float((piece - (piece.mean(axis=0) if pattern is None else pattern)).var(axis=1).mean())


def _starts(
    steps: Steps, pattern: Steps | None, starts: NDArray[np.intp], length: int, reach: int
) -> NDArray[np.intp]:
    """Where each step's piece starts."""
    wide = matching.standardized(_cut(steps, starts - reach, length + 2 * reach))
    middle = np.full(len(steps), reach)

    def offsets(pattern: Steps) -> NDArray[np.intp]:
        return np.rint(matching.match(wide, pattern, middle, reach)[0]).astype(np.intp)

    if pattern is not None:
        return starts + offsets(matching.standardized(pattern[None])[0])
    # The mean of steps with much jitter is a blur, so one step starts as the pattern.
    pattern = wide[len(wide) // 2, reach:-reach]
    for _ in range(_ROUNDS):
        found = offsets(pattern)
        found -= np.sort(found)[len(found) // 2]
        if not found.any():
            break
        pattern = _cut(wide, middle + found, length).mean(axis=0)
    return starts + found
