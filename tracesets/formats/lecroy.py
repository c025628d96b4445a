"""LeCroy's .trc files, single and sequence."""

from pathlib import Path

import numpy as np

from ladderlab import InputError
from ladderlab.tracesets.formats import wavedesc
from ladderlab.tracesets.formats.records import Records, check_holds, every, scaling
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import TraceSet


def read_trc(path: Path, reading: Reading) -> TraceSet:
    with path.open("rb") as file:
        head = file.read(wavedesc.LONGEST_PREFIX + wavedesc.DESCRIPTOR_BYTES)
    try:
        d = wavedesc.read_descriptor(head)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    size = d.samples * d.dtype.itemsize
    check_holds(path, d.codes_at + d.segments * size)
    reading.pick(path, [d.channel])
    header = {"instrument": d.instrument, "channel": d.channel, "unit": d.unit}
    attributes = scaling(path, d.interval, d.gain, -d.offset, d.rails, bits=d.bits, **header)
    times = np.array([[0.0, d.start]])
    if d.times_at is not None and d.segments > 1 and size:
        pairs = every(d.times_at, 16, d.segments)
        times = Records(path, pairs, 2, np.dtype(d.order + "f8")).whole()
    records = Records(path, every(d.codes_at, size, d.segments), d.samples, d.dtype)
    return records.trace_set("lecroy", attributes, trigger_time=times[:, 0], start_time=times[:, 1])
