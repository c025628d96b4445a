"""Straight-line MSP430 code that picks the cheapest addressing mode and waits for the MPY32.

Cycles are the CPUX's (TI's SLAU367, section 4.5.1.5). Wait states and interrupts only lengthen a
wait, but no interrupt handler may use the multiplier.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

ARGUMENTS = ("r12", "r13", "r14", "r15")
SCRATCH = (*ARGUMENTS, "r11")  # the EABI has a function keep the others
SAVED = tuple(f"r{i}" for i in range(10, 3, -1))
_GENERATED_CONSTANTS = (0, 1, 2, 4, 8, 0xFFFF)


class Mpy32(IntEnum):
    """The multiplier's registers (SLAU367, section 5.3)."""

    MPY = 0x4C0
    OP2 = 0x4C8
    SUMEXT = 0x4CE
    MPY32L = 0x4D0
    MPY32H = 0x4D2
    MAC32L = 0x4D8
    MAC32H = 0x4DA
    OP2L = 0x4E0
    OP2H = 0x4E2
    RES0 = 0x4E4
    RES1 = 0x4E6
    RES2 = 0x4E8
    RES3 = 0x4EA


RESULTS = (Mpy32.RES0, Mpy32.RES1, Mpy32.RES2, Mpy32.RES3, Mpy32.SUMEXT)
# Section 5.2: the cycles from a write until each of RESULTS is ready, by the first operand's words.
_DELAYS = {
    (1, Mpy32.OP2): (3, 3, 4, 4, 3),
    (2, Mpy32.OP2): (3, 5, 6, 7, 7),
    (1, Mpy32.OP2L): (3, 5, 6, 7, 7),
    (1, Mpy32.OP2H): (0, 3, 4, 4, 4),
    (2, Mpy32.OP2L): (3, 8, 10, 11, 11),
    (2, Mpy32.OP2H): (0, 3, 5, 6, 6),
}


@dataclass(eq=False)
class Pointer:
    register: str
    at: int = 0  # the index of the word that it points to now

    def words(self, count: int, first: int = 0) -> list["Word"]:
        return [Word(self, i) for i in range(first, first + count)]


class Word(NamedTuple):
    pointer: Pointer
    place: int


Operand = str | int | Word | Mpy32  # a register, a constant, memory, or the multiplier


def function(name: str, lines: Iterable[str]) -> str:
    body = "".join(line + "\n" if line.endswith(":") else f"    {line}\n" for line in lines)
    head = f".global {name}\n.type {name}, @function\n.p2align 1\n{name}:\n"
    return f"{head}{body}.size {name}, . - {name}\n\n"


class Routine:
    """One function. Only `op` and `push` leave the flags to the instruction that they append."""

    def __init__(self, name: str, arguments: int) -> None:
        self.name = name
        self.arguments = [Pointer(register) for register in ARGUMENTS[:arguments]]
        self._stack = Pointer("sp")
        self._free = {*SCRATCH, *SAVED} - set(ARGUMENTS[:arguments])
        self._used: set[str] = set()
        self._lines: list[str] = []
        self._time, self._ready, self._op1_words = 0, dict.fromkeys(RESULTS, 0), 1

    def take(self, across_calls: bool = False) -> str:
        choice = SAVED if across_calls else SCRATCH + SAVED
        register = next(register for register in choice if register in self._free)
        self._free.remove(register)
        self._used.add(register)
        return register

    def release(self, *registers: Operand) -> None:
        self._free.update(register for register in registers if isinstance(register, str))

    def _source(self, operand: Operand, may_advance: bool = True) -> tuple[str, int]:
        """Its text, and the cycles that it adds."""
        if isinstance(operand, Mpy32):
            return f"&{operand.name}", 2
        if isinstance(operand, int):
            constant = operand & 0xFFFF
            text = "#-1" if constant == 0xFFFF else f"#{constant:#x}"
            return text, constant not in _GENERATED_CONSTANTS
        if isinstance(operand, str):
            return operand, 0
        pointer, place = operand
        if place != pointer.at:
            return self._destination(operand), 2
        if pointer is self._stack or not may_advance:
            return f"@{pointer.register}", 1
        pointer.at += 1
        return f"@{pointer.register}+", 1

    def _destination(self, operand: Operand) -> str:
        if isinstance(operand, Word):
            return f"{2 * (operand.place - operand.pointer.at)}({operand.pointer.register})"
        return f"&{operand.name}" if isinstance(operand, Mpy32) else str(operand)

    def _append(self, text: str, cycles: int) -> None:
        self._lines.append(text)
        self._time += cycles

    def _wait(self, until: int) -> None:
        while self._time < until:
            self._append("nop", 1)

    def op(self, mnemonic: str, source: Operand, target: Operand) -> None:
        same = isinstance(source, Word) and isinstance(target, Word) and source[0] is target[0]
        left, cycles = self._source(source, may_advance=not same)
        cycles += 1 if isinstance(target, str) else 3 if mnemonic in ("mov", "cmp", "bit") else 4
        if isinstance(source, Mpy32):
            self._wait(self._ready[source] - 3)  # it is read in the third cycle
        if isinstance(target, Mpy32):
            self._write_multiplier(target, cycles)
        right = self._destination(target)
        text = f"{mnemonic} {left}, {right}"
        if mnemonic == "mov" and left.endswith("+") and not isinstance(target, str):
            # The CPU has this form, but LLVM's assembler does not.
            index, _, base = right.strip("&)").partition("(")
            register = {"": 2, "sp": 1}.get(base) or int(base[1:])
            text = f"ENCODED({0x40B0 | int(left[2:-1]) << 8 | register:#x}, {index}) // {text}"
        self._append(text, cycles)

    def _write_multiplier(self, port: Mpy32, cycles: int) -> None:
        """A write happens in the last cycle, and spoils any result that is not ready by then."""
        if port != Mpy32.OP2H:
            self._wait(max(self._ready.values()) - cycles)
        if delays := _DELAYS.get((self._op1_words, port)):
            for result, delay in zip(RESULTS, delays, strict=True):
                self._ready[result] = max(self._ready[result], self._time + cycles + delay)
        else:
            self._op1_words = 2 if port.name.endswith("H") else 1

    def rotate_right(self, register: str) -> None:
        self._append(f"rrc {register}", 1)

    def set_carry(self) -> None:
        self._append("setc", 1)

    def load(self, source: Operand) -> str:
        register = self.take()
        self.op("mov", source, register)
        return register

    def _add(self, words: int, register: str) -> None:
        if words:
            self.op("add" if words > 0 else "sub", 2 * abs(words), register)

    def seek(self, word: Word) -> None:
        """Move the word's pointer to it, so that it and those after it are cheaper to read."""
        if word.pointer is not self._stack:
            self._add(word.place - word.pointer.at, word.pointer.register)
            word.pointer.at = word.place

    def _address(self, word: Word, register: str) -> None:
        self.op("mov", word.pointer.register, register)
        self._add(word.place - word.pointer.at, register)

    def view(self, words: Sequence[Word], across_calls: bool = False) -> list[Word]:
        """The same words, through a pointer of their own that starts at the first."""
        pointer = Pointer(self.take(across_calls), words[0].place)
        self._address(words[0], pointer.register)
        return [Word(pointer, word.place) for word in words]

    def drop(self, *views: Sequence[Word]) -> None:
        self.release(*(view[0].pointer.register for view in views))

    def local(self, count: int) -> list[Word]:
        self._add(-count, "sp")
        self._stack.at -= count
        return self._stack.words(count, self._stack.at)

    def push(self, source: Operand) -> Word:
        text, cycles = self._source(source)
        if text.endswith("+"):  # another form that the assembler lacks
            self._append(f"ENCODED({0x1230 | int(text[2:-1]):#x}) // push {text}", 3)
        else:
            assert not cycles, "only registers and @Rn+ are pushed"
            self._append(f"push {text}", 3)
        self._stack.at -= 1
        return Word(self._stack, self._stack.at)

    def call(self, name: str, *arguments: Sequence[Word]) -> None:
        assert self._free.issuperset(SCRATCH), "the call would destroy a value"
        for words, register in zip(arguments, ARGUMENTS, strict=False):
            self._address(words[0], register)
        self._append(f"call #{name}", 4)

    def text(self) -> str:
        self._add(-self._stack.at, "sp")
        saved = [register for register in SAVED if register in self._used]
        pushes, pops = [f"push {r}" for r in saved], [f"pop {r}" for r in reversed(saved)]
        return function(self.name, [*pushes, *self._lines, *pops, "ret"])
