"""The memory of a user's firmware as its start-up code would leave it, and a stack and buffers."""

from collections.abc import Iterable, Sequence

from ladderlab import InputError
from ladderlab.simulation.cpu.memory import Segment
from ladderlab.simulation.elf.call import Buffer, Call
from ladderlab.targets.firmware.cpus import cpu_named
from ladderlab.targets.firmware.elf import Elf

GUARD = 0xA5  # fills the gaps around the buffers
MAX_RAM_SECTION = 1 << 22  # every lane has a copy, so a frame buffer stays unmapped
_NEAR = 4096  # bytes between sections that share a region
_HEAP_STARTS = ("end", "_end", "__end__", "__heap_start__")  # where a C library's sbrk begins


def _span(piece: Segment) -> range:
    return range(piece[0], piece[0] + len(piece[1]))


def _regions(spans: Iterable[range], contents: Sequence[Segment]) -> list[Segment]:
    """Word-aligned segments that cover the spans, filled from `contents`."""
    joined: list[list[int]] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if not joined or span.start > joined[-1][1] + _NEAR:
            joined.append([span.start & ~3, 0])
        joined[-1][1] = max(joined[-1][1], span.stop + 3 & ~3)
    regions = []
    for start, stop in joined:
        data = bytearray(stop - start)
        for address, piece in contents:
            low, high = max(start, address), min(stop, address + len(piece))
            if low < high:
                data[low - start : high - start] = piece[low - address : high - address]
        regions.append((start, bytes(data)))
    return regions


def _first(regions: list[Segment], address: int) -> list[Segment]:
    """Put the segment that holds `address` first, since the machine finds that one fastest."""
    return sorted(regions, key=lambda region: address not in _span(region))


class MemoryLayout:
    """After the ELF's variables come the heap, the buffers and then the stack, where they fit."""

    def __init__(self, elf: Elf, call: Call, function: int) -> None:
        space, align = cpu_named(call.cpu).space, elf.abi.stack_alignment
        contents = [*elf.stored, *((s.address, s.data) for s in elf.sections)]
        taken = [*map(_span, contents), *call.peripherals]
        variables = [
            _span((s.address, s.data))
            for s in elf.sections
            if s.writable and len(s.data) <= MAX_RAM_SECTION
        ]
        constants = [_span((s.address, s.data)) for s in elf.sections if not s.writable]
        copies = [span for span in map(_span, elf.stored) if span not in variables]
        self.rom = _first(_regions([*constants, *copies, *elf.code], contents), function)

        heap = self._heap(elf, call.heap, taken)
        gap = space.gap
        sizes = [buffer.size + gap + -buffer.size % align for buffer in call.buffers]
        depth = call.stack + -call.stack % align if isinstance(call.stack, int) else 0
        size, stack = gap + sum(sizes) + depth, self._own_stack(elf, call)
        taken.append(stack)
        starts = [heap.stop] if heap else []
        starts += [span.stop for span in reversed(variables)]
        starts += [space.ram, *(span.stop for span in taken)]
        free = (
            start
            for start in (start + -start % align for start in starts)
            if start in space.usable
            and start + size <= space.usable.stop
            and not any(s.start < start + size and start < s.stop for s in [*taken, heap])
        )
        if (start := next(free, None)) is None:
            raise InputError(
                f"{elf.path} leaves no room for {size:,} bytes of buffers and stack: "
                "lower firmware.stack"
            )
        self.addresses: dict[Buffer, int] = {}
        self.gaps: dict[Buffer | None, range] = {None: range(start, start + gap)}  # after each
        at = start + gap
        for buffer, taken_up in zip(call.buffers, sizes, strict=True):
            self.addresses[buffer], self.gaps[buffer] = at, range(at + buffer.size, at + taken_up)
            at += taken_up
        self.stack = stack or range(at, start + size)
        contents += [(span.start, bytes([GUARD]) * len(span)) for span in self.gaps.values()]
        contents += [(address, buffer.data) for buffer, address in self.addresses.items()]
        spans = *variables, heap, stack, range(start, start + size)
        self.ram = _first(_regions(spans, contents), self.stack.start)

    @staticmethod
    def _own_stack(elf: Elf, call: Call) -> range:
        """The stack that the campaign names by the ELF's symbols. Empty if it gives a size."""
        if isinstance(call.stack, int):
            return range(0)
        names = [call.stack] if isinstance(call.stack, str) else call.stack
        symbols = [elf.one(name, code=False) for name in names]
        top = symbols[1].address if len(symbols) == 2 else symbols[0].address + symbols[0].size
        stack = range(symbols[0].address, top & -elf.abi.stack_alignment)
        if not 64 <= len(stack) <= MAX_RAM_SECTION:
            raise InputError(f"firmware.stack: {' to '.join(names)} has {len(stack):,} bytes")
        return stack

    @staticmethod
    def _heap(elf: Elf, size: int, taken: list[range]) -> range:
        starts = [s.address for s in elf.symbols if s.raw in _HEAP_STARTS and not s.code]
        if not starts:
            return range(0)
        following = (span.start for span in taken if span.start > starts[0])
        return range(starts[0], min([starts[0] + size, *following]))
