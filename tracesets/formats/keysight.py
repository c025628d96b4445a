"""Keysight's and Agilent's .bin files, single and segmented.

RigolWFM parses the headers. Its own reader refuses segments and turns NaN into 0.
"""

from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ladderlab import InputError
from ladderlab.tracesets.formats.records import Records, blaming, check_holds, scaling
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import TraceSet

MAGICS = (b"AG01", b"AG03", b"AG10")

_ANALOG, _MAXIMUM, _MINIMUM = 1, 2, 3  # buffer types; the others hold counts and digital lines
_KINDS = {_ANALOG: "", _MAXIMUM: " maximum", _MINIMUM: " minimum"}
_WAVEFORM_HEADER_BYTES = 140


def read_bin(path: Path, reading: Reading) -> TraceSet:
    from kaitaistruct import KaitaiStream
    from RigolWFM.agilent_agxx_bin import AgilentAgxxBin as Format

    size = path.stat().st_size
    firsts: dict[str, Any] = {}
    segments: dict[str, list[tuple[int, float, float]]] = defaultdict(list)
    with path.open("rb") as file, blaming(path, "a Keysight waveform"):
        stream, root = KaitaiStream(file), SimpleNamespace()
        root.file_header = Format.FileHeader(stream, None, root)
        for _ in range(root.file_header.n_waveforms):
            at = file.tell()
            if not _WAVEFORM_HEADER_BYTES <= (length := stream.read_u4le()) <= size - at:
                raise ValueError(f"a waveform's header claims {length:,} bytes")
            file.seek(at)
            header = Format.WaveformHeader(stream, None, root)
            for _ in range(header.n_buffers):
                at = file.tell()
                data = Format.DataHeader(stream, None, root)
                if at + data.header_size < file.tell():
                    raise ValueError(f"a buffer's header claims {data.header_size} bytes")
                at += data.header_size
                if at + data.buffer_size > size:
                    check_holds(path, at + data.buffer_size)
                file.seek(at + data.buffer_size)
                if data.buffer_type not in _KINDS:
                    continue
                if (data.bytes_per_point, data.buffer_size) != (4, 4 * header.n_pts):
                    raise ValueError(f"{header.n_pts:,} samples in {data.buffer_size:,} bytes")
                name = header.waveform_label.strip() + _KINDS[data.buffer_type]
                first = firsts.setdefault(name, header)
                if (header.n_pts, header.x_increment) != (first.n_pts, first.x_increment):
                    raise InputError(f"{path} holds segments of unequal lengths or rates")
                if first is not header and header.segment_index == first.segment_index:
                    raise InputError(f"{path} holds two waveforms named {name!r}")
                segments[name].append((at, header.time_tag, header.x_origin))
        if file.tell() < size:
            raise ValueError(f"{size - file.tell():,} bytes follow its last waveform")
    if not firsts:
        raise InputError(f"{path} holds no analog waveform")
    name = list(firsts)[reading.pick(path, list(firsts))]
    header, (offsets, times, starts) = firsts[name], zip(*segments[name], strict=True)
    unit = getattr(header.y_units, "name", "")
    attributes = scaling(
        path, header.x_increment, instrument=header.frame_string, channel=name, unit=unit
    )
    records = Records(path, offsets, header.n_pts, np.dtype("<f4"))
    return records.trace_set("keysight", attributes, trigger_time=times, start_time=starts)
