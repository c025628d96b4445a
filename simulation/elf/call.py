"""How to call a function of the user's own firmware: its arguments, its stubs and its window."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ladderlab import InputError
from ladderlab.simulation.cpu.labels import POINT, RANDOMNESS, SECRET

MAX_BUFFER = 1 << 20
SEED_BYTES = 16  # the end of a run's randomness, which seeds the stubbed generators

INPUT_LABELS = {"secret": SECRET, "point": POINT, "random": RANDOMNESS}  # by a buffer's kind


class Buffer(NamedTuple):
    """A buffer argument. The nth of a kind is the same memory for the set-up and the function."""

    kind: str  # out, secret, point, random, zero or hex
    nth: int
    size: int
    data: bytes = b""

    def __str__(self) -> str:
        return f"{self.kind}:{self.data.hex() or self.size}"


class Number(NamedTuple):
    value: int
    size: int | None = None  # in bytes; None for the size of a register

    def __str__(self) -> str:
        return f"u{8 * self.size}:{self.value}" if self.size else str(self.value)


class Address(NamedTuple):
    symbol: str

    def __str__(self) -> str:
        return f"&{self.symbol}"


Argument = Buffer | Number | Address


def _argument(given: str | int, nth: int) -> Argument:
    text = str(given)
    if match := re.fullmatch(r"(out|secret|point|random|zero):([0-9]{1,9})", text):
        if not 0 < int(match[2]) <= MAX_BUFFER:
            raise InputError(f"{given!r}: a buffer has from 1 to {MAX_BUFFER:,} bytes")
        return Buffer(match[1], nth, int(match[2]))
    if match := re.fullmatch(r"hex:((?:[0-9a-fA-F]{2})+)", text):
        return Buffer("hex", nth, len(match[1]) // 2, bytes.fromhex(match[1]))
    if match := re.fullmatch(r"(?:u(32|64):)?(-?(?:0x[0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,19}))", text):
        bits, value = int(match[1] or 32), int(match[2], 0)
        if not -(1 << bits - 1) <= value < 1 << bits:
            raise InputError(f'{given!r} has over {bits} bits: a long long is written "u64:N"')
        return Number(value, bits // 8 if match[1] else None)
    if re.fullmatch(r"&\S+", text):
        return Address(text[1:])
    raise InputError(
        f'{given!r} is no argument. Give a buffer and its size in bytes ("out:32", "secret:32", '
        '"point:32", "random:32", "zero:32"), "hex:BYTES", "&SYMBOL", an integer or "u64:N"'
    )


def parse_arguments(given: Sequence[str | int]) -> tuple[Argument, ...]:
    seen: Counter[str] = Counter()
    parsed = []
    for each in given:
        kind = str(each).partition(":")[0]
        parsed.append(_argument(each, seen[kind]))
        seen[kind] += 1
    return tuple(parsed)


class Stub(NamedTuple):
    """What stands in for a function."""

    returns: int | None = 0  # None for a random value
    out: int | None = None  # the argument that points to a buffer to fill with random bytes
    size: int | None = None  # of that buffer, unless `size_in` says which argument has it
    size_in: int | None = None

    @property
    def random(self) -> bool:
        return self.returns is None or self.out is not None


def parse_stub(given: int | str | Sequence[str]) -> Stub:
    if isinstance(given, int) and -(2**31) <= given < 2**32:
        return Stub(given)
    if given == "random":
        return Stub(None)
    words = [] if isinstance(given, int | str) else list(given)
    stub = Stub()
    if words and (match := re.fullmatch(r"return:(-?[0-9]{1,9})", words[-1])):
        stub, words = Stub(int(match[1])), words[:-1]
    named = {word: i for i, word in enumerate(words) if word != "_"}
    if len(named) == len(words) - words.count("_") and len(words) <= 4:
        if named.keys() == {"out", "size"}:
            return stub._replace(out=named["out"], size_in=named["size"])
        if len(named) == 1 and (match := re.fullmatch(r"out:([1-9][0-9]{0,5})", min(named))):
            return stub._replace(out=named[match[0]], size=int(match[1]))
    raise InputError(
        f'{given!r} is no stub. Give the integer to return, "random" to return a random one, or '
        'the parameters of a generator, as in ["out", "size"] or ["_", "out:4", "return:1"]'
    )


@dataclass(frozen=True)
class Call:
    """One run of a user's firmware, and the part of it that gives samples."""

    cpu: str
    function: str
    arguments: tuple[Argument, ...]
    setup: str | None
    setup_arguments: tuple[Argument, ...]
    stubs: Mapping[str, Stub]
    window: str | tuple[str, str] | None  # a function, or those that open and close it
    calls: range
    instructions: range
    peripherals: tuple[range, ...]
    stack: int | str | tuple[str, str]  # its size, or the symbols of the ELF's own
    heap: int
    limit: int

    @property
    def buffers(self) -> list[Buffer]:
        given = (*self.arguments, *self.setup_arguments)
        return sorted({a for a in given if isinstance(a, Buffer)})

    def size(self, kind: str) -> int:
        return sum(buffer.size for buffer in self.buffers if buffer.kind == kind)

    @property
    def randomness_size(self) -> int:
        """The bytes of a run's randomness: the `random` buffers in order, then the stubs' seed."""
        seeded = any(stub.random for stub in self.stubs.values())
        return self.size("random") + (SEED_BYTES if seeded else 0)
