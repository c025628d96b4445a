"""Preprocessing stored traces into a new trace file."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ladderlab import InputError
from ladderlab.analysis.preprocessing import parse
from ladderlab.campaigns.convert import write
from ladderlab.campaigns.progress import Progress
from ladderlab.tracesets.files import open_traces
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.store import check_new


def preprocess(
    path: str | PathLike[str],
    steps: Sequence[str],
    out: str | PathLike[str],
    progress: Progress | None = None,
    reading: Reading | None = None,
) -> dict[str, Any]:
    """Write the traces after these steps to a new .ets file, and return what was done."""
    progress, pipeline, out = progress or Progress(), parse(steps), Path(out)
    if not pipeline:
        raise InputError("name at least one preprocessing step")
    check_new(out, [".ets"])
    traces = pipeline.apply(open_traces(path, None, reading), progress.note)
    warnings = write(traces, out, progress)
    return {
        "file": str(out),
        "traces": traces.traces,
        "samples": traces.samples,
        "dtype": traces.dtype.name,
        "dropped": traces.dropped,
        "simulated": traces.simulated,
        "steps": list(traces.record),
        "warnings": [*traces.warnings, *warnings],
    }


def lines(done: dict[str, Any]) -> list[tuple[str, str]]:
    """What `preprocess` returned, as labelled lines."""
    rows = []
    for entry in done["steps"]:
        facts = {k: v for k, v in entry.items() if k not in ("step", "traces", "samples")}
        told = "; ".join(f"{k.replace('_', ' ')} {json.dumps(v)}" for k, v in facts.items())
        rows.append((entry["step"], f"{entry['traces']:,} × {entry['samples']:,} ({told})"))
    return [*rows, *(("Warning", text) for text in done["warnings"]), ("Written", done["file"])]
