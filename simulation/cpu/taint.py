"""Taint tracking: which values could depend on a secret, whatever this run's secret is.

Each lane has a set of labels, as bits, for each register and each byte of RAM. Only the flow of
data is followed: what is written under a labelled branch takes no label from it.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ladderlab.simulation.cpu.compiled import inlined
from ladderlab.simulation.cpu.lanes import LANES, agree, first, get, put, splat, union
from ladderlab.simulation.cpu.memory import Memory, mirror, ram_offset
from ladderlab.simulation.cpu.paths import FRAMES, Paths
from ladderlab.simulation.isa.microcode import ACTIVE, DATA, LABELS, Kind
from ladderlab.tracesets.samplemap import Site

VARIED = 0x80  # above the seven bits that labels may take
CALLERS = 6  # the innermost calls that tell one note from another
NOTES = 1 << 12

Use = Literal["branch", "address", "latency", "predicate"]
USES: dict[int, Use] = {
    Kind.BRANCH: "branch",
    Kind.SKIP: "branch",  # a conditional load, store or jump
    Kind.LOAD: "address",
    Kind.STORE: "address",
    Kind.UDIV: "latency",
    Kind.TIMED: "latency",
    Kind.COMMIT: "predicate",  # of an instruction that touches only registers
}


class Taint(NamedTuple):
    ram: NDArray[np.uint32]  # laid out as RAM is. Empty, taint is off.
    notes: NDArray[np.int64]  # a hash table of: labels, micro-operation, the callers' sites or -1
    forbidden_in_timing: int = 0  # labels that stop the machine
    forbidden_in_addresses: int = 0


class Dependence(NamedTuple):
    """An instruction at which data decided something other than a value."""

    site: Site
    use: Use
    labels: int
    varied: bool  # whether lanes did differ in it
    callers: tuple[Site, ...]  # innermost first


@inlined
def _caller(paths: Paths, cursor: Any, level: int) -> Any:
    return paths.calls[(cursor.depth - 1 - level) % FRAMES, 1] if level < cursor.depth else -1


@inlined
def note(taint: Taint, paths: Paths, cursor: Any, index: Any, labels: Any) -> None:
    notes, slot = taint.notes, np.int64(index)
    for level in range(CALLERS):
        slot = slot * 0x9E37 + _caller(paths, cursor, level) & 0xFFFF_FFFF
    slot = slot * 0x61C8_8647 >> 20
    while True:
        slot = slot + 1 & NOTES - 1
        if not notes[slot, 0]:
            cursor.notes += 1
            notes[slot, 1] = index
            for level in range(CALLERS):
                notes[slot, 2 + level] = _caller(paths, cursor, level)
        found = notes[slot, 1] == index
        for level in range(CALLERS):
            found &= notes[slot, 2 + level] == _caller(paths, cursor, level)
        if found:
            notes[slot, 0] |= labels
            return


@inlined
def _access(ram: Any, op: Any, registers: Any, memory: Memory, lead: Any, new: Any) -> Any:
    """Store the labels `new`, or load some."""
    size, store = np.int64(op.size), op.kind == Kind.STORE
    address = get(registers, op.a) + get(registers, op.b) + op.imm & memory.address_mask
    start = ram_offset(memory, np.int64(first(address)), size)
    if start & size - 1 == 0 and start >= 0 and agree(address):
        word, mask = get(ram, start >> 2), (1 << 8 * size) - 1 << 8 * (start & 3)
        if store:
            put(ram, start >> 2, word ^ (word ^ new * 0x0101_0101) & get(registers, ACTIVE) & mask)
            return new
        word = word & mask
        word = word | word >> 16
        put(registers, LABELS + DATA, (word | word >> 8) & 0xFF)
    else:
        put(registers, LABELS + DATA, new)
        for lane in range(LANES):
            at = np.int64(registers[op.a, lane]) + registers[op.b, lane] + op.imm
            start = ram_offset(memory, at & memory.address_mask, size)
            for i in range(
                start, start + size if start >= 0 and registers[ACTIVE, lane] else start
            ):
                old, shift = np.int64(ram[i >> 2, lane]) >> 8 * (i & 3) & 0xFF, 8 * (i & 3)
                if store:
                    ram[i >> 2, lane] ^= np.uint32((old ^ registers[LABELS + DATA, lane]) << shift)
                else:
                    registers[LABELS + DATA, lane] |= np.uint32(old)
    return new | mirror(registers, LABELS + DATA, registers, lead)


@inlined
def propagate(taint: Taint, op: Any, registers: Any, memory: Memory, lead: Any) -> Any:
    """Label what `op` is about to write. Returns the labels that decide its address or timing."""
    kind, deciding, same = op.kind, np.uint32(0), True
    operands = get(registers, LABELS + op.a) | get(registers, LABELS + op.b)
    if op.a == op.b and op.imm == 0 and kind in (Kind.XOR, Kind.SUB, Kind.SUB_FLAGS):
        operands = splat(0)  # they cancel
    result = operands | get(registers, LABELS + op.c) | get(registers, LABELS + op.f)
    if kind == Kind.LOAD or kind == Kind.STORE:
        deciding = union(operands)
        same = not deciding or agree(get(registers, op.a) + get(registers, op.b))
        result = _access(taint.ram, op, registers, memory, lead, result)
    elif kind == Kind.BRANCH or kind == Kind.SKIP:  # the engine notes it if the lanes part
        deciding = union(result)
    elif kind == Kind.UDIV or kind == Kind.TIMED:
        deciding, same = union(result), agree(get(registers, op.a)) and agree(get(registers, op.b))
    elif kind == Kind.COMMIT:
        deciding, same = union(get(registers, LABELS + op.c)), agree(get(registers, op.c) != 0)
        if not deciding:  # a predicate that no input decides passes on one value's labels alone
            kept = get(registers, LABELS + op.b)
            result = kept ^ (kept ^ get(registers, LABELS + op.a)) & (get(registers, op.c) != 0)
    elif kind == Kind.ADD_FLAGS or kind == Kind.SUB_FLAGS:
        for flag in range(1, 4):
            put(registers, LABELS + op.e + flag, result)
    put(registers, LABELS + op.d, result)
    put(registers, LABELS + op.e, result)
    return np.int64(deciding) | (0 if same or not deciding else VARIED)
