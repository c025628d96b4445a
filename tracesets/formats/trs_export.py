"""Writing Riscure's .trs files. trsfile writes the header, and the traces follow by the batch."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import trsfile
from numpy.typing import NDArray
from trsfile import Header, SampleCoding
from trsfile.parametermap import TraceParameterDefinitionMap, TraceSetParameterMap
from trsfile.traceparameter import ParameterType, StringParameter, TraceParameterDefinition

from ladderlab import InputError
from ladderlab.tracesets.attributes import EMBEDDED, embedded_text
from ladderlab.tracesets.disk import check_room
from ladderlab.tracesets.formats.trs import PARAMETER_TYPES
from ladderlab.tracesets.limits import check_count
from ladderlab.tracesets.traceset import TraceSet

_LONGEST = 2**15 - 1  # lengths and offsets of parameters are signed shorts
_CODINGS = {"BYTE": "i1", "SHORT": "<i2", "INT": "<i4"}
_MOST_ROUNDING = 1e-3  # of the samples' spread


def write_trs(
    path: Path,
    traces: TraceSet,
    batches: Iterable[NDArray[Any]],
    columns: Mapping[str, NDArray[Any]],
) -> list[str]:
    """Returns what could not be kept."""
    check_count(traces.path, traces.traces, 2**31 - 1, "traces for a .trs file")
    # The format's codes are signed, so unsigned ones keep their values in the next wider type.
    fitting = [name for name, kind in _CODINGS.items() if np.can_cast(traces.dtype, kind)]
    coding = "FLOAT" if traces.dtype.kind == "f" else (*fitting, "INT")[0]
    dtype = np.dtype(_CODINGS.get(coding, "<f4"))
    definitions, fields, warnings = _parameters(traces, columns)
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
    done, rounding = 0, 0.0
    with path.open("ab") as file:
        for batch in batches:
            with np.errstate(all="ignore"):
                samples = batch.astype(dtype)
            if not np.can_cast(batch.dtype, dtype):
                rounding = max(rounding, _rounding(traces.path, batch, samples))
            rows = [field[done : done + len(batch)] for field in fields]
            file.write(np.hstack([*rows, samples.view(np.uint8)]).data)
            done += len(batch)
    if rounding:
        warnings.append(f"the samples are rounded to float32, by at most {rounding:.1e}")
    return warnings


def _rounding(source: Path, batch: NDArray[Any], samples: NDArray[Any]) -> float:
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


def _parameters(
    traces: TraceSet, columns: Mapping[str, NDArray[Any]]
) -> tuple[Any, list[NDArray[np.uint8]], list[str]]:
    """The definitions, each parameter as rows of bytes, and what was left out."""
    definitions, fields, warnings, offset = TraceParameterDefinitionMap(), [], [], 0
    for name, values in columns.items():
        if values.dtype.kind in "Sb":
            kinds = ["STRING" if values.dtype.kind == "S" else "BOOL"]
        else:
            kinds = [k for k, t in PARAMETER_TYPES.items() if np.can_cast(values.dtype, t)]
            kinds = [kind for kind in kinds if kind != "STRING"]
        if not kinds or values.shape[:1] != (traces.traces,) or not values.size:
            warnings.append(f"the column {name!r} is left out: it has no numbers for each trace")
            continue
        stored = values.dtype if kinds[0] == "STRING" else PARAMETER_TYPES[kinds[0]]
        field = np.ascontiguousarray(values, stored).reshape(len(values), -1).view(np.uint8)
        if offset + field.shape[1] > _LONGEST:
            warnings.append(f"the column {name!r} is left out: a trace's data ends at 32 kB")
            continue
        kind = ParameterType[kinds[0]]
        definitions[name] = TraceParameterDefinition(kind, field.shape[1] // kind.byte_size, offset)
        fields.append(field)
        offset += field.shape[1]
    return definitions, fields, warnings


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
        if steps:  # these qualify a verdict
            keys = "step", "split", "start", "stop", "of", "cuts_idle_gap"
            kept = [{key: step[key] for key in keys if key in step} for step in steps]
            attributes["provenance"] = {"preprocessing": kept}
    parameters = TraceSetParameterMap()
    parameters[EMBEDDED] = StringParameter(embedded_text(attributes))
    return headers | {Header.TRACE_SET_PARAMETERS: parameters}
