"""Riscure's .trs files.

trsfile gives the tags and parses the parameters. The header is walked here, because trsfile
follows a negative length, and the samples are read here by the batch, not by the trace.
"""

import json
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from trsfile import Header, SampleCoding
from trsfile.parametermap import TraceParameterDefinitionMap, TraceSetParameterMap

from ladderlab import InputError
from ladderlab.tracesets.attributes import EMBEDDED, embedded_attributes
from ladderlab.tracesets.formats.records import Records, blaming, check_holds, every, scaling
from ladderlab.tracesets.limits import MAX_HEADER_BYTES, check_count
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import TraceSet

# By the name of trsfile's ParameterType.
PARAMETER_TYPES = {
    **{"BYTE": "u1", "SHORT": "<i2", "INT": "<i4", "LONG": "<i8"},
    **{"FLOAT": "<f4", "DOUBLE": "<f8", "BOOL": "?", "STRING": "S1"},
}
_MOST_TAGS = 1 << 16
_SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}


def _value(tag: Any, data: bytes) -> Any:
    if tag.type is int:
        return int.from_bytes(data, "little")
    if tag.type is float:
        return struct.unpack("<f", data)[0]
    if tag.type is str:
        return data.decode(errors="replace")
    if tag.type is SampleCoding:
        return SampleCoding(data[0])
    if tag.type in (TraceSetParameterMap, TraceParameterDefinitionMap):
        return tag.type.deserialize(BytesIO(data))
    return any(data)


def _read_header(path: Path) -> tuple[dict[str, Any], int]:
    """The values by their tags' names, and the first trace's offset."""
    values: dict[str, Any] = {}
    with path.open("rb") as file, blaming(path, "a TRS file"):
        for _ in range(_MOST_TAGS):
            if len(pair := file.read(2)) < 2:
                break
            tag, length = pair
            if length & 0x80:
                length = int.from_bytes(file.read(length & 0x7F), "little")
            check_holds(path, file.tell() + length)
            check_count(path, file.tell() + length, MAX_HEADER_BYTES, "bytes of header")
            data = file.read(length)
            if tag == Header.TRACE_BLOCK.value:
                for name in "NUMBER_TRACES", "NUMBER_SAMPLES", "SAMPLE_CODING":
                    if name not in values:
                        raise ValueError(f"its header lacks {name}")
                return values, file.tell()
            if data and Header.has_value(tag):
                values[Header(tag).name] = _value(Header(tag), data)
        raise ValueError("its header has no end")


def _text(records: Records) -> NDArray[Any]:
    return records.whole().view(f"S{records.width}")[:, 0]


def _numbers(records: Records) -> NDArray[Any]:
    return records.whole()[:, 0] if records.width == 1 else records.whole()


def read_trs(path: Path, reading: Reading) -> TraceSet:
    header, start = _read_header(path)
    count, samples = header["NUMBER_TRACES"], header["NUMBER_SAMPLES"]
    title, data = header.get("TITLE_SPACE", 0), header.get("LENGTH_DATA", 0)
    dtype = np.dtype(header["SAMPLE_CODING"].format).newbyteorder("<")
    stride = title + data + samples * dtype.itemsize
    check_holds(path, start + count * max(stride, 1))
    if extra := path.stat().st_size - start - count * stride:
        raise InputError(
            f"{path} has {extra:,} bytes after the {count:,} traces that its header counts: "
            "it was not closed properly, or is damaged"
        )
    reading.pick(path, ["traces"])
    columns: dict[str, Callable[[], NDArray[Any]]] = {}

    def add(name: str, at: int, width: int, kind: str = "u1") -> None:
        if at + width * np.dtype(kind).itemsize > title + data:
            raise InputError(f"{path} is damaged: {name!r} lies outside a trace's data")
        if width:
            records = Records(path, every(start + at, stride, count), width, np.dtype(kind))
            columns[name] = partial(_text if kind == "S1" else _numbers, records)

    add("title", 0, title, "S1")
    definitions = header.pop("TRACE_PARAMETER_DEFINITIONS", {})
    for name, where in definitions.items():
        name = "data" if name == "LEGACY_DATA" else name
        add(name, title + where.offset, where.length, PARAMETER_TYPES[where.param_type.name])
    if not definitions:
        add("data", title, data)
        for name in "INPUT", "OUTPUT", "KEY":
            at, width = header.get(f"{name}_OFFSET", 0), header.get(f"{name}_LENGTH", 0)
            if at + width <= data:
                add(name, title + at, width)
    records = Records(path, every(start + title + data, stride, count), samples, dtype)
    return replace(records.trace_set("trs", _attributes(path, header)), columns=columns)


def _attributes(path: Path, header: dict[str, Any]) -> dict[str, Any]:
    parameters = {k: v.value for k, v in header.pop("TRACE_SET_PARAMETERS", {}).items()}
    if EMBEDDED in parameters:
        return embedded_attributes(path, parameters[EMBEDDED])
    for name, value in parameters.items():
        value = value if isinstance(value, str) else np.asarray(list(value)).tolist()
        header.setdefault(name, value[0] if len(value) == 1 else value)

    def scale(tag: str, parameter: str) -> float | None:
        """None also for 1, which writers put where they know nothing."""
        value = header.get(tag, header.get(parameter))
        return value if isinstance(value, float) and value not in (0, 1) else None

    interval, gain = scale("SCALE_X", "X_SCALE"), scale("SCALE_Y", "Y_SCALE")
    label_x, label_y = (
        str(header.get(f"LABEL_{axis}", header.get(f"DISPLAY_HINT:{axis}_LABEL", ""))).strip()
        for axis in "XY"
    )
    if interval is not None:
        interval = None if label_x == "Hz" else interval * _SECONDS.get(label_x, 1.0)
    if gain is not None and label_y == "mV":
        gain *= 1e-3
    attributes = scaling(path, interval, 1.0 if gain is None else gain)
    if gain is None:
        del attributes["volts_per_code"], attributes["volts_offset"]
    header["SAMPLE_CODING"] = header["SAMPLE_CODING"].name
    plain = json.loads(json.dumps(header), parse_constant=lambda _: None)  # NaN and infinity
    return attributes | {"provenance": {"header": plain}}
