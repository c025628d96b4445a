"""The ELMO simulator's traces: a file for each, of bare float64 or of one number a line."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ladderlab.tracesets.formats.records import Records
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import TraceSet

_NAME = re.compile(r"trace\d{5,}\.trc")
_SAMPLE = np.dtype("<f8")


def is_binary(path: Path, head: bytes) -> bool:
    """Only the name marks the format. The values rule out a damaged LeCroy file of that name."""
    if not _NAME.fullmatch(path.name) or path.stat().st_size % _SAMPLE.itemsize:
        return False
    sizes = np.abs(np.frombuffer(head, _SAMPLE, len(head) // _SAMPLE.itemsize))
    return bool(sizes.any() and ((sizes == 0) | ((sizes > 1e-30) & (sizes < 1e30))).all())


def read_binary(path: Path, reading: Reading) -> TraceSet:
    reading.pick(path, ["traces"])
    samples = path.stat().st_size // _SAMPLE.itemsize
    return marked(Records(path, [0], samples, _SAMPLE).trace_set("elmo", {}))


def marked(traces: TraceSet) -> TraceSet:
    """As simulated, if the file is named as ELMO names it."""
    if not _NAME.fullmatch(traces.path.name):
        return traces
    attributes = {**traces.attributes, "simulated": True, "model": "ELMO's power model"}
    return replace(traces, kind="elmo", attributes=attributes)
