"""Multi-word arithmetic on the MSP430, and the routines that every scheme needs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ladderlab.targets.firmware.assembly.msp430.routine import (
    RESULTS,
    Mpy32,
    Operand,
    Routine,
    Word,
    function,
)

HEADER = (
    "// An instruction that the assembler lacks. It keeps its own line in the debug information.\n"
    "#define ENCODED(...) .loc 1 __LINE__ { .short __VA_ARGS__\n\n"
    + "".join(f".equ {port.name}, {port:#x}\n" for port in Mpy32)
    + "\n.text\n\n"
)


class Limb(NamedTuple):
    """An operand of the multiplier: one word or two, and the most that they can be."""

    words: Sequence[Operand]
    bound: int = (1 << 32) - 1


Term = tuple[Limb, Limb]


def limbs(words: Sequence[Operand]) -> list[Limb]:
    return [Limb(words[i : i + 2]) for i in range(0, len(words), 2)]


def split(value: int, count: int | None = None) -> list[int]:
    """A constant's words: `count` of them, or as many as it has."""
    return [value >> 16 * i & 0xFFFF for i in range(count or _length(value))]


def constant(value: int) -> Limb:
    return Limb(split(value), value)


def column(a: Sequence[Limb], b: Sequence[Limb], k: int) -> list[Term]:
    """The terms of a·b that have the weight of limb k, with b ascending."""
    return [(a[k - j], b[j]) for j in range(len(b)) if 0 <= k - j < len(a)]


def _length(bound: int) -> int:
    return (bound.bit_length() + 15) // 16


def _in_memory_order(words: Iterable[Operand]) -> list[Operand]:
    return sorted(words, key=lambda word: word.place if isinstance(word, Word) else 0)


class Columns:
    """Product scanning (Comba). The multiplier sums a column's products, and registers hold the
    words of the running sum that are not final. A carry that the bounds rule out costs nothing.

    A term takes 21 cycles: the 11 that the product needs, in which the next first operand is
    fetched and the carry read, and 10 to write the next operands.
    """

    def __init__(self, routine: Routine) -> None:
        self._r, self._bound = routine, 0
        self._words: dict[int, str] = {}  # one that is absent is 0
        self._held: tuple[Mpy32, Limb] | None = None

    def add(self, words: Sequence[Operand], bound: int) -> None:
        self._bound += bound
        carries = False
        for i in range(_length(self._bound)):
            word = words[i] if i < min(len(words), _length(bound)) else 0
            if i in self._words:
                self._r.op("addc" if carries else "add", word, self._words[i])
                carries = True
            else:
                self._words[i] = self._r.load(word)
                if carries:
                    self._r.op("addc", 0, self._words[i])

    def add_products(self, terms: Sequence[Term], times: int = 1) -> None:
        r, bound = self._r, 0
        for side in zip(*terms, strict=True):
            self._seek([word for limb in side for word in _in_memory_order(limb.words)])
        for i, (a, b) in enumerate(terms):
            port = Mpy32.MAC32L if i else Mpy32.MPY32L
            held = self._held == (port, a) and all(isinstance(word, int) for word in a.words)
            order = _in_memory_order(a.words)
            early = order if i or order != list(a.words) else []
            fetched = {word: r.load(word) for word in early if isinstance(word, Word)}
            for _ in range(times if bound >> 64 else 0):
                self._count_carry()
            if not held:
                for half, word in enumerate(a.words):
                    source = fetched.get(word, word) if isinstance(word, Word) else word
                    r.op("mov", source, Mpy32(port + 2 * half))
            r.release(*fetched.values())
            ports = (Mpy32.OP2L, Mpy32.OP2H) if len(b.words) == 2 else (Mpy32.OP2,)
            for word, target in zip(b.words, ports, strict=True):
                r.op("mov", word, target)
            self._held, bound = (port, a), bound + a.bound * b.bound
        for _ in range(times if terms else 0):
            self.add(RESULTS, bound)

    def _count_carry(self) -> None:
        if 4 in self._words:
            self._r.op("add", Mpy32.SUMEXT, self._words[4])
        else:
            self._words[4] = self._r.load(Mpy32.SUMEXT)

    def _seek(self, words: Sequence[Operand]) -> None:
        """Moving a pointer costs up to 2 cycles, and saves 1 for each word that follows it."""
        first = words[0]
        if isinstance(first, Word) and words[:4] == first.pointer.words(4, first.place):
            self._r.seek(first)

    def take(self) -> str:
        """The lowest word, whose register the caller now owns."""
        word = self._words.pop(0, None) or self._r.load(0)
        self._words = {i - 1: register for i, register in self._words.items()}
        self._bound >>= 16
        return word

    def take_all(self) -> list[str]:
        return [self.take() for _ in range(_length(self._bound))]

    def store(self, words: Iterable[Word]) -> None:
        store(self._r, (self.take() for _ in words), words)


def store(r: Routine, registers: Iterable[str], out: Iterable[Word]) -> None:
    """Store and release each register as soon as `registers` has made it."""
    for word, register in zip(out, registers, strict=False):
        r.op("mov", register, word)
        r.release(register)


def _chain(mnemonic: str) -> Iterator[str]:
    yield mnemonic
    while True:
        yield mnemonic.removesuffix("c") + "c"


def combine(r: Routine, mnemonic: str, a: Iterable[Operand], b: Iterable[Operand]) -> Iterator[str]:
    """a + b or a - b, a new register for each word as asked for, with the carry in the flags."""
    for x, y, step in zip(a, b, _chain(mnemonic), strict=False):
        register = r.load(x)
        r.op(step, y, register)
        yield register


def update(r: Routine, mnemonic: str, a: Iterable[Operand], b: Iterable[Operand]) -> None:
    """a += b or a -= b, where b has 0 for each word that it lacks."""
    others = iter(b)
    for word, step in zip(a, _chain(mnemonic), strict=False):
        r.op(step, next(others, 0), word)


def no_carry_mask(r: Routine, across_calls: bool = False) -> str:
    """All ones after a sum that did not carry or a difference that borrowed, else 0."""
    mask = r.take(across_calls)
    r.op("mov", 0, mask)  # or its old value would show in the distance to the mask
    r.op("subc", 0, mask)
    return mask


def unless(r: Routine, mask: str, words: Iterable[Operand]) -> Iterator[str]:
    """Each word, or 0 if the mask is all ones. Unlike `and`, `bic` leaves the carry alone."""
    for word in words:
        register = r.load(word)
        r.op("bic", mask, register)
        yield register
        r.release(register)


def push_reversed(r: Routine, a: Sequence[Word]) -> list[Word]:
    """Replace `a` by a copy that runs backwards: in a column, both factors then take @Rn+."""
    copy = [r.push(word) for word in a]
    r.drop(a)
    return r.view(copy)


def _swap(name: str, words: int) -> str:
    # The bit is picked through a table: a shift would take a time that varies from step to step.
    lines = ["mov r15, r11", *["rra r11"] * 3, "add r11, r14", "and #7, r15"]
    lines += ["mov.b single_bits(r15), r11", "and.b @r14, r11"]
    lines += ["clr r15", "subc #0, r15", "inv r15"]
    unrolled = min(words, 32)
    assert words % unrolled == 0
    lines += [f"mov #{words // unrolled}, r14", "1:"]
    word = ["mov @r12+, r11", "xor @r13+, r11", "and r15, r11"]
    lines += [*word, "xor r11, -2(r12)", "xor r11, -2(r13)"] * unrolled
    # The count replaces the flags, and the return address what was on the bus.
    return function(name, [*lines, "dec r14", "jnz 1b", "clr r11", "clr r15", "ret"])


def _multiply_row() -> str:
    # a·b plus a word and a carry is below 2^32.
    lines = ["clr r11", "1:", "mov r14, &MPY", "mov @r13, &OP2", "add &RES0, r11"]
    lines += ["mov &RES1, r10", "adc r10", "add r11, 0(r12)", "adc r10", "mov r10, r11"]
    lines += ["incd r12", "incd r13", "dec r15", "jnz 1b", "mov r11, 0(r12)"]
    return function("multiply_row", ["push r10", *lines, "pop r10", "ret"])


def _scrub() -> str:
    # A product of zeros replaces both operands, the result and its carry.
    lines = [f"clr &{name}" for name in ("MPY32L", "MPY32H", "OP2L", "OP2H")]
    lines += [f"clr {register}" for register in ("r11", "r13", "r14", "r15")]
    lines += ["mov #lab_stack, r12", "1:", "clr 0(r12)", "incd r12", "cmp sp, r12", "jlo 1b"]
    return function("scrub", [*lines, "ret"])


def common(slot_words: int) -> str:
    """The assembly of what word.h and ladder.h declare, and of the EABI's product of two ints."""
    product = ["mov r12, &MPY", "mov r13, &OP2", "mov &RES0, r12", "ret"]
    return (
        HEADER
        + f"single_bits:\n    .byte {', '.join(str(1 << i) for i in range(8))}\n\n"
        + _swap("swap_slots", slot_words)
        + _swap("swap_addresses", 1)
        + _multiply_row()
        + _scrub()
        + function("__mspabi_mpyi", product)
    )
