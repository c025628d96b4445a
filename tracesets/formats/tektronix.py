"""Tektronix's .wfm files, single and FastFrame, and its .isf files.

RigolWFM parses the .wfm header. Its own readers load the whole file for each frame and keep only
the codes' upper byte, so the samples are read here.
"""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.formats.records import (
    Records,
    blaming,
    check_holds,
    every,
    scaling,
    text_of,
)
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import TraceSet

WFM_START = re.compile(rb"(\x0f\x0f|\xf0\xf0):WFM#00([123])")

_WFM_TYPES = ("i2", "i4", "u4", "u8", "f4", "f8", "u1", "i1")  # tm_data_types' CurveFormatsVer3
_VECTOR = 2  # of the data types; the others are digital lines, pixel maps and scalars
_UPDATE = [("point", "u4"), ("phase", "f8"), ("fraction", "f8"), ("second", "i4")]
_CURVE = [("state", "V14"), ("start", "u4"), ("stop", "u4"), ("padding", "V8")]
_PREAMBLE_BYTES = 1 << 16


def _rails(dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """The clipping levels of an 8-bit converter, which may lie behind 16-bit codes too."""
    if dtype.kind != "i" or dtype.itemsize > 2:
        return None
    top = 127 * 256 ** (dtype.itemsize - 1)
    return -top, top


def read_wfm(path: Path, reading: Reading) -> TraceSet:
    from kaitaistruct import KaitaiStream

    with path.open("rb") as file, blaming(path, "a Tektronix waveform"):
        little, version = file.read(1) == b"\x0f", min(int(file.read(9)[-1:]), 2)
        end = "le" if little else "be"
        module = import_module(f"RigolWFM.tektronix_wfm_00{version}_{end}_wfm")
        file.seek(0)
        parsed = getattr(module, f"TektronixWfm00{version}{end.title()}Wfm")(KaitaiStream(file))
        header_end = file.tell()
    static, header, order = parsed.static_file_info, parsed.wfm_header, "<" if little else ">"
    vertical, horizontal, curve = header.exp_dim1, header.imp_dim1, header.curve
    if header.data_type != _VECTOR or vertical.storage_type != 0:
        raise InputError(f"{path} holds digital lines, an envelope or a histogram, not a trace")
    if not 0 <= vertical.format < len(_WFM_TYPES):
        raise InputError(f"{path} has samples of the unknown format {int(vertical.format)}")
    dtype = np.dtype(order + _WFM_TYPES[vertical.format])
    frames, codes_at = static.n_fast_frames_minus_1 + 1, static.byte_offset_to_curve_buffer
    start, stop = curve.data_start_offset, curve.postcharge_start_offset
    stride, tables_at = curve.end_of_curve_buffer_offset, codes_at - 54 * (frames - 1)
    samples, rest = divmod(stop - start, dtype.itemsize)
    if (
        rest
        or not start < stop <= stride
        or dtype.itemsize != static.num_bytes_per_point
        or tables_at < header_end
    ):
        raise InputError(f"{path} is damaged: the lengths in its header contradict each other")
    if header.curve_ref_count not in (0, 1, frames):
        raise InputError(f"{path} holds several curves in each frame, not a trace")
    check_holds(path, codes_at + frames * stride)
    with path.open("rb") as file:
        file.seek(codes_at + frames * stride)
        if b"IQ_" in file.read(1 << 20):  # only the metadata after the samples marks IQ data
            raise InputError(f"{path} holds interleaved I and Q, not a trace")

    def table(at: int, fields: list[tuple[str, str]]) -> NDArray[Any]:
        kind = np.dtype(fields).newbyteorder("<" if little else ">")
        return np.fromfile(path, kind, frames - 1, offset=at)

    updates, curves = table(tables_at, _UPDATE), table(tables_at + 24 * (frames - 1), _CURVE)
    starts, stops = (curves[name].astype(np.int64) for name in ("start", "stop"))
    if (stops - starts != stop - start).any() or (stops > stride).any():
        raise InputError(f"{path} holds frames of unequal lengths")
    first = header.update_spec
    with np.errstate(all="ignore"):
        times = (updates["second"] - float(first.gmt_sec)) + (updates["fraction"] - first.frac_sec)
    # The last frame of a FastFrame capture may be the others' average or envelope.
    count = frames - (frames > 1 and getattr(header, "summary_frame_type", 0) != 0)
    if 0 < header.num_acquired_fast_frames < count:  # it was stopped early
        count = header.num_acquired_fast_frames
    offsets = codes_at + stride * np.arange(frames, dtype=np.int64) + np.r_[start, starts]
    label = text_of(static.waveform_label)
    reading.pick(path, [label or "unnamed"])
    attributes = scaling(
        path,
        horizontal.dim_scale,
        vertical.dim_scale,
        vertical.dim_offset,
        _rails(dtype),
        label=label,
        unit=text_of(vertical.units),
    )
    regular = (starts == start).all()
    rows = every(codes_at + start, stride, count) if regular else offsets[:count].tolist()
    return Records(path, rows, samples, dtype).trace_set(
        "tektronix-wfm",
        attributes,
        trigger_time=np.r_[0.0, times][:count],
        start_time=horizontal.dim_offset,
    )


def _preamble(path: Path, at: int) -> tuple[dict[str, str], int, int] | None:
    """The next curve's keys and values, its offset and its length."""
    with path.open("rb") as file:
        file.seek(at)
        text = file.read(_PREAMBLE_BYTES).decode("latin-1")
    if not (block := re.search(r"CURVE?\s+#([1-9])([0-9]+)", text, re.IGNORECASE)):
        return None
    pairs = re.findall(r'(\w+)[ \t]+("[^"]*"|[^;]*)', text[: block.start()][:4096])
    length = block[2][: int(block[1])]
    fields = {key.upper(): value.strip().strip('"') for key, value in pairs}
    return fields, at + block.start(2) + len(length), int(length)


def read_isf(path: Path, reading: Reading) -> TraceSet:
    """Each curve of samples is a channel. Envelopes are skipped."""
    curves: list[tuple[dict[str, str], int, int]] = []
    at = 0
    while len(curves) < 64 and (found := _preamble(path, at)):
        check_holds(path, at := found[1] + found[2])
        curves.append(found)
    if not curves:
        raise InputError(f"{path} is cut off, damaged or not an ISF file: it has no binary CURVE")

    def field(fields: dict[str, str], short: str, default: str | None = None) -> str:
        """The value of the key that starts with `short`: ISF keys may be abbreviated."""
        values = [value for key, value in fields.items() if key.startswith(short)]
        if not values and default is None:
            raise InputError(f"{path} lacks {short} in its preamble")
        return values[-1] if values else default or ""

    if not (curves := [c for c in curves if field(c[0], "PT_F", "Y").upper() == "Y"]):
        raise InputError(f"{path} holds an envelope of minima and maxima, not a trace")
    names = [field(c[0], "WFI", "unnamed").partition(",")[0] for c in curves]
    fields, at, length = curves[index := reading.pick(path, names)]
    kind = {"RI": "i", "RP": "u", "FP": "f"}.get(field(fields, "BN_F").upper())
    order = {"MSB": ">", "LSB": "<"}.get(field(fields, "BYT_O").upper())
    coding = f"{kind}{field(fields, 'BYT_N')}"
    if not order or coding not in ("i1", "i2", "i4", "u1", "u2", "u4", "f4"):
        raise InputError(f"{path} has samples of an unknown coding: see BN_FMT, BYT_NR and BYT_OR")
    dtype = np.dtype(order + coding)
    with blaming(path, "an ISF file"):
        samples = int(field(fields, "NR_P"))
        interval, gain, middle, zero = (
            float(field(fields, key)) for key in ("XIN", "YMU", "YOF", "YZE")
        )
        start = float(field(fields, "XZE", "0")) - interval * float(field(fields, "PT_O", "0"))
    if samples * dtype.itemsize != length:
        raise InputError(
            f"{path} announces {samples:,} samples, but its curve has {length:,} bytes"
        )
    header = {"channel": names[index], "unit": field(fields, "YUN", "")}
    header["settings"] = field(fields, "WFI", "")
    attributes = scaling(path, interval, gain, zero - middle * gain, _rails(dtype), **header)
    records = Records(path, every(at, length, 1), samples, dtype)
    return records.trace_set("tektronix-isf", attributes, start_time=start)
