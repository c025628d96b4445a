"""A trace set on its way to a file, as each format's writer receives it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.traceset import TraceSet, Unreadable, numbered


@dataclass(frozen=True)
class Export:
    """A trace set to write. `warnings` gathers what the format could not keep."""

    traces: TraceSet
    out: Path  # the final name; the writer fills a scratch file
    advance: Callable[[int], None]
    warnings: list[str]

    def batches(self) -> Iterator[tuple[slice, NDArray[Any]]]:
        done = 0
        for rows, batch in numbered(self.traces.batches()):
            yield rows, batch
            self.advance(done := rows.stop)
        if done != self.traces.traces:
            raise InputError(f"{self.traces.path} changed while it was being read")

    def columns(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """Each column's name and values. Text becomes UTF-8 bytes."""
        for name, read in self.traces.columns.items():
            try:
                values = read()
            except Unreadable as error:
                self.warnings.append(f"the column {name!r} is left out: {error}")
                continue
            if values.dtype.kind == "O" and all(isinstance(v, bytes) for v in values.flat):
                values = values.astype("S")
            elif values.dtype.kind == "U":
                values = np.char.encode(values, "utf-8", "replace")
            if values.dtype.kind in "biufcS" or (values.dtype.names and not values.dtype.hasobject):
                yield name, values
            else:
                self.warnings.append(f"the column {name!r} is left out: it holds {values.dtype}")
