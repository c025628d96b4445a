"""Importing other tools' traces into a trace file, and exporting traces to their formats."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.campaigns.engine.coverage import between, relabelled
from ladderlab.campaigns.progress import Progress
from ladderlab.tracesets.files import Stored, check_apart, open_traces
from ladderlab.tracesets.groups import read_groups
from ladderlab.tracesets.join import two_classes
from ladderlab.tracesets.layout import check_not_turned
from ladderlab.tracesets.reading import Reading, channel_read
from ladderlab.tracesets.store import check_new, store
from ladderlab.tracesets.traceset import Seekable, TraceSet, describe, stored_labels

Name = str | PathLike[str]

EXPORTS = (".trs", ".npz", ".cwp", ".zip")


def import_traces(
    sources: Sequence[Name],
    out: Name,
    *,
    random: Sequence[Name] = (),
    groups: str | None = None,
    traces: int | None = None,
    reading: Reading | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write the sources' traces, one after the other, to a new .ets file, and describe it.

    With `random`, the one source is the fixed class. `traces` limits each class to its first.
    """
    out, reading = Path(out), reading or Reading()
    check_new(out, [".ets"])
    if random and groups is not None:
        raise InputError("--groups labels one set of traces; with --random the sources are fixed")
    if random and len(sources) > 1:  # a shell gives --random only the first file of a pattern
        raise InputError(
            "with --random, name the fixed class as one file, one folder or one pattern, "
            "and put patterns in quotes"
        )
    stored = Stored(tuple(map(Path, sources)), reading, traces)
    made = stored.open()
    source = {"paths": [str(name) for name in sources[:32]], "format": made.kind}
    if groups is not None:
        labels = read_groups(made, groups, traces)
        made = replace(_labelled(made, labels), attributes=relabelled(made, labels))
    elif not random and "coverage" not in made.attributes:
        with suppress(InputError):  # there are none, or they are no classes, as ASCAD's
            labels = read_groups(made, None, traces)
            if stored_labels(made) == ["group"]:
                made = replace(made, columns={**made.columns, "group": labels.copy})
            else:
                made = _labelled(made, labels)
    made = _first(made, traces)
    if random:
        other = Stored(tuple(map(Path, random)), reading, traces)
        check_apart(stored, other)
        second = _first(other.open(), traces)
        check_not_turned(made, second, reading)
        both = two_classes(made, second)
        made = replace(both, attributes=between(made, second, both.attributes))
        source["random"] = [str(name) for name in random[:32]]
    if reading.channel is not None:
        source["channel"] = str(reading.channel)
    provenance = {**(made.attributes.get("provenance") or {}), "source": source}
    attributes = {**made.attributes, "provenance": provenance, "ladderlab": version("ladderlab")}
    warnings = write(replace(made, attributes=attributes), out, progress)
    if others := provenance.get("files", {}).get("not_read"):
        warnings.append(f"not read as traces: {', '.join(others)}")
    return describe(open_traces(out)) | {"warnings": warnings}


def export_traces(
    source: Name,
    out: Name,
    *,
    traces: int | None = None,
    reading: Reading | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write traces as .trs, as .npz, or as a ChipWhisperer project (.cwp or .zip)."""
    check_new(out := Path(out), EXPORTS)
    made = _first(open_traces(source, traces, reading), traces)
    warnings = write(made, out, progress)
    size: dict[str, Any] = {"traces": made.traces, "samples": made.samples}
    if channel := channel_read(made.attributes.get("provenance")):
        size["channel"] = channel
    return {"file": str(out), **size, "simulated": made.simulated, "warnings": warnings}


def write(traces: TraceSet, out: Path, progress: Progress | None) -> list[str]:
    advance = (progress or Progress()).advance
    return store(traces, out, lambda done: advance("writing", done, traces.traces))


def _labelled(traces: TraceSet, labels: NDArray[np.uint8]) -> TraceSet:
    """With the trace file's column `group`. Earlier labels are kept under other names."""
    old = stored_labels(traces)
    columns = {f"source_{k}" if k in old else k: v for k, v in traces.columns.items()}
    return replace(traces, columns=columns | {"group": labels.copy})


def _first(traces: TraceSet, count: int | None) -> TraceSet:
    if count is None:
        return traces
    if not 0 < count <= traces.traces:
        raise InputError(f"cannot take {count:,} traces: {traces.path} has {traces.traces:,}")

    def column(name: str) -> NDArray[Any]:
        values = traces.columns[name]()
        # Cutting a column of another length would hide that its rows may have slipped.
        return values[:count] if values.shape[:1] == (traces.traces,) else values

    columns = {name: partial(column, name) for name in traces.columns}
    return replace(traces, traces=count, read=Seekable(traces.span, count), columns=columns)


def lines(done: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """What an import or an export returned, as labelled lines."""
    size = f"{done['traces']:,} × {done['samples']:,} {done.get('dtype', '')}".rstrip()
    yield "Traces", f"{size} (simulated)" if done["simulated"] else size
    if "channel" in done:
        yield "Channel", done["channel"]
    if "fixed_traces" in done:
        yield "Classes", f"{done['fixed_traces']:,} fixed, {done['random_traces']:,} random"
    elif "columns" in done:
        yield "Classes", "none: for a t-test, import with --groups or --random"
    if done.get("columns"):
        yield "Columns", ", ".join(done["columns"])
    if done.get("sample_rate"):
        yield "Sample rate", f"{done['sample_rate']:,.6g} a second"
    for text in done["warnings"]:
        yield "Warning", text
    yield "Written", done["file"]
