"""Samples without a header, whose type and length the user states."""

from pathlib import Path

from ladderlab import InputError
from ladderlab.tracesets.formats.records import Records, every
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import TraceSet

RAW_REMEDY = "If it holds bare samples, give --dtype TYPE and --samples N, the length of a trace"


def read_raw(path: Path, reading: Reading) -> TraceSet:
    dtype, samples = reading.sample_type, reading.samples
    if dtype is None or samples is None:
        raise InputError(f"{path} has no header that is known. {RAW_REMEDY}")
    reading.pick(path, ["traces"])
    size = samples * dtype.itemsize
    count, rest = divmod(path.stat().st_size, size)
    if rest:
        raise InputError(
            f"{path} holds {count:,} traces of {samples:,} {dtype.name} and {rest:,} more bytes: "
            "it is cut off or has a header, or --dtype or --samples is wrong"
        )
    if reading.layout == "columns":
        raise InputError(f"--layout columns cannot turn {path}: save it as a .npy file")
    return Records(path, every(0, size, count), samples, dtype).trace_set("raw", {})
