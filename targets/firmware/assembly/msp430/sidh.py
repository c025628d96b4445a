"""MSP430 Montgomery arithmetic for any SIDH prime. sidh/field.h states the bounds."""

from collections.abc import Iterator, Sequence
from itertools import chain

from ladderlab.targets.firmware.assembly.msp430.routine import Routine, Word
from ladderlab.targets.firmware.assembly.msp430.words import (
    Columns,
    column,
    combine,
    constant,
    limbs,
    no_carry_mask,
    push_reversed,
    split,
    store,
    unless,
    update,
)


def _begin(name: str, *lengths: int) -> tuple[Routine, list[list[Word]]]:
    r = Routine(name, len(lengths))
    return r, [p.words(length) for p, length in zip(r.arguments, lengths, strict=True)]


class _Generator:
    def __init__(self, p: int) -> None:
        self.p, self.n = p, (p.bit_length() + 31) // 32 * 2
        self.ones = (((p + 1) & -(p + 1)).bit_length() - 1) // 16  # p's low words are all ones
        self.upper_words = split(p, self.n)[self.ones :]

    def correct(self, r: Routine, mnemonic: str, a: Sequence[Word], if_borrowed: bool) -> None:
        """Add or subtract p, or else 0, as the flags say."""
        off = no_carry_mask(r)
        on = r.load(0xFFFF)
        r.op("bic", off, on)
        if if_borrowed:
            on, off = off, on
        update(r, mnemonic, a, chain([on] * self.ones, unless(r, off, self.upper_words)))

    def freeze(self, r: Routine, a: Sequence[Word]) -> None:
        """Reduce a value below 2p to below p."""
        r.seek(a[0])
        low = r.load(a[0])
        for word in a[1 : self.ones]:
            r.op("and", word, low)
        r.op("cmp", 0xFFFF, low)  # the low words of a - p borrow unless they are all ones
        for register in combine(r, "subc", a[self.ones :], self.upper_words):
            r.release(register)
        r.release(low)
        self.correct(r, "sub", a, if_borrowed=False)

    def additions(self) -> Iterator[Routine]:
        for name, mnemonic, length in (
            ("fp_add_unreduced", "add", self.n),
            ("fp_add", "add", self.n),
            ("fp_sub", "sub", self.n),
            ("wide_sub", "sub", 2 * self.n),
            ("wide_sub_mod", "sub", 2 * self.n),
        ):
            r, (out, a, b) = _begin(name, length, length, length)
            store(r, combine(r, mnemonic, a, b), out)
            r.drop(a, b)
            if name == "fp_add":
                self.freeze(r, out)
            elif name in ("fp_sub", "wide_sub_mod"):
                self.correct(r, "add", out[-self.n :], if_borrowed=True)
            yield r

    def half_mul(self) -> Routine:
        r, (out, a, b) = _begin("half_mul", self.n, self.n // 2, self.n // 2)
        factors, columns = (limbs(push_reversed(r, a)), limbs(b)), Columns(r)
        for k in range(self.n // 2):
            columns.add_products(column(*factors, k))
            columns.store(out[2 * k : 2 * k + 2])
        return r

    def wide_mul(self) -> Routine:
        """One level of additive Karatsuba (the thesis, section 8.3.3). A second would not pay."""
        n, h = self.n, self.n // 2
        r, given = _begin("wide_mul", 2 * n, n, n)
        out, a, b = (r.view(words, across_calls=True) for words in given)
        r.drop(*given)
        sums, masks = (r.local(h), r.local(h)), []
        for factor, total in zip((a, b), sums, strict=True):
            high = r.view(factor[h:])
            store(r, combine(r, "add", factor[:h], high), total)
            masks.append(no_carry_mask(r, across_calls=True))
            r.drop(high)
        middle = r.local(n)
        r.call("half_mul", middle, *sums)
        r.call("half_mul", out, a, b)
        r.call("half_mul", out[n:], a[h:], b[h:])

        # Each sum's carry stands for the other sum, h words up. The middle term gets one more word.
        top = r.load(1)
        for mask in masks:
            r.op("bic", mask, top)
        for mask, total in zip(masks, reversed(sums), strict=True):
            walk = r.view(total)
            update(r, "add", [*middle[h:], top], unless(r, mask, walk))
            r.drop(walk)
        update(r, "sub", [*middle, top], out[:n])
        update(r, "sub", [*middle, top], out[n:])
        update(r, "add", out[h:], [*r.view(middle), top])
        return r

    def reduce(self) -> Routine:
        """As p ≡ -1 modulo 2^16, each quotient word is the column itself, and adding q·p is
        adding q·(p + 1), whose low words are 0 (the thesis, section 8.3.3).

        The columns start at the first word that is not, even in mid-limb: for p751 that makes
        12 limbs of 13. The quotient overwrites a's lower half, well before it is needed.
        """
        n, upper = self.n, self.p + 1 >> 16 * self.ones
        r, (out, a) = _begin("fp_reduce", n, 2 * n)
        factor = [constant(upper >> i & 0xFFFF_FFFF) for i in range(0, upper.bit_length(), 32)]
        quotient, columns, results = limbs(r.view(a[:n])), Columns(r), [*a[:n], *out]
        r.seek(a[self.ones])
        for k, i in enumerate(range(self.ones, 2 * n, 2)):
            columns.add(a[i : i + 2], (1 << 16 * len(a[i : i + 2])) - 1)
            columns.add_products([(q, c) for c, q in column(factor, quotient, k)])
            columns.store(results[i : i + 2])
        r.release(*columns.take_all())  # 0: the result is below 2p
        self.freeze(r, out)
        return r


def sidh(p: int) -> str:
    g = _Generator(p)
    return "".join(r.text() for r in (*g.additions(), g.half_mul(), g.wide_mul(), g.reduce()))
