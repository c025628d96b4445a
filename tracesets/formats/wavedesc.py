"""LeCroy's waveform format, on the wire and in `.trc` files.

The layout is the waveform template in appendix II of the X-Stream remote control manual.
The 7200 series has an older template, LECROY_1_0, with the same fields at other offsets.
"""

import math
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.formats.records import Records, check_holds, every, scaling, text_of
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import TraceSet

DESCRIPTOR_BYTES = 346
TEMPLATES = {"LECROY_1_0": 320, "LECROY_2_2": DESCRIPTOR_BYTES, "LECROY_2_3": DESCRIPTOR_BYTES}
NUMBERED = ".000"  # stands for .001, .002 and so on, with which older scopes count their files
LONGEST_PREFIX = 64  # an echoed query and a block header


@dataclass(frozen=True)
class Descriptor:
    """A waveform's header. volts = code × gain − offset."""

    instrument: str
    channel: str
    unit: str
    order: str  # of every field and sample: "<" or ">"
    dtype: np.dtype[Any]
    bits: int
    rails: tuple[int, int] | None
    gain: float
    offset: float
    interval: float
    start: float  # seconds from the first trigger to its first sample
    screen_start: float  # the same for the screen's left edge, so without the sampling phase
    segments: int  # as acquired: a stopped sequence has fewer than were asked for
    samples: int  # in each segment
    stamp: tuple[int, int, int, int, int, float]  # the first trigger's year to second
    times_at: int | None  # byte offsets in the data that was parsed
    codes_at: int


@dataclass(frozen=True, eq=False)
class Waveform:
    descriptor: Descriptor
    codes: NDArray[Any]  # segments × samples, a view of the data without a sequence's padding
    times: NDArray[np.float64]  # seconds from the first trigger to each segment's


def suffix_kind(suffix: str) -> str:
    """A file's suffix in lower case, with all numbered ones as one."""
    return NUMBERED if re.fullmatch(r"\.[0-9]{3}", suffix) else suffix.lower()


def is_waveform(head: bytes) -> bool:
    return b"WAVEDESC" in head[: LONGEST_PREFIX + 8]


def read_descriptor(data: bytes | memoryview) -> Descriptor:
    base = bytes(data[: LONGEST_PREFIX + 8]).find(b"WAVEDESC")
    if base < 0:
        raise InputError("this is no LeCroy waveform: it does not begin with WAVEDESC")
    head = bytes(data[base : base + DESCRIPTOR_BYTES])
    order = "<" if head[34:35] == b"\x01" else ">"

    def text(at: int, length: int = 16) -> str:
        return text_of(head[at : at + length])

    def fields(at: int, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(order + layout, head, at)

    if text(16) not in TEMPLATES:
        raise InputError(f"the LeCroy template {text(16)!r} is not one of {', '.join(TEMPLATES)}")
    if len(head) < (length := TEMPLATES[text(16)]):
        raise InputError(f"the LeCroy descriptor ends after {len(head)} bytes")
    (words,) = fields(32, "h")
    if text(16) == "LECROY_1_0":
        described, notes, times, codes, second_array = fields(36, "5i")
        blocks = described, notes, 0, times, 0, 0, codes
        first, last, segments = fields(100, "3i")
        gain, offset, top, bottom, bits, interval, start, screen_start = fields(120, "2f3hf2d")
        second, minute, hour, day, month, year = fields(250, "d4Bh")
        plugin, source = fields(294, "2h")
        channel = f"{'ABCDEF'[plugin - 1]}{source}" if 1 <= plugin <= 6 else "unnamed"
        instrument, unit = text(56), text(154, 48)
    else:
        blocks = fields(36, "7i")  # descriptor, text, reserved, trigger times, RIS, reserved, codes
        (second_array,), (source,) = fields(64, "i"), fields(344, "h")
        first, last = fields(124, "2i")
        (segments,) = fields(144, "i")
        gain, offset, top, bottom, bits, _, interval, start, screen_start = fields(156, "4f2hf2d")
        second, minute, hour, day, month, year = fields(296, "d4Bh")
        channel = f"C{source + 1}" if 0 <= source < 8 else "unnamed"
        instrument, unit = text(76), text(196, 48)

    dtype = np.dtype(order + ("i2" if words else "i1"))
    samples, rest = divmod(last + 1 - first, segments) if segments else (0, 0)
    if (
        words not in (0, 1)
        or min(*blocks, first, segments, samples, blocks[0] - length) < 0
        or rest
        or (last + 1) * dtype.itemsize > blocks[6]
        or (segments > 1 and blocks[3] < 16 * segments)
    ):
        raise InputError("the LeCroy descriptor's lengths contradict each other")
    if not (np.isfinite([gain, offset, interval, start]).all() and gain and interval > 0):
        raise InputError("the LeCroy descriptor has no usable scaling")
    if second_array:
        raise InputError("this LeCroy waveform has two arrays, as an envelope or a spectrum does")
    rails = None if words else (-128, 127)
    # The header does not say where 16-bit codes clip, so the screen's edges serve as the rails.
    if words and -(2**15) <= bottom < top - 2 < 2**15 - 2:
        rails = math.ceil(bottom), math.floor(top)
    return Descriptor(
        instrument=instrument,
        channel=channel,
        unit=unit,
        order=order,
        dtype=dtype,
        bits=bits,
        rails=rails,
        gain=gain,
        offset=offset,
        interval=interval,
        start=start + first * interval,
        screen_start=screen_start,
        segments=segments,
        samples=samples,
        stamp=(year, month, day, hour, minute, second),
        times_at=base + sum(blocks[:3]) if blocks[3] else None,
        codes_at=base + sum(blocks[:6]) + first * dtype.itemsize,
    )


def read_waveform(data: bytes | memoryview) -> Waveform:
    """The samples are not copied, so `data` may be a view of a mapped file."""
    d = read_descriptor(data)
    count = d.segments * d.samples
    end = d.codes_at + count * d.dtype.itemsize
    if len(data) < end:
        raise InputError(f"the LeCroy waveform is cut short: {len(data):,} bytes of {end:,}")
    codes = np.frombuffer(data, d.dtype, count, d.codes_at).reshape(d.segments, d.samples)
    if d.times_at is None:
        return Waveform(d, codes, np.zeros(d.segments))
    pairs = np.frombuffer(data, d.order + "f8", 2 * d.segments, d.times_at).astype(np.float64)
    return Waveform(d, codes, pairs[::2])


def read_trc(path: Path, reading: Reading) -> TraceSet:
    with path.open("rb") as file:
        head = file.read(LONGEST_PREFIX + DESCRIPTOR_BYTES)
    try:
        d = read_descriptor(head)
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
