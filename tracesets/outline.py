"""A bench's regions and steps as an attribute, for the formats that have no sample map.

A verdict needs them: without the idle gap, a fault of the bench would pass for the target's leak.
"""

import json
from dataclasses import replace
from itertools import pairwise

from ladderlab import InputError
from ladderlab.tracesets.samplemap import IDLE, MARGIN, SampleMap, Span
from ladderlab.tracesets.traceset import TraceSet

_Outline = list[tuple[int, str, int | None]]  # start, region and step


def _outline(sample_map: SampleMap | None) -> _Outline:
    """Empty, unless the map is of a bench's records."""
    spans = sample_map.spans if sample_map else ()
    outline: _Outline = []
    if any(span.region in (IDLE, MARGIN) for span in spans):
        for start, region, step, *_ in spans:
            # Only a later step counts, so steps that overlap in a pipeline are each listed once.
            last = outline[-1][2] if outline else None
            later = step is not None and (last is None or step > last)
            if not outline or region != outline[-1][1] or later:
                outline.append((start, region, step))
    return outline


def _map(outline: _Outline, samples: int) -> SampleMap:
    return SampleMap.outline((Span(*row) for row in outline), samples)


def common_map(ours: SampleMap | None, theirs: SampleMap | None) -> SampleMap | None:
    """For joined traces. Where the maps differ, the first bench's outline still holds."""
    if ours and theirs and ours.spans == theirs.spans:
        return ours
    known = (_map(rows, len(each)) for each in (ours, theirs) if each and (rows := _outline(each)))
    return next(known, None)


def with_outline(traces: TraceSet) -> TraceSet:
    """With the attribute `outline`, if these are a bench's records."""
    if not (outline := _outline(traces.sample_map)):
        return traces
    return replace(traces, attributes={**traces.attributes, "outline": json.dumps(outline)})


def from_outline(traces: TraceSet) -> TraceSet:
    """With the sample map that the attribute gives, in its place."""
    if "outline" not in traces.attributes:
        return traces
    from pydantic import TypeAdapter  # takes longer than opening most files

    attributes = dict(traces.attributes)
    try:
        rows = TypeAdapter(_Outline).validate_json(attributes.pop("outline"))
    except ValueError as error:
        raise InputError(f"{traces.path} is damaged: its outline cannot be read") from error
    starts = [*(row[0] for row in rows), traces.samples]
    if starts[0] != 0 or any(a >= b for a, b in pairwise(starts)):
        raise InputError(
            f"the regions that {traces.path} was exported with do not fit its {traces.samples:,} "
            "samples: export it again, and cut it with the preprocessing step window"
        )
    return replace(traces, attributes=attributes, sample_map=_map(rows, traces.samples))
