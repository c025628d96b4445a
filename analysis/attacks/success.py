"""The success rate against the number of traces, from disjoint parts of one file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.analysis.attacks.options import File, Options
from ladderlab.analysis.attacks.profile import open_profile
from ladderlab.analysis.attacks.registry import METHODS, attack, method_named
from ladderlab.analysis.attacks.scoring import score
from ladderlab.analysis.attacks.stepwise import MIN_TRACES
from ladderlab.analysis.attacks.view import View
from ladderlab.tracesets.disk import check_room
from ladderlab.tracesets.samplemap import SampleMap
from ladderlab.tracesets.traceset import TraceSet


class Rate(NamedTuple):
    traces: int
    trials: int
    successes: int
    steps: int  # a success has all their bits right


def _counts(traces: int) -> list[int]:
    """6, 8, 12, 16, 24, ..."""
    counts = (base << shift for shift in range(traces.bit_length()) for base in (6, 8))
    return [count for count in counts if count <= traces] or [traces]


def _part(view: View, file: IO[bytes], samples: int, rows: range) -> TraceSet:
    whole, sample_map = view.trace_set, view.sample_map
    assert sample_map is not None
    dtype = whole.dtype.newbyteorder("=")

    def read(size: int) -> Iterator[NDArray[Any]]:
        for first in rows[::size]:
            file.seek(first * samples * dtype.itemsize)
            data = file.read(min(size, rows.stop - first) * samples * dtype.itemsize)
            yield np.frombuffer(data, dtype).reshape(-1, samples)

    spans = tuple(span for span in sample_map.spans if span.start < samples)
    columns = {name: lambda get=get: get()[rows] for name, get in whole.columns.items()}
    cut = SampleMap(spans, sample_map.sites, sample_map.site_index[:samples])
    attributes = whole.attributes
    return TraceSet(whole.path, "part", len(rows), samples, dtype, read, columns, attributes, cut)


def _succeeds(method: str, part: TraceSet) -> bool:
    # A `point` test repeats its fixed point, so a small part may hold too few to start on.
    if len(np.unique(View(part).points, axis=0)) < MIN_TRACES <= part.traces:
        return False
    return score(attack(method, part), part).success


def success_rates(
    method: str,
    file: File,
    options: Options | None = None,
    *,
    counts: Sequence[int] | None = None,
    trials: int = 8,
    steps: int = 16,
) -> list[Rate]:
    """Attack the first `steps` steps of up to `trials` parts of each size, and score them.

    Without `counts` the sizes rise until two in a row always succeed. All parts share one key.
    """
    if not method_named(method).rated:
        rated = ", ".join(name for name, kind in METHODS.items() if kind.rated)
        raise InputError(f"one file gives a success rate only for {rated}")
    options = options or Options()
    view = open_profile(replace(options, profile=file)).view  # `attack` hides the keys again
    total = min(view.traces, options.traces or view.traces)
    kept = list(view.steps.values())[:steps]
    samples, rates = kept[-1].stop, list[Rate]()
    check_room(Path(gettempdir()), total * samples * view.trace_set.dtype.itemsize)
    with TemporaryFile() as scratch:
        for batch in view.batches(total):
            scratch.write(batch[:, :samples].tobytes())
        for count in _counts(total) if counts is None else counts:
            if not 0 < count <= total:
                raise InputError(f"{view.name} has {total:,} traces, not {count:,}")
            firsts = range(0, total - count + 1, count)[:trials]
            parts = [_part(view, scratch, samples, range(i, i + count)) for i in firsts]
            successes = sum(_succeeds(method, part) for part in parts)
            rates.append(Rate(count, len(parts), successes, len(kept)))
            if counts is None and [r.successes == r.trials for r in rates[-2:]] == [True, True]:
                break
    return rates
