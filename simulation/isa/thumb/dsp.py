"""What ARMv7E-M adds: SIMD, saturating arithmetic and the multiplies of halfwords.

Semantics follow the ARMv7-M Architecture Reference Manual, chapter A7. Each takes one cycle.
"""

from functools import reduce
from typing import ClassVar

from ladderlab.simulation.isa.microcode import GE, ONE, SINK, ZERO, Kind, Q
from ladderlab.simulation.isa.thumb.integer import Forms, Integer, number


class Dsp(Integer):
    def element(self, a: int, index: int, bits: int, signed: bool) -> int:
        low = index * bits
        if low + bits == 32:
            return self.emit(Kind.ASR if signed else Kind.LSR, None, a, imm=low)
        if signed:
            return self.sign_extend(None, a, bits, low)
        lowered = self.emit(Kind.LSR, None, a, imm=low) if low else a
        return self.emit(Kind.AND, None, lowered, imm=(1 << bits) - 1)

    def half(self, a: int, which: str) -> int:
        return self.element(a, "bt".index(which), 16, signed=True)

    def pack(self, d: int, elements: list[int]) -> None:
        bits, word = 32 // len(elements), ZERO
        *lower, top = elements
        for i, element in enumerate(lower):
            cut = self.emit(Kind.AND, None, element, imm=(1 << bits) - 1)
            word = self.emit(Kind.UMAAL, None, cut, imm=1 << i * bits, c=word) if i else cut
        self.emit(Kind.UMAAL, d, top, imm=1 << 32 - bits, c=word)

    def parallel(self, parts: list[str], prefix: str, name: str) -> None:
        d, a, b = map(self.target, parts)
        signed, bits = prefix[0] != "u", 8 if name.endswith("8") else 16
        crossed = {"asx": (False, True), "sax": (True, False)}
        results, reached = [], []
        for i, adds in enumerate(crossed.get(name, [name.startswith("add")] * (32 // bits))):
            x = self.element(a, i, bits, signed)
            y = self.element(b, i ^ (name in crossed), bits, signed)
            result = self.emit(Kind.ADD if adds else Kind.SUB, None, x, y)
            if prefix.endswith("q"):
                result = self.clamp(None, result, bits, signed, sets_q=False)
            elif prefix.endswith("h"):
                result = self.emit(Kind.ASR, None, result, imm=1)
            else:  # GE: an unsigned sum carries, or any other result is not negative
                least = 1 << bits if adds and not signed else 0
                short = self.emit(Kind.SUB, None, result, imm=least) if least else result
                reached.append(self.emit(Kind.ASR, None, short, imm=31))
            results.append(result)
        self.pack(d, results)
        if reached:
            self.pack(unset := self.temporary(), reached)
            self.emit(Kind.XOR, GE, unset, imm=-1)

    def select(self, parts: list[str]) -> None:
        d, a, b = map(self.target, parts)
        self.emit(Kind.XOR, d, b, self.emit(Kind.AND, None, self.emit(Kind.XOR, None, a, b), GE))

    def differences(self, parts: list[str]) -> None:
        d, a, b, *addend = map(self.target, parts)
        terms = []
        for i in range(4):
            gap = self.emit(Kind.SUB, None, *(self.element(x, i, 8, False) for x in (a, b)))
            terms.append(self.emit(Kind.MAX, None, gap, self.emit(Kind.SUB, None, ZERO, gap)))
        self.move(d, reduce(lambda x, y: self.emit(Kind.ADD, None, x, y), terms + addend))

    def saturated_sum(self, d: int | None, a: int, b: int, adds: bool) -> int:
        *flags, overflow = (self.temporary() for _ in range(4))
        kind, carry = (Kind.ADD_FLAGS, ZERO) if adds else (Kind.SUB_FLAGS, ONE)
        total = self.emit(kind, None, a, b, c=carry, e=flags[0])
        overflow = self.emit(Kind.LSR, None, overflow, imm=31)
        self.emit(Kind.OR, Q, Q, overflow)
        rail = self.emit(Kind.XOR, None, self.emit(Kind.ASR, None, total, imm=31), imm=1 << 31)
        return self.emit(Kind.SELECT, d, rail, total, c=overflow)

    def saturating(self, parts: list[str], doubles: str, name: str) -> None:
        d, a, b = map(self.target, parts)
        self.second = b
        term = self.saturated_sum(None, b, b, True) if doubles else b
        self.saturated_sum(d, a, term, name == "add")

    def saturate_halves(self, parts: list[str], sign: str) -> None:
        halves = (self.half(self.target(parts[2]), which) for which in "bt")
        clamped = [self.clamp(None, half, number(parts[1]), sign == "s") for half in halves]
        self.pack(self.target(parts[0]), clamped)

    def pack_halves(self, parts: list[str], order: str) -> None:
        kept, (b, _) = 0xFFFF if order == "bt" else 0xFFFF_0000, self.operand(parts[2:])
        own = self.emit(Kind.AND, None, self.target(parts[1]), imm=kept)
        self.emit(Kind.OR, self.target(parts[0]), own, self.emit(Kind.AND, None, b, imm=~kept))

    def extend_halves(self, parts: list[str], sign: str, add: str) -> None:
        b, _ = self.operand(parts[2 if add else 1 :])
        halves = [self.element(b, i, 8, sign == "s") for i in (0, 2)]
        if add:
            addends = (self.half(self.target(parts[1]), which) for which in "bt")
            halves = [self.emit(Kind.ADD, None, *x) for x in zip(addends, halves, strict=True)]
        self.pack(self.target(parts[0]), halves)

    def accumulate(self, results: list[int], products: list[tuple[int, int]], *start: int) -> None:
        """The signed sum, to a low and a high register; or to one, with Q set on overflow."""
        low = start[0]
        high = start[1] if len(start) == 2 else self.emit(Kind.ASR, None, low, imm=31)
        for i, (a, b) in enumerate(products, 1):
            d, e = self.temporary(), self.temporary()
            if i == len(products):
                d, e = (*results, e)[:2]
            low, high = self.emit(Kind.SMLAL, d, a, b, c=low, f=high, e=e), e
        if len(results) == 1:
            sign = self.emit(Kind.ASR, None, low, imm=31)
            self.emit(Kind.OR, Q, Q, self.emit(Kind.XOR, None, sign, high))

    def sum_of(self, parts: list[str], long: str, *products: tuple[str, str, bool]) -> None:
        """Each product is of these halves of the two operands, and negated or not."""
        registers = list(map(self.target, parts))
        results, (a, b, *addend) = registers[: 1 + len(long)], registers[1 + len(long) :]
        factors = []
        for x, y, negated in products:
            first, second = self.half(a, x), self.half(b, y)
            factors.append((first, self.emit(Kind.SUB, None, ZERO, second) if negated else second))
        if addend or long or len(factors) > 1:
            self.accumulate(results, factors, *(results if long else addend or [ZERO]))
        else:
            self.emit(Kind.UMAAL, results[0], *factors[0])

    def multiply_halves(self, parts: list[str], long: str | None, x: str, y: str) -> None:
        self.sum_of(parts, long or "", (x, y, False))

    def multiply_dual(self, parts: list[str], sign: str, long: str, crossed: str) -> None:
        bottom, top = "tb" if crossed else "bt"
        self.sum_of(parts, long, ("b", bottom, False), ("t", top, sign == "s"))

    def multiply_word_by_half(self, parts: list[str], which: str) -> None:
        d, a, b, *addend = map(self.target, parts)
        self.second, top = b, self.temporary() if addend else d
        kind, imm = (Kind.LSL, 16) if which == "b" else (Kind.AND, 0xFFFF_0000)
        self.emit(Kind.SMLAL, SINK, a, self.emit(kind, None, b, imm=imm), e=top)
        if addend:
            self.accumulate([d], [(top, ONE)], *addend)

    def multiply_top(self, parts: list[str], name: str, rounds: str) -> None:
        d, a, b, *addend = map(self.target, parts)
        half = 1 << 31 if rounds else 0
        if name != "ls":
            c = self.move(None, imm=half) if half else ZERO
            self.emit(Kind.SMLAL, SINK, a, b, c=c, f=addend[0] if addend else ZERO, e=d)
            return
        top, c, f = self.temporary(), self.move(None, imm=~half), self.move(None, imm=-1)
        self.emit(Kind.SMLAL, SINK, a, b, c=c, f=f, e=top)  # half - ab is ~(ab + ~half)
        self.emit(Kind.SUB, d, addend[0], top, imm=1)

    DSP_FORMS: ClassVar[Forms] = {
        "(u)(maal)": Integer.multiply_long,
        "([su])xt(a)([bh])": Integer.extend,
        "([su])xt(a?)b16": extend_halves,
        "(s|q|sh|u|uq|uh)(add8|sub8|add16|sub16|asx|sax)": parallel,
        "sel": select,
        "usada?8": differences,
        "q(d?)(add|sub)": saturating,
        "([su])sat16": saturate_halves,
        "pkh(bt|tb)": pack_halves,
        "sm(?:ul|la(l)?)([bt])([bt])": multiply_halves,
        "sm[ul]([as])(l?)d(x?)": multiply_dual,
        "sm(?:ul|la)w([bt])": multiply_word_by_half,
        "smm(ul|la|ls)(r?)": multiply_top,
    }
