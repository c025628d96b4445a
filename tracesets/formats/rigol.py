"""Rigol's .wfm and .bin files, whose many layouts RigolWFM knows. It loads a file whole."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.formats.records import blaming, scaling, unscaled
from ladderlab.tracesets.limits import check_fits
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import Held, Seekable, TraceSet, check_matrix

_GROWTH = 17  # for each byte, the library keeps a code, and a voltage and a time as float64
_MODELS = ("B", "C", "E", "Z", "2", "4", "5", "6", "7", "8", "DHO")  # of detect_model; Rigol's only


def is_rigol(path: Path) -> bool:
    from RigolWFM import detect_model

    try:
        return detect_model(str(path)) in _MODELS
    except PermissionError:
        raise
    except Exception:  # the library's own, at a signature that it does not know
        return False


def _load(path: Path, reading: Reading) -> tuple[Any, Any, NDArray[Any]]:
    """The file, the chosen channel and its one trace."""
    from RigolWFM import Wfm

    check_fits(path, _GROWTH * path.stat().st_size)
    with blaming(path, "a Rigol waveform"), np.errstate(all="ignore"):
        waveform = Wfm.from_file(str(path))
    if not (channels := [channel for channel in waveform.channels if channel.volts is not None]):
        raise InputError(f"{path} holds no analog waveform")
    channel = channels[reading.pick(path, [channel.name for channel in channels])]
    # Only the older .wfm layouts give their codes; for the others `raw` is made up from the volts.
    coded = waveform.parser_name.startswith("wfm")
    return waveform, channel, (channel.raw if coded else channel.volts.astype(np.float32))[None]


def read_rigol(path: Path, reading: Reading) -> TraceSet:
    waveform, channel, trace = _load(path, reading)
    check_matrix(path, trace.shape, trace.dtype)
    gain, offset = 1.0, 0.0
    if trace.dtype.kind == "u":
        gain = -float(channel.y_scale)
        offset = round(float(channel.volts[0]) - gain * int(trace[0, 0]), 12)
    header = {"instrument": str(waveform.header_name), "channel": channel.name}
    interval = float(channel.seconds_per_point)
    if "1000z" in waveform.parser_name:  # the library's volts are 15% off, and no formula is known
        setting = float(channel.volt_per_division), float(channel.volt_offset)
        attributes = unscaled(path, interval, *setting, **header)
    else:
        attributes = scaling(path, interval, gain, offset, **header)

    def span(start: int, stop: int, rows: int) -> Iterator[NDArray[Any]]:
        yield _load(path, reading)[2]  # loaded again, so that a folder is never all in memory

    columns = {"start_time": Held.of(channel.times[0], 1)}
    return TraceSet(
        path, "rigol", 1, trace.size, trace.dtype, Seekable(span, 1), columns, attributes
    )
