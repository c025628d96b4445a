"""Stored traces with each kind of damage, and ways to watch the work on them."""

import h5py
import numpy as np
import pytest

from ladderlab.campaigns.progress import Progress
from ladderlab.tracesets.traceset import TraceSet

COUNT, SAMPLES = 4000, 40
GROUPS = np.random.default_rng(0).integers(0, 2, COUNT)


class Watch(Progress):
    """Calls `action` once, when `after` traces are done."""

    def __init__(self, after=np.inf, action=None):
        self.after, self.action, self.counts, self.notes = after, action, [], []

    def note(self, text):
        self.notes.append(text)

    def advance(self, task, done, total):
        self.counts.append(done)
        if self.after <= done < total:
            self.after = np.inf
            self.action()


def noise(dtype="i2"):
    return (2048 + 5 * np.random.default_rng(1).normal(size=(COUNT, SAMPLES))).astype(dtype)


def saved(folder, traces, groups=GROUPS):
    with h5py.File(folder / "traces.ets", "w") as file:
        file["traces"], file["metadata/group"] = traces, groups
    return folder / "traces.ets"


def assert_close(ours, theirs):
    """JSON values, with floats equal up to rounding."""
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        assert_close(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, list):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair)
    else:
        assert ours == (pytest.approx(theirs, rel=1e-9) if isinstance(theirs, float) else theirs)


def forbid_reading(monkeypatch):
    """In this process; the workers are others. Opening a file may check single traces."""
    span = TraceSet.span

    def one_trace(traces, start, stop, *more):
        assert stop - start == 1, "the client read traces"
        return span(traces, start, stop, *more)

    monkeypatch.setattr(TraceSet, "span", one_trace)


def damaged(kind):
    traces, groups = noise("f4" if kind == "NaN" else "i2"), GROUPS.copy()
    if kind == "leak":
        traces[groups == 0, 7] += 3
    elif kind == "one half":
        traces[2000:, 7] += 3 * groups[2000:].astype("i2")
    elif kind == "clipped":
        traces[3000:, 9] += 20
        traces = np.minimum(traces, 2070)
    elif kind == "dead":
        traces[:, 5] = 2048
    elif kind == "dead in one share":
        traces[:500, 5] = 2048
    elif kind == "blank":
        traces[[700, 3900]] = 2048
    elif kind == "wild":
        traces[3500, 4] = 900
    elif kind == "finer steps later":
        traces[:500] &= ~3
        traces[:, 4] = 2048
        traces[3500, 4] += 16
    elif kind == "NaN":
        traces[2600, 3] = np.nan
    elif kind == "too narrowly":  # the small class happens to miss a rare event
        groups[:] = 1
        groups[::40] = 0
        traces[1::40, 6] += 900
    return traces, groups
