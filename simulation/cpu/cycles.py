"""The per-cycle model: an instruction's micro-operations, spread over its cycles.

Operands reach their buses in the first cycle. Memory accesses take the last cycles, one each;
without any, the writes to registers do. A taken branch's refill follows.
"""

from ladderlab.simulation.isa import microcode
from ladderlab.simulation.isa.microcode import LEAKING, SHADOW, Instruction, Kind, Micro

_ACCESSES = Kind.LOAD, Kind.STORE, Kind.TRANSFER
_SECOND = microcode.OPERAND_BUSES[1]  # it also carries what is stored


def _own(registers: tuple[int, ...]) -> list[int]:
    """The architectural registers among these. A shadow copy counts as its original."""
    return [r % SHADOW for r in registers if r < 2 * SHADOW and r % SHADOW < LEAKING]


def _sources(micros: list[Micro]) -> list[int]:
    """The CPU's registers that are read as operands, in order."""
    found: list[int] = []
    known: set[int] = set()  # read before, or written by this instruction
    for micro in micros:
        if micro.kind == Kind.COMMIT or micro.d == micro.a + SHADOW:  # added by predication
            continue
        read = (micro.a, micro.b, micro.c, micro.f)[: 2 if micro.kind == Kind.STORE else 4]
        found += [register for register in _own(read) if register not in known]
        known.update(_own((*read, micro.d, micro.e)))
    return found


def _latches(instruction: Instruction) -> list[Micro]:
    """Copy the operands to their buses. A bus that the instruction does not use keeps its value."""
    sources, second = _sources(instruction.micros), instruction.second
    pairs = []
    if second is not None and second in sources:
        sources.remove(second)
        pairs.append((_SECOND, second))
    free = [bus for bus in microcode.OPERAND_BUSES if not pairs or bus != _SECOND]
    pairs += zip(free, sources, strict=False)
    return [Micro(Kind.LATCH, bus, register) for bus, register in sorted(pairs)]


def by_cycle(instruction: Instruction) -> list[Micro]:
    """The micro-operations, with a TICK after each cycle but the last. Skipped, it takes one."""
    micros = instruction.micros
    if micros[0].kind == Kind.REFUSE:
        return micros
    steps = [i for i, micro in enumerate(micros) if micro.kind in _ACCESSES]
    steps = steps or [i for i, micro in enumerate(micros) if min(micro.d, micro.e) < LEAKING]
    ticks = instruction.cycles - 1
    between = steps[1:][:ticks]
    start = steps[0] if steps else 0

    parts = []
    for i, micro in enumerate(micros):
        part = [Micro(Kind.TICK)] if i in between else []
        if i == start:
            part = [Micro(Kind.TICK)] * (ticks - len(between))
        if micro.kind == Kind.STORE:
            part.append(Micro(Kind.LATCH, _SECOND, micro.c))
        if micro.kind == Kind.BRANCH and micro.size:
            part += [micro._replace(size=0), *[Micro(Kind.REFILL)] * micro.size, Micro(Kind.ADD)]
        else:
            part.append(micro)
        parts.append(part)
    for i, micro in enumerate(micros):
        if micro.kind == Kind.SKIP:
            parts[i][-1] = micro._replace(imm=sum(map(len, parts[i + 1 : i + 1 + micro.imm])))
    return _latches(instruction) + [micro for part in parts for micro in part]
