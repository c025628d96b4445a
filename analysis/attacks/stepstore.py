"""Traces by ladder step. Files and preprocessing give whole traces, so they pass through disk."""

import weakref
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab.analysis.attacks.view import View
from ladderlab.tracesets.disk import check_room
from ladderlab.tracesets.traceset import numbered


class StepStore:
    """Holds the traces that `kept` marks, with all rows of a step side by side."""

    def __init__(self, view: View, kept: NDArray[np.bool_]) -> None:
        self._file, self.traces = TemporaryFile(), int(kept.sum())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.dtype = view.trace_set.dtype.newbyteorder("=")
        self._widths = {step: at.stop - at.start for step, at in view.steps.items()}
        sizes = [self.traces * width * self.dtype.itemsize for width in self._widths.values()]
        self._offsets = dict(zip(self._widths, accumulate(sizes, initial=0), strict=False))
        check_room(Path(gettempdir()), sum(sizes))
        stored = 0
        for seen, batch in numbered(view.batches()):
            wanted = kept[seen]
            rows = batch if wanted.all() else batch[wanted]
            for step, samples in view.steps.items():
                self._seek(step, stored)
                self._file.write(rows[:, samples].tobytes())
            stored += len(rows)

    def _seek(self, step: int, row: int) -> None:
        self._file.seek(self._offsets[step] + row * self._widths[step] * self.dtype.itemsize)

    def read(self, step: int, rows: range) -> NDArray[Any]:
        self._seek(step, rows.start)
        data = self._file.read(len(rows) * self._widths[step] * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(len(rows), -1)
