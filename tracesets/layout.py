"""Noticing a matrix with a trace in each column. The values never decide: they only refuse."""

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import Seekable, TraceSet, numbered

_ASK = "look like the traces. Say which they are with --layout columns or --layout rows"
_MATRICES = ("npy", "npz", "mat", "hdf5", "ets", "text")  # kinds that may not say how they lie
_FIRST_ROWS, _KEPT_ROWS, _COLUMNS = 64, 4096, 256
_VALUES, _PLACES = 1 << 24, 64  # of a larger matrix, so many values are read from so many places

Block = NDArray[np.float64]


def _block(traces: TraceSet, whole: bool, seeks: bool = True) -> Block:
    """Some columns of the first rows, or of rows from the `whole` matrix."""
    columns = np.random.default_rng(0).choice(traces.samples, min(traces.samples, _COLUMNS), False)
    columns.sort()
    count, most = traces.traces, max(1, _VALUES // _PLACES // traces.samples)
    parts = [(0, count if whole else _FIRST_ROWS)]
    if whole and seeks and isinstance(traces.read, Seekable) and count * traces.samples > _VALUES:
        gap = -(-count // _PLACES)
        parts = [(start, start + min(most, gap)) for start in range(0, count, gap)]
    step = -(-sum(stop - start for start, stop in parts) // _KEPT_ROWS)
    batches = numbered(
        b for start, stop in parts for b in traces.span(start, min(stop, count), most)
    )
    block = np.concatenate([batch[-at.start % step :: step, columns] for at, batch in batches])
    return np.where(np.isfinite(block), block, 0).astype(np.float64)


def _waveform(block: Block) -> float:
    """The variance of the waveform that the rows share, or 0 if noise explains it."""
    means = block.mean(axis=0)
    noise = (block - means - block.mean(axis=1)[:, None]).var() / max(len(block) - 1, 1)
    shown = min(block.shape) > 1 and len(means) >= 8 and means.var() < 1e12 * noise
    return means.var() if shown and means.var() > noise * (1 + 14 / len(means) ** 0.5) else 0.0


def _shared(one: Block, other: Block) -> float:
    """The covariance of two profiles, or 0 if chance explains it (Fisher's z of 6)."""
    count = min(len(one), len(other))
    if count < 8:
        return 0.0
    (ours, both), (_, theirs) = np.cov(one[:count], other[:count])
    return both if both > np.tanh(6 / (count - 3) ** 0.5) * (ours * theirs) ** 0.5 else 0.0


@np.errstate(all="ignore")
def check_lone(traces: TraceSet) -> None:
    """Refuse a matrix whose columns share more of a waveform than its rows do."""
    square = traces.traces == traces.samples
    # A wandering baseline looks the same. Only in a square can labels not tell them apart later.
    margin = 1 if square else 20
    for whole in (True,) if square else (False, True):
        block = _block(traces, whole)
        in_columns = _waveform(block.T)
        if margin * _waveform(block) > in_columns:
            return
    if in_columns > margin * block.mean(axis=0).var():
        raise InputError(f"the columns of {traces.path} {_ASK}")


@np.errstate(all="ignore")
def check_not_turned(fixed: TraceSet, random: TraceSet, reading: Reading) -> None:
    """Refuse two classes whose columns show one waveform. Read by rows, they would look alike."""
    pair = fixed, random
    if reading.layout or (fixed.traces, fixed.samples) != (random.traces, random.samples):
        return
    if any(t.kind not in _MATRICES or "file" in t.columns or t.sample_map for t in pair):
        return
    # Differences drop a drift that both captures share. What is left is the rows' waveform.
    if _shared(*(np.diff(_block(t, False).mean(axis=0)) for t in pair)):
        return
    seeks = all(isinstance(traces.read, Seekable) for traces in pair)  # both give the same rows
    blocks = [_block(traces, True, seeks) for traces in pair]
    in_rows, in_columns = (_shared(*(b.mean(axis=axis) for b in blocks)) for axis in (0, 1))
    if in_columns > 4 * in_rows and all(_waveform(block.T) for block in blocks):
        raise InputError(f"the columns of {fixed.path} and {random.path} {_ASK}")
