"""What a block's schedule must respect, and the bounds that follow from that."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from math import ceil
from typing import NamedTuple

from ladderlab.targets.fpga.graph import Block, Op, Value

SHORTEST_PERIOD = 4  # cycles that the sequencer needs to find the next block

Footprint = tuple[tuple[str, tuple[int, ...]], ...]  # each resource, with the cycles it is held


class Edge(NamedTuple):
    """time[after] ≥ time[before] + lag, where `after` may be the next iteration's."""

    before: int
    after: int
    lag: int


@dataclass(frozen=True)
class Constraints:
    edges: tuple[Edge, ...]
    carried: tuple[Edge, ...]  # from one iteration to the next
    units: tuple[tuple[str, ...], ...]  # those that could do each operation
    footprints: tuple[tuple[Footprint, ...], ...]  # and what it would hold on each
    durations: tuple[int, ...]  # until the operation is quite over

    def end(self, times: Sequence[int]) -> int:
        return max(time + duration for time, duration in zip(times, self.durations, strict=True))

    def heights(self) -> list[int]:
        """For each operation, the longest path from its issue to the block's end."""
        later: dict[int, list[Edge]] = {op: [] for op in range(len(self.units))}
        for edge in self.edges:
            later[edge.before].append(edge)
        heights = list(self.durations)
        successors = {op: [edge.after for edge in edges] for op, edges in later.items()}
        for op in TopologicalSorter(successors).static_order():
            heights[op] = max([heights[op], *(e.lag + heights[e.after] for e in later[op])])
        return heights

    def resource_bound(self) -> int:
        """The busiest resource's cycles, with each operation spread evenly over its units."""
        load: Counter[str] = Counter()
        share = 5040  # divisible by every number of units
        for options in self.footprints:
            for footprint in options:
                load.update({name: len(held) * share // len(options) for name, held in footprint})
        return max(SHORTEST_PERIOD, ceil(max(load.values()) / share))

    def length_bound(self) -> int:
        """No schedule of one iteration by itself is shorter."""
        return max(self.resource_bound(), *self.heights())

    def period_bound(self) -> int:
        """No loop starts its iterations more often (Rau's MII)."""
        holds = (held for options in self.footprints for _, held in options[0])
        low = max(self.resource_bound(), *(held[-1] - held[0] + 1 for held in holds))
        high = max(low, *self.heights())
        return low + bisect_left(range(low, high), True, key=self._allows)

    def _allows(self, period: int) -> bool:
        """Whether no cycle of dependences is longer than the period, by Bellman and Ford."""
        edges = [*sorted(self.edges), *(e._replace(lag=e.lag - period) for e in self.carried)]
        times = [0] * len(self.units)
        for _ in range(len(times) + 1):
            earlier = times.copy()
            for before, after, lag in edges:
                times[after] = max(times[after], times[before] + lag)
            if times == earlier:
                return True
        return False


def constraints_of(block: Block) -> Constraints:
    architecture, written = block.architecture, block.written()
    units = tuple(
        (op.unit,) if op.unit else tuple(architecture.named(op.kind, op.bank)) for op in block.ops
    )
    footprints = tuple(
        tuple(_footprint(block, op, name, written) for name in names)
        for op, names in zip(block.ops, units, strict=True)
    )
    durations = tuple(
        architecture.read_latency + architecture.first(op.kind).duration(op.mode)
        for op in block.ops
    )
    lags: list[dict[tuple[int, int], int]] = [{}, {}]
    number = {op: i for i, op in enumerate(block.ops)}
    for before, after, lag, carried in _dependences(block):
        if carried or before is not after:
            pair = number[before], number[after]
            lags[carried][pair] = max(lag, lags[carried].get(pair, lag))
    edges, carried_edges = (tuple(Edge(*k, v) for k, v in sorted(each.items())) for each in lags)
    return Constraints(edges, carried_edges, units, footprints, durations)


def write_delay(block: Block, value: Value) -> int:
    """The cycles from the issue of a value's operation until it is written."""
    architecture, op = block.architecture, value.op
    assert op is not None
    unit = architecture.first(op.kind)
    if value in op.changes:
        return architecture.read_latency + unit.duration(op.mode) - 1
    return architecture.write_delay(unit, list(op.results).index(value))


def _footprint(block: Block, op: Op, name: str, written: set[Value]) -> Footprint:
    architecture = block.architecture
    held: dict[str, list[int]] = defaultdict(list)
    held[f"unit {name}"] += (architecture.read_latency + t for t in architecture.units[name].busy)
    held[architecture.issue_port(name)] += range(architecture.words if op.operands else 1)
    for i, result in enumerate(op.results):
        if result in written:
            start = write_delay(block, result)
            port = architecture.write_port(name, i, result.bank)
            held[port] += range(start, start + architecture.words)
    assert all(len(set(cycles)) == len(cycles) for cycles in held.values()), f"{name} jams itself"
    return tuple((resource, tuple(sorted(cycles))) for resource, cycles in held.items())


def _dependences(block: Block) -> Iterator[tuple[Op, Op, int, bool]]:
    """Words stream at one rate, so only the times of first words count."""
    architecture = block.architecture
    # A RAM that reads and writes one address at once gives anything.
    clearance = int(architecture.storage != "registers")
    readers: dict[Value, list[tuple[Op, int]]] = defaultdict(list)
    for op in block.ops:
        for value in op.operands:
            readers[value].append((op, clearance))
        for value in op.sees:
            readers[value].append((op, architecture.read_latency))

    def overwrites(old: Value, new: Value, carried: bool) -> Iterator[tuple[Op, Op, int, bool]]:
        assert new.op is not None
        delay = write_delay(block, new)
        for reader, held in readers[old]:
            yield reader, new.op, held - delay, carried
        if old.op is not None:
            yield old.op, new.op, write_delay(block, old) + 1 - delay, carried

    for value, ops in list(readers.items()):
        if value.op is not None:
            yield from ((value.op, op, write_delay(block, value) + 1, False) for op, _ in ops)
            if value.home is None:  # a temporary has one register for all iterations
                yield from overwrites(value, value, True)
    for first, *later in block.versions.values():
        for old, new in pairwise([first, *later]):
            yield from overwrites(old, new, False)
        if later and (last := later[-1]).op is not None:
            yield from overwrites(last, later[0], True)
            yield from (
                (last.op, op, write_delay(block, last) + 1, True) for op, _ in readers[first]
            )
