"""The step, the operations and the units of each cycle in a window."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.targets.fpga.constraints import write_delay
from ladderlab.targets.fpga.graph import Op
from ladderlab.targets.fpga.schedule import Schedule
from ladderlab.targets.fpga.timeline import Period
from ladderlab.tracesets.samplemap import SampleMap, Site, Span

_LISTED = 4  # operations in the description of a cycle


class _Stretch(NamedTuple):
    """Cycles of a period in which an operation writes, reads or is otherwise under way."""

    cycles: range
    priority: tuple[bool, bool, int, int]  # the chief's is the least
    op: Op
    unit: str


class _Piece(NamedTuple):
    """Cycles in which the same operations are under way."""

    size: int
    names: tuple[str, ...]  # chief first
    site: Site


def _stretches(schedule: Schedule, stages: int) -> Iterator[_Stretch]:
    """The chief is an operation that reads or writes the register file, or else the newest."""
    block, period, words = schedule.block, schedule.period, schedule.block.architecture.words
    durations = schedule.constraints.durations
    for i, op in enumerate(block.ops):
        time, over = schedule.times[i], schedule.times[i] + durations[i]
        helping = op.kind == "scalar" and op.name != "swap"
        writes = [time + write_delay(block, value) for value in op.results]
        parts = [(t, t + words, 0) for t in writes] + [(time, time + words, 1), (time, over, 2)]
        for (begin, end, rank), stage in product(parts, range(schedule.stages)):
            start = stage * period
            cycles = range(max(0, begin - start), min(period, end - start, over - start))
            if stages >> stage & 1 and cycles:
                priority = helping, op.name != "swap", rank, start - time
                yield _Stretch(cycles, priority, op, schedule.units[i])


@cache
def _pieces(schedule: Schedule, stages: int) -> list[_Piece]:
    """A period, cut wherever an operation begins or ends."""
    stretches = sorted(_stretches(schedule, stages), key=lambda stretch: stretch.priority)
    cuts = {t for stretch in stretches for t in (stretch.cycles.start, stretch.cycles.stop)}
    pieces = []
    for start, stop in pairwise(sorted(cuts | {0, schedule.period})):
        under_way = [stretch for stretch in stretches if start in stretch.cycles]
        names = dict.fromkeys(stretch.op.name.partition(".")[0] for stretch in under_way)
        pieces.append(_Piece(stop - start, tuple(names), _site(under_way)))
    return pieces


def sample_map(
    window: Sequence[Period], operations: Collection[str] | None = None
) -> tuple[SampleMap, NDArray[np.bool_] | None]:
    """One sample a cycle, and which cycles are kept: those with one of `operations` under way.

    Operations overlap, so a span names the chief one, and a site the others too. Where ladder
    steps overlap, a cycle counts to the last that has begun.
    """
    pieces = [(p, piece) for p in window for piece in _pieces(p.schedule, p.stages)]
    seen = dict.fromkeys(name for _, piece in pieces for name in piece.names)
    if absent := [name for name in operations or () if name not in seen]:
        raise InputError(f"operations names {absent[0]!r}; this core has {', '.join(seen)}")
    wanted = seen if operations is None else operations
    names = [next((name for name in piece.names if name in wanted), None) for _, piece in pieces]
    spans: list[Span] = []
    sites: dict[Site, int] = {}
    numbers, lengths, position = [], [], 0
    for (period, piece), name, following in zip(pieces, names, [*names[1:], None], strict=True):
        # A port takes its address, which may leak, at the edge before the operation's first cycle.
        kept = piece.size if name or operations is None else int(following is not None)
        lengths += [piece.size - kept, kept]
        numbers.append(sites.setdefault(piece.site, len(sites)))
        label = (name or following) if period.region == "ladder" else None
        span = Span(position, period.region or "", period.step if period.step >= 0 else None, label)
        if kept and (not spans or spans[-1][1:] != span[1:]):
            spans.append(span)
        position += kept
    site_index = np.repeat(np.array(numbers, np.uint32), lengths[1::2])
    kept_cycles = None if operations is None else np.repeat([False, True] * len(pieces), lengths)
    return SampleMap(tuple(spans), tuple(sites), site_index), kept_cycles


def _site(under_way: Sequence[_Stretch]) -> Site:
    if not under_way:
        return Site()
    names = list(dict.fromkeys(s.op.name + "'" * s.op.lane + f" in {s.unit}" for s in under_way))
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return Site(instruction=", ".join(names[:_LISTED]) + more, function=under_way[0].unit)
