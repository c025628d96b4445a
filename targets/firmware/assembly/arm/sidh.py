"""Cortex-M4 Montgomery arithmetic for any SIDH prime. sidh/field.h states the bounds."""

from collections.abc import Iterable, Iterator

from ladderlab.targets.firmware.assembly.arm.routine import Routine, Value
from ladderlab.targets.firmware.assembly.arm.words import STRIP, Columns, add, borrow_mask, subtract


class _Generator:
    def __init__(self, p: int) -> None:
        self.n = (p.bit_length() + 31) // 32
        self.ones = (((p + 1) & -(p + 1)).bit_length() - 1) // 32  # p's low words are all ones

    def begin(self, name: str, *lengths: int) -> tuple[Routine, Value, list[list[Value]]]:
        r = Routine(name, 1 + len(lengths))
        out, *inputs = r.arguments
        return r, out, [r.words(p, length) for p, length in zip(inputs, lengths, strict=True)]

    def upper_words(self, r: Routine, symbol: str) -> list[Value]:
        return r.words(Value(constant=symbol), self.n - self.ones, self.ones)

    def minus_p(self, r: Routine, a: Iterable[Value]) -> Iterator[Value]:
        return subtract(r, a, [*["#-1"] * self.ones, *self.upper_words(r, "prime")])

    def store_mod_p(self, r: Routine, words: Iterable[Value], out: Value, first: int = 0) -> None:
        """Store a difference in [-p, p), which has left its borrow in the flags, as [0, p)."""
        difference = list(words)
        mask = borrow_mask(r, difference[-1])
        masked = (r.op("and", word, mask) for word in self.upper_words(r, "prime"))
        p = (word for part in ([mask] * self.ones, masked) for word in part)
        r.store_all(add(r, difference, p), out, first)

    def additions(self) -> Iterator[Routine]:
        n = self.n
        r, out, (a, b) = self.begin("fp_add_unreduced", n, n)
        r.store_all(add(r, a, b), out)
        yield r
        r, out, (a, b) = self.begin("fp_add", n, n)
        self.store_mod_p(r, self.minus_p(r, _sum_without_flags(r, a, b)), out)
        yield r
        r, out, (a, b) = self.begin("fp_sub", n, n)
        self.store_mod_p(r, subtract(r, a, b), out)
        yield r
        r, out, (a, b) = self.begin("wide_sub", 2 * n, 2 * n)
        r.store_all(subtract(r, a, b), out)
        yield r
        r, out, (a, b) = self.begin("wide_sub_mod", 2 * n, 2 * n)
        difference = subtract(r, a, b)
        r.store_all((next(difference) for _ in range(n)), out)
        self.store_mod_p(r, difference, out, n)
        yield r

    def wide_mul(self) -> Routine:
        n = self.n
        r, out, (a, b) = self.begin("wide_mul", n, n)
        columns = Columns(r)
        for i in range(0, n, STRIP):
            strip = a[i : i + STRIP]
            for j, word in enumerate(b):
                columns.add_strip(i + j, strip, [word])
                if j < len(strip) or i + STRIP >= n:  # no later strip reaches this column
                    r.store(columns.take(i + j), out, i + j)
        r.store_all(columns.take_all(), out, 2 * n - len(strip))
        return r

    def reduce(self) -> Routine:
        """As p ≡ -1 modulo 2^32, each quotient word is the column itself, and adding q·p is
        adding q·(p + 1), whose low words are 0 (the thesis, section 8.3.3)."""
        n = self.n
        r, out, (a,) = self.begin("fp_reduce", 2 * n)
        columns, upper = Columns(r, a), self.upper_words(r, "prime_plus_1")
        first = n % STRIP or STRIP
        for start, end in zip(
            [0, *range(first, n, STRIP)], range(first, n + 1, STRIP), strict=True
        ):
            quotient = [columns.take(i) for i in range(start, end)]  # final, as STRIP ≤ self.ones
            columns.add_strip(start + self.ones, quotient, upper)
        halves = zip(*((*columns.waiting[i], None)[:2] for i in range(n, 2 * n)), strict=True)
        self.store_mod_p(r, self.minus_p(r, _sum_without_flags(r, *halves)), out)  # below 2p
        return r


def _sum_without_flags(
    r: Routine, a: Iterable[Value | None], b: Iterable[Value | None]
) -> Iterator[Value]:
    """a + b by UMAAL, which leaves the flags to a subtraction in the same pass. None is 0."""
    one = Value(constant=1)
    carry: list[Value] = []
    for pair in zip(a, b, strict=True):
        word, *others = (value for value in pair if value)
        if others or carry:
            word, *carry = r.umaal(word, one, [*others, *carry])
        yield word


def sidh(p: int) -> str:
    generator = _Generator(p)
    return "".join(
        r.text() for r in (*generator.additions(), generator.wide_mul(), generator.reduce())
    )
