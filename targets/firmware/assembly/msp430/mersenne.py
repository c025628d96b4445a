"""MSP430 arithmetic modulo 2^255 - 19 and 2^127 - 1. Each field.h states the bounds."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ladderlab.curves.kummer import INVERSE_DUAL, INVERSE_THETA
from ladderlab.targets.firmware.assembly.msp430.routine import Operand, Routine, Word
from ladderlab.targets.firmware.assembly.msp430.words import (
    Columns,
    Limb,
    Term,
    column,
    combine,
    constant,
    limbs,
    no_carry_mask,
    push_reversed,
    store,
    unless,
    update,
)

Words = Sequence[Word]
Formula = Callable[..., None]
TOP_BIT = 0x8000


def _routine(name: str, n: int, inputs: int, formulas: Sequence[Formula], spare: int = 0) -> str:
    """Apply each formula to the next n words of the output and of each input."""
    r = Routine(name, 1 + inputs)
    scratch = [r.local(spare)] if spare else []
    for i, formula in enumerate(formulas):
        formula(r, *(pointer.words(n, i * n) for pointer in r.arguments), *scratch)
    return r.text()


def _freeze(r: Routine, out: Words, a: Words, fold: int) -> None:
    """For a < 2p: a ≥ p exactly when a + fold reaches the top bit."""
    total = combine(r, "add", a, [fold, *[0] * len(a)])
    for _ in a[:-1]:
        r.release(next(total))
    top = next(total)
    r.op("add", top, top)
    r.release(top)
    mask = no_carry_mask(r)
    r.seek(a[0])
    amount = next(unless(r, mask, [fold]))
    store(r, combine(r, "add", a, [amount, *[0] * len(a)]), out)
    r.op("bic", TOP_BIT, out[-1])


def _shift_out_top_bit(r: Routine, top: str, over: Sequence[str]) -> None:
    """over = 2·over + top's top bit. `top` is left doubled, for a rotation to restore."""
    update(r, "add", [top, *over], [top, *over])


def _times_19(r: Routine, words: Sequence[str]) -> None:
    """As 2(8x + x) + x. The product must fit the same words."""
    copy = [r.load(word) for word in words]
    for addend in words, words, words, copy, words, copy:
        update(r, "add", words, addend)
    r.release(*copy)


def _add_into(r: Routine, out: Words, low: Words, small: Sequence[Operand]) -> None:
    """out = low + small + the carry flag."""
    if out == low:
        update(r, "addc", out, small)
    else:
        store(r, combine(r, "addc", low, [*small, *[0] * len(low)]), out)


def _fold25519(r: Routine, out: Words, low: Words, top: str, over: Sequence[str]) -> None:
    """out ≡ (low, top, over), below 2^255 + 2^48. `over` has six bits to spare in three words."""
    _shift_out_top_bit(r, top, over)
    r.rotate_right(top)
    _times_19(r, over)  # which ends with no carry
    _add_into(r, out[:15], low[:15], over)
    r.op("addc", 0, top)
    store(r, [top], out[15:])


def _add25519(r: Routine, out: Words, a: Words, b: Words) -> None:
    total = combine(r, "add", a, b)
    store(r, total, out[:15])
    top, over = next(total), r.load(0)
    r.op("addc", 0, over)
    r.drop(a, b)
    _fold25519(r, out, out, top, [over])


def _sub25519(r: Routine, out: Words, a: Words, b: Words) -> None:
    """a - b = low + h·2^255 with h in -2..1, which is (low + 2^255) - 19(1 - h) modulo p."""
    difference = combine(r, "sub", a, b)
    store(r, difference, out[:15])
    top, h = next(difference), no_carry_mask(r)
    r.drop(a, b)
    _shift_out_top_bit(r, top, [h])
    r.set_carry()
    r.rotate_right(top)
    r.op("xor", 0xFFFF, h)
    r.op("add", 2, h)
    _times_19(r, [h])
    update(r, "sub", [*out[:15], top], [h])
    store(r, [top], out[15:])


def _product25519(
    r: Routine, out: Words, t: Words, begin_column: Callable[[Columns, int], list[Term]]
) -> None:
    """The upper columns go first, into t, so that the lower ones take 38·t as one more term."""
    columns = Columns(r)
    for k in range(8):
        columns.add_products(begin_column(columns, 8 + k))
        columns.store(t[2 * k : 2 * k + 2])
    r.release(*columns.take_all())  # 0: the product is below 2^512
    for k, high in enumerate(limbs(t)):
        columns.add_products([*begin_column(columns, k), (high, constant(38))])  # 2^256 ≡ 38
        columns.store(t[:15][2 * k : 2 * k + 2])
    top, *over = columns.take_all()
    _fold25519(r, out, t, top, over)


def _mul25519(r: Routine, out: Words, a: Words, b: Words, t: Words) -> None:
    x, y = limbs(push_reversed(r, a)), limbs(b)
    _product25519(r, out, t, lambda _, k: column(x, y, k))


def _sqr25519(r: Routine, out: Words, a: Words, t: Words) -> None:
    """Limb j times: itself, the limbs of 2a below j, and the bit that doubling moves into j."""
    copy, word = [], r.take()
    for i in range(14):
        r.op("mov", a[i], word)
        r.op("addc" if i else "add", word, word)
        copy.append(r.push(word))
    r.release(word)
    x, doubled = limbs(a), limbs(r.view(copy))

    def begin_column(columns: Columns, k: int) -> list[Term]:
        j = k // 2
        if k % 2 == 0 and j:
            bit = r.load(a[2 * j - 1])
            r.op("add", bit, bit)
            r.release(bit)
            mask = no_carry_mask(r)
            lost = [r.load(half) for half in x[j].words]
            for half in lost:
                r.op("bic", mask, half)
            columns.add(lost, x[j].bound)
            r.release(mask, *lost)
        cross = [(doubled[k - i], x[i]) for i in range(j + 1, min(k, 7) + 1)]
        return cross if k % 2 else [(x[j], x[j]), *cross]

    _product25519(r, out, t, begin_column)


def _scale(r: Routine, out: Words, a: Words, k: int) -> list[str]:
    """k·a: all but out's top word are stored, and the rest come back in registers."""
    columns = Columns(r)
    for i, limb in enumerate(limbs(a)):
        columns.add_products([(constant(k), limb)])
        columns.store(out[:-1][2 * i : 2 * i + 2])
    return columns.take_all()


def _mul121666(r: Routine, out: Words, a: Words) -> None:
    top, *over = _scale(r, out, a, 121666)
    _fold25519(r, out, out, top, over)


def x25519() -> str:
    return (
        _routine("fe_add", 16, 2, [_add25519])
        + _routine("fe_sub", 16, 2, [_sub25519])
        + _routine("fe_mul", 16, 2, [_mul25519], spare=16)
        + _routine("fe_sqr", 16, 1, [_sqr25519], spare=16)
        + _routine("fe_mul121666", 16, 1, [_mul121666])
        + _routine("fe_freeze", 16, 1, [partial(_freeze, fold=19)])
    )


def _add127(r: Routine, out: Words, a: Words, b: Words) -> None:
    """The sum is at most 2^128 - 2, so folding its top bit leaves it below 2^127."""
    total = [r.load(word) for word in a]
    update(r, "add", total, b)
    r.op("cmp", TOP_BIT, total[-1])
    r.op("bic", TOP_BIT, total[-1])
    update(r, "addc", total, [])
    store(r, total, out)


def _sub127(r: Routine, out: Words, a: Words, b: Words) -> None:
    """a - b. After a borrow it adds p, by subtracting 1 and clearing the top bit."""
    difference = [r.load(word) for word in a]
    update(r, "sub", difference, b)
    update(r, "subc", difference, [])
    r.op("bic", TOP_BIT, difference[-1])
    store(r, difference, out)


def _fold127(r: Routine, out: Words, low: Words, top: str, over: Sequence[str]) -> None:
    """out ≡ (low, top, over), below 2^127. `over` has two bits to spare.

    If the first fold reaches bit 127 it leaves less than `over`, so the second stays in its words.
    """
    n = len(over)
    _shift_out_top_bit(r, top, over)
    r.rotate_right(top)
    update(r, "add", over, low)
    _add_into(r, out[n:7], low[n:7], [])
    r.op("addc", 0, top)
    r.op("add", top, top)
    update(r, "addc", over, [])
    r.rotate_right(top)
    store(r, [*over, top], [*out[:n], out[7]])


def _doubled_top(r: Routine, a: Words, t: Words) -> Limb:
    """Twice a's top limb, which has 31 bits."""
    pair = [r.load(word) for word in a[6:]]
    update(r, "add", pair, pair)
    store(r, pair, t)
    return Limb(t)


def _product127(r: Routine, out: Words, t: Words, terms: Iterator[tuple[int, int, Term]]) -> None:
    """The sum of (column, how many times, term)."""
    groups: defaultdict[tuple[int, int], list[Term]] = defaultdict(list)
    for k, times, term in terms:
        groups[k, times].append(term)
    columns = Columns(r)
    for k in range(4):
        for times in 2, 1:
            columns.add_products(groups[k, times], times)
        columns.store(t[:7][2 * k : 2 * k + 2])
    top, *over = columns.take_all()
    _fold127(r, out, t, top, over)


def _limbs127(a: Words) -> list[Limb]:
    return [*limbs(a[:6]), Limb(a[6:], (1 << 31) - 1)]


def _mul127(r: Routine, out: Words, a: Words, b: Words, t: Words) -> None:
    """As 2^128 ≡ 2, the upper columns count twice in the lower. A top limb can take the 2."""
    x, y = _limbs127(a), _limbs127(b)
    twice_x3, twice_y3 = _doubled_top(r, a, t[8:10]), _doubled_top(r, b, t[10:])

    def terms() -> Iterator[tuple[int, int, Term]]:
        for j in range(4):
            for i in range(4):
                if i + j < 4 or i == j == 2:
                    yield (i + j) % 4, 1 + (i + j) // 4, (x[i], y[j])
                else:
                    yield i + j - 4, 1, (x[i], twice_y3) if j == 3 else (twice_x3, y[j])

    _product127(r, out, t, terms())


def _sqr127(r: Routine, out: Words, a: Words, t: Words) -> None:
    x, twice_x3 = _limbs127(a), _doubled_top(r, a, t[8:10])

    def terms() -> Iterator[tuple[int, int, Term]]:
        for j in range(4):
            for i in range(j + 1):
                times = (1 + (i != j)) * (1 + (i + j) // 4)
                if j == 3:
                    yield (i + j) % 4, times // 2, (x[i], twice_x3)
                else:
                    yield (i + j) % 4, times, (x[i], x[j])

    _product127(r, out, t, terms())


def _scale127(r: Routine, out: Words, a: Words, k: int) -> None:
    """k·a for |k| < 2^12. Complementing 127 bits negates."""
    top, *over = _scale(r, out, a, abs(k))
    _fold127(r, out, out, top, over)
    if k < 0:
        for word in out:
            r.op("xor", 0x7FFF if word == out[7] else 0xFFFF, word)


def _hadamard() -> str:
    r = Routine("fe4_hadamard", 2)
    out, point = r.arguments
    x, y, z, t = (point.words(8, 8 * i) for i in range(4))
    spare = r.view(r.local(16))
    left, right = spare[:8], spare[8:]
    for first, formula in (0, _add127), (16, _sub127):
        for step, result, a, b in (
            (formula, left, x, y),
            (formula, right, z, t),
            (_add127, out.words(8, first), left, right),
            (_sub127, out.words(8, first + 8), left, right),
        ):
            r.seek(a[0])
            step(r, result, a, b)
    return r.text()


def kummer() -> str:
    def scales(factors: Sequence[int]) -> list[Formula]:
        return [partial(_scale127, k=k) for k in factors]

    return (
        _routine("fe_add", 8, 2, [_add127])
        + _routine("fe_sub", 8, 2, [_sub127])
        + _routine("fe_mul", 8, 2, [_mul127], spare=12)
        + _routine("fe_sqr", 8, 1, [_sqr127], spare=10)
        + _routine("fe_freeze", 8, 1, [partial(_freeze, fold=1)])
        + _routine("fe3_mul", 8, 2, [_mul127] * 3, spare=12)
        + _routine("fe4_mul", 8, 2, [_mul127] * 4, spare=12)
        + _routine("fe4_sqr", 8, 1, [_sqr127] * 4, spare=10)
        + _routine("fe4_times_inverse_dual", 8, 1, scales(INVERSE_DUAL))
        + _routine("fe4_times_inverse_theta", 8, 1, scales(INVERSE_THETA))
        + _hadamard()
    )
