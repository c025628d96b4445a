"""Riscure's .trs files.

trsfile names the tags, parses the parameters and writes the header. This module reads the header
itself, because trsfile follows a negative length. It also reads and writes the samples, in batches.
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
import trsfile
from numpy.typing import NDArray
from trsfile import Header, SampleCoding
from trsfile.parametermap import TraceParameterDefinitionMap, TraceSetParameterMap
from trsfile.traceparameter import ParameterType, StringParameter, TraceParameterDefinition

from ladderlab import InputError
from ladderlab.tracesets.attributes import EMBEDDED, embedded_attributes, embedded_text
from ladderlab.tracesets.disk import check_room
from ladderlab.tracesets.export import Export
from ladderlab.tracesets.formats.records import Records, blaming, check_holds, every, scaling
from ladderlab.tracesets.limits import MAX_HEADER_BYTES, check_count
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import TraceSet

# By the name of trsfile's ParameterType.
_PARAMETER_TYPES = {
    **{"BYTE": "u1", "SHORT": "<i2", "INT": "<i4", "LONG": "<i8"},
    **{"FLOAT": "<f4", "DOUBLE": "<f8", "BOOL": "?", "STRING": "S1"},
}
_MOST_TAGS = 1 << 16
_SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_LONGEST = 2**15 - 1  # lengths and offsets of parameters are signed shorts
_CODINGS = {"BYTE": "i1", "SHORT": "<i2", "INT": "<i4"}
_MOST_ROUNDING = 1e-3  # of the samples' spread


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
        add(name, title + where.offset, where.length, _PARAMETER_TYPES[where.param_type.name])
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
        """An axis's scale, or None. Writers put 1 for an unknown scale, so that is None too."""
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


def write_trs(export: Export, path: Path) -> None:
    traces, warnings = export.traces, export.warnings
    check_count(traces.path, traces.traces, 2**31 - 1, "traces for a .trs file")
    # The format's codes are signed, so unsigned ones keep their values in the next wider type.
    fitting = [name for name, kind in _CODINGS.items() if np.can_cast(traces.dtype, kind)]
    coding = "FLOAT" if traces.dtype.kind == "f" else (*fitting, "INT")[0]
    dtype = np.dtype(_CODINGS.get(coding, "<f4"))
    definitions, fields = _parameters(export)
    size = sum(field.shape[1] for field in fields)
    check_room(path.parent, traces.traces * (size + traces.samples * dtype.itemsize))
    headers = {
        Header.NUMBER_TRACES: traces.traces,
        Header.NUMBER_SAMPLES: traces.samples,
        Header.SAMPLE_CODING: SampleCoding[coding],
        Header.LENGTH_DATA: size,
        Header.TITLE_SPACE: 0,
        Header.TRACE_PARAMETER_DEFINITIONS: definitions,
        **_description(traces, warnings),
    }
    trsfile.trs_open(str(path), "w", headers=headers, use_mmap=False).close()
    rounding = 0.0
    with path.open("ab") as file:
        for rows, batch in export.batches():
            with np.errstate(all="ignore"):
                samples = batch.astype(dtype)
            if not np.can_cast(batch.dtype, dtype):
                rounding = max(rounding, _rounding(traces.path, batch, samples))
            data = [field[rows] for field in fields]
            file.write(np.hstack([*data, samples.view(np.uint8)]).data)
    if rounding:
        warnings.append(f"the samples are rounded to float32, by at most {rounding:.1e}")


def _rounding(source: Path, batch: NDArray[Any], samples: NDArray[Any]) -> float:
    """The largest error from storing `batch` as `samples`. A large one is refused."""
    finite = np.isfinite(batch)
    if np.array_equal(batch[finite], samples[finite]):
        return 0.0
    with np.errstate(all="ignore"):
        error = float(np.abs(batch[finite] - samples[finite]).max())
        if batch.dtype.kind == "f" and error <= _MOST_ROUNDING * batch[finite].std():
            return error
    raise InputError(
        f"the samples of {source} do not fit {samples.dtype.name}, the widest such type of a "
        ".trs file: export to .npz"
    )


def _parameters(export: Export) -> tuple[Any, list[NDArray[np.uint8]]]:
    """The columns as trace parameters: their definitions, and each one's rows of bytes."""
    definitions, fields, offset, warnings = TraceParameterDefinitionMap(), [], 0, export.warnings
    for name, values in list(export.columns()):
        if values.dtype.kind in "Sb":
            kinds = ["STRING" if values.dtype.kind == "S" else "BOOL"]
        else:
            kinds = [k for k, t in _PARAMETER_TYPES.items() if np.can_cast(values.dtype, t)]
            kinds = [kind for kind in kinds if kind != "STRING"]
        if not kinds or values.shape[:1] != (export.traces.traces,) or not values.size:
            warnings.append(f"the column {name!r} is left out: it has no numbers for each trace")
            continue
        stored = values.dtype if kinds[0] == "STRING" else _PARAMETER_TYPES[kinds[0]]
        field = np.ascontiguousarray(values, stored).reshape(len(values), -1).view(np.uint8)
        if offset + field.shape[1] > _LONGEST:
            warnings.append(f"the column {name!r} is left out: a trace's data ends at 32 kB")
            continue
        kind = ParameterType[kinds[0]]
        definitions[name] = TraceParameterDefinition(kind, field.shape[1] // kind.byte_size, offset)
        fields.append(field)
        offset += field.shape[1]
    return definitions, fields


def _description(traces: TraceSet, warnings: list[str]) -> dict[Any, Any]:
    attributes = dict(traces.attributes)
    headers = {Header.DESCRIPTION: "Simulated traces" if traces.simulated else "Traces"}
    if rate := attributes.get("sample_rate"):
        headers |= {Header.SCALE_X: 1 / rate, Header.LABEL_X: "s"}
    if gain := attributes.get("volts_per_code"):
        headers |= {Header.SCALE_Y: gain, Header.LABEL_Y: "V"}
    if offset := attributes.get("volts_offset"):
        warnings.append(f"other tools will not add the offset of {offset:g} V: .trs has none")
    if len(embedded_text(attributes)) > _LONGEST:
        warnings.append("the campaign and the provenance are left out: they are over 32 kB")
        steps = (attributes.pop("provenance", None) or {}).get("preprocessing", ())
        attributes.pop("campaign", None)
        if steps:  # a verdict on this file must know how it was preprocessed
            keys = "step", "split", "start", "stop", "of", "cuts_idle_gap"
            kept = [{key: step[key] for key in keys if key in step} for step in steps]
            attributes["provenance"] = {"preprocessing": kept}
    parameters = TraceSetParameterMap()
    parameters[EMBEDDED] = StringParameter(embedded_text(attributes))
    return headers | {Header.TRACE_SET_PARAMETERS: parameters}
