"""Cortex-M4 arithmetic modulo 2^255 - 19 and 2^127 - 1. Each field.h states the bounds."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from ladderlab.curves.kummer import INVERSE_DUAL, INVERSE_THETA
from ladderlab.targets.firmware.assembly.arm.routine import Routine, Value
from ladderlab.targets.firmware.assembly.arm.words import (
    add,
    borrow_mask,
    multiply,
    small,
    square,
    subtract,
)

Words = Sequence[Value]
Formula = Callable[..., Iterable[Value]]
TOP_BIT = "#0x80000000"
UNSAVED = {"fe_add", "fe_sub", "fe_mul", "fe_sqr"}  # see src/thumb_calls.h


def _routine(name: str, n: int, inputs: int, formulas: Sequence[Formula], registers: int) -> str:
    """Apply each formula to the next n words of each input."""
    r = Routine(name, 1 + inputs, registers)
    out, *pointers = r.arguments
    for i, formula in enumerate(formulas):
        r.store_all(formula(r, *(r.words(p, n, i * n) for p in pointers)), out, i * n)
    return r.text(saves_registers=name not in UNSAVED)


def _freeze(fold: int) -> Formula:
    """For a < 2p: a ≥ p exactly when a + fold reaches the top bit."""

    def formula(r: Routine, a: Words) -> Iterator[Value]:
        *_, top = add(r, a, small(f"#{fold}", len(a)))
        amount = r.op("and", r.op("asr", top, "#31"), f"#{fold}")
        *low, top = add(r, a, small(amount, len(a)))
        return iter([*low, r.op("bic", top, TOP_BIT)])

    return formula


def _fold25519(r: Routine, low: Words | None, high: Words, factor: int) -> Iterator[Value]:
    """low + factor·high. The top word goes first, so that one pass also folds its overflow.

    With factor < 2^17 the last carry is below 2^17, and the result below 2^255 + 2^242.
    """
    k = Value(constant=factor)
    top, over = r.umaal(high[7], k, low[7:] if low else [])
    over = r.op("orr", r.op("lsl", over, "#1"), top, "lsr #31")
    top = r.op("bic", top, TOP_BIT)
    carry = r.op("mul", over, Value(constant=19))
    for i in range(7):
        word, carry = r.umaal(high[i], k, [low[i], carry] if low else [carry])
        yield word
    yield r.op("add", top, carry)


def _reduce25519(r: Routine, product: Words) -> Iterator[Value]:
    return _fold25519(r, product[:8], product[8:], 38)  # 2^256 ≡ 38


def _sub25519(r: Routine, a: Words, b: Words) -> Iterator[Value]:
    """a - b = low + h·2^255 with h in -2..1, which is (low + 2^255) - 19(1 - h) modulo p."""
    *low, top = subtract(r, a, b)
    sign = borrow_mask(r, top)
    h = r.op("orr", r.op("lsl", sign, "#1"), top, "lsr #31")
    amount = r.op("mul", r.op("rsb", h, "#1"), Value(constant=19))
    return subtract(r, [*low, r.op("orr", top, TOP_BIT)], small(amount, 8))


def x25519() -> str:
    return (
        _routine("fe_add", 8, 2, [lambda r, a, b: _fold25519(r, a, b, 1)], 13)
        + _routine("fe_sub", 8, 2, [_sub25519], 13)
        + _routine("fe_mul", 8, 2, [lambda r, a, b: _reduce25519(r, multiply(r, a, b))], 14)
        + _routine("fe_sqr", 8, 1, [lambda r, a: _reduce25519(r, square(r, a))], 14)
        + _routine("fe_mul121666", 8, 1, [lambda r, a: _fold25519(r, None, a, 121666)], 8)
        + _routine("fe_freeze", 8, 1, [_freeze(19)], 12)
    )


def _fold127(r: Routine, a: Words) -> list[Value]:
    """Reduce a value of at most 2^128 - 2 to below 2^127."""
    top = r.op("bic", a[3], TOP_BIT)
    return [r.op("adds", a[0], a[3], "lsr #31"), *(r.op("adcs", w, "#0") for w in (*a[1:3], top))]


def _add127(r: Routine, a: Words, b: Words) -> list[Value]:
    return _fold127(r, list(add(r, a, b)))


def _sub127(r: Routine, a: Words, b: Words) -> list[Value]:
    """a - b. After a borrow it adds p, by subtracting 1 and clearing the top bit."""
    *low, top = (r.op("sbcs", word, "#0") for word in list(subtract(r, a, b)))
    return [*low, r.op("bic", top, TOP_BIT)]


def _reduce127(r: Routine, product: Words) -> list[Value]:
    """The product is below 2^254, so each of its halves at bit 127 is below 2^127."""
    two, carry, words = Value(constant=2), r.op("lsr", product[3], "#31"), []
    for low, high in zip(
        [*product[:3], r.op("bic", product[3], TOP_BIT)], product[4:], strict=True
    ):
        word, carry = r.umaal(high, two, [low, carry])
        words.append(word)
    return _fold127(r, words)


def _scale127(k: int) -> Formula:
    """k·a for |k| < 2^12. Complementing 127 bits negates."""

    def formula(r: Routine, a: Words) -> list[Value]:
        if k < 0:
            a = [*(r.op("mvn", word) for word in a[:3]), r.op("mvn", r.op("orr", a[3], TOP_BIT))]
        factor, words = Value(constant=abs(k)), []
        top, over = r.umaal(a[3], factor, [])
        carry = r.op("orr", r.op("lsl", over, "#1"), top, "lsr #31")
        for word in a[:3]:
            word, carry = r.umaal(word, factor, [carry])
            words.append(word)
        return _fold127(r, [*words, r.op("add", r.op("bic", top, TOP_BIT), carry)])

    return formula


def _hadamard() -> str:
    r = Routine("fe4_hadamard", 2)
    out, point = r.arguments
    x, y, z, t = (r.words(point, 4, 4 * i) for i in range(4))
    for first, combine in (0, _add127), (8, _sub127):
        left, right = combine(r, x, y), combine(r, z, t)
        r.store_all(_add127(r, left, right), out, first)
        r.store_all(_sub127(r, left, right), out, first + 4)
    return r.text()


def _mul127(r: Routine, a: Words, b: Words) -> list[Value]:
    return _reduce127(r, multiply(r, a, b))


def _sqr127(r: Routine, a: Words) -> list[Value]:
    return _mul127(r, a, a)  # at four words, doubling the cross products saves nothing


def kummer() -> str:
    return (
        _routine("fe_add", 4, 2, [_add127], 8)
        + _routine("fe_sub", 4, 2, [_sub127], 8)
        + _routine("fe_mul", 4, 2, [_mul127], 14)
        + _routine("fe_sqr", 4, 1, [_sqr127], 14)
        + _routine("fe_freeze", 4, 1, [_freeze(1)], 8)
        + _routine("fe3_mul", 4, 2, [_mul127] * 3, 14)
        + _routine("fe4_mul", 4, 2, [_mul127] * 4, 14)
        + _routine("fe4_sqr", 4, 1, [_sqr127] * 4, 14)
        + _routine("fe4_times_inverse_dual", 4, 1, [*map(_scale127, INVERSE_DUAL)], 9)
        + _routine("fe4_times_inverse_theta", 4, 1, [*map(_scale127, INVERSE_THETA)], 9)
        + _hadamard()
    )
