"""The step, the operations and the units of each cycle in a window."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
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


@dataclass(frozen=True, eq=False)
class _Activity:
    """A period, cut wherever an operation begins or ends."""

    starts: NDArray[np.int64]
    ops: list[
        list[tuple[Op, str, int]]
    ]  # under way in each piece, with unit and stage; chief first


def _activity(schedule: Schedule, stages: int) -> _Activity:
    """The chief is an operation that reads or writes the register file, or else the newest."""
    block, period, words = schedule.block, schedule.period, schedule.block.architecture.words
    stretches = []
    each = zip(
        block.ops, schedule.times, schedule.units, schedule.constraints.durations, strict=True
    )
    for op, time, unit, duration in each:
        writes = [time + write_delay(block, value) for value in op.results]
        parts = [(t, t + words, 0) for t in writes] + [
            (time, time + words, 1),
            (time, time + duration, 2),
        ]
        for begin, end, rank in parts:
            for stage in range(schedule.stages):
                low, high = (
                    max(0, begin - stage * period),
                    min(period, min(end, time + duration) - stage * period),
                )
                if stages >> stage & 1 and low < high:
                    helping = op.kind == "scalar" and op.name != "swap"
                    stretches.append(
                        (
                            low,
                            high,
                            (helping, op.name != "swap", rank, stage * period - time),
                            (op, unit, stage),
                        )
                    )
    stretches.sort(key=lambda stretch: stretch[2])
    starts = sorted({0, *(t for stretch in stretches for t in stretch[:2] if t < period)})
    ops = [
        list(dict.fromkeys(what for low, high, _, what in stretches if low <= t < high))
        for t in starts
    ]
    return _Activity(np.array(starts), ops)


class _Piece(NamedTuple):
    """Cycles in which the same operations are under way."""

    size: int
    names: tuple[str, ...]  # chief first
    site: Site


@cache
def _pieces(schedule: Schedule, stages: int) -> list[_Piece]:
    activity = _activity(schedule, stages)
    sizes = np.diff(activity.starts, append=schedule.period).tolist()
    return [
        _Piece(size, tuple(op.name.partition(".")[0] for op, _, _ in ops), _site(ops))
        for size, ops in zip(sizes, activity.ops, strict=True)
    ]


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


def _site(ops: Sequence[tuple[Op, str, int]]) -> Site:
    if not ops:
        return Site()
    names = list(dict.fromkeys(op.name + "'" * op.lane + f" in {unit}" for op, unit, _ in ops))
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return Site(instruction=", ".join(names[:_LISTED]) + more, function=ops[0][1])
