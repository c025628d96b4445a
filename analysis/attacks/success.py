"""The success rate against the number of traces, from disjoint parts of one file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import gettempdir
from typing import NamedTuple

import numpy as np

from ladderlab import InputError
from ladderlab.analysis.attacks.options import File, Options
from ladderlab.analysis.attacks.profile import open_profile
from ladderlab.analysis.attacks.registry import METHODS, attack, method_named
from ladderlab.analysis.attacks.scoring import score
from ladderlab.analysis.attacks.stepwise import MIN_TRACES
from ladderlab.analysis.attacks.view import View
from ladderlab.analysis.preprocessing.stage import Spool, rows_of
from ladderlab.tracesets.disk import check_room
from ladderlab.tracesets.samplemap import SampleMap
from ladderlab.tracesets.traceset import TraceSet, numbered


class Rate(NamedTuple):
    traces: int
    trials: int
    successes: int
    steps: int  # a success has all their bits right


def _counts(traces: int) -> list[int]:
    """6, 8, 12, 16, 24, ..."""
    counts = (base << shift for shift in range(traces.bit_length()) for base in (6, 8))
    return [count for count in counts if count <= traces] or [traces]


def _cut(view: View, traces: int, samples: int) -> TraceSet:
    """The first samples of the first traces, on disk so that they are preprocessed only once."""
    whole, sample_map = rows_of(view.trace_set, range(traces)), view.sample_map
    assert sample_map is not None
    check_room(Path(gettempdir()), traces * samples * whole.dtype.itemsize)
    spool = Spool(samples, whole.dtype)
    for rows, batch in numbered(whole.batches()):
        spool.write(rows.start, batch[:, :samples])
    spans = tuple(span for span in sample_map.spans if span.start < samples)
    cut = SampleMap(spans, sample_map.sites, sample_map.site_index[:samples])
    stored = spool.trace_set(whole)
    return replace(stored, columns=whole.columns, attributes=whole.attributes, sample_map=cut)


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
    traces, rates = _cut(view, total, kept[-1].stop), list[Rate]()
    for count in _counts(total) if counts is None else counts:
        if not 0 < count <= total:
            raise InputError(f"{view.name} has {total:,} traces, not {count:,}")
        firsts = range(0, total - count + 1, count)[:trials]
        successes = sum(_succeeds(method, rows_of(traces, range(i, i + count))) for i in firsts)
        rates.append(Rate(count, len(firsts), successes, len(kept)))
        if counts is None and [r.successes == r.trials for r in rates[-2:]] == [True, True]:
            break
    return rates
