"""The generated C of an image: its sizes and its constants, all derived from `curves`."""

from collections.abc import Iterable, Mapping
from textwrap import fill

from ladderlab.curves import Scheme, kummer, x25519
from ladderlab.curves.settings import MAX_BLINDING_BITS, Window
from ladderlab.curves.sidh import Sidh
from ladderlab.targets.firmware.cpus import Cpu


def element_bytes(scheme: Scheme) -> int:
    """The memory that one element of Fp takes: whole 32-bit words, on every CPU."""
    return (scheme.field.p.bit_length() + 31) // 32 * 4


def slot_bytes(scheme: Scheme) -> int:
    """The memory that the conditional swap exchanges, for each side."""
    return element_bytes(scheme) * (6 if isinstance(scheme, Sidh) else scheme.state_shape[1])


def montgomery_factor(scheme: Scheme) -> int:
    """The firmware holds x as x times this, modulo p."""
    return pow(256, element_bytes(scheme), scheme.field.p) if isinstance(scheme, Sidh) else 1


def defining(macros: Mapping[str, int | str]) -> str:
    return "#pragma once\n\n" + "".join(f"#define {k} {v}\n" for k, v in macros.items())


def header(scheme: Scheme, cpu: Cpu) -> str:
    macros: dict[str, int | str] = {
        "SCHEME_NAME": f'"{scheme.name}"',
        "WORD_BITS": cpu.word_bits,
        "SECRET_BYTES": scheme.secret_size,
        "POINT_BYTES": scheme.point_size,
        "SCALE_BYTES": scheme.field.size,
        "STATE_BYTES": scheme.output_size(Window("ladder")),
        "SCALAR_BITS": scheme.scalar_bits,
        "ORDER_BITS": scheme.order_bits,
        "MAX_BLINDING_BYTES": MAX_BLINDING_BITS // 8,
        "ISOGENY_STEPS": scheme.isogeny_steps,
        "CLAMPED": int(scheme.name == "x25519"),
        "TRIGGER_ADDRESS": hex(cpu.trigger_address),
        # The deepest calls hold some 40 elements. An overflow faults.
        "STACK_BYTES": 512 + 44 * element_bytes(scheme),
    }
    if isinstance(scheme, Sidh):
        macros["ALICE"] = int(scheme.alice)
        macros["ELEMENT_BYTES"] = element_bytes(scheme)
        macros["STRATEGY_POINTS"] = cpu.strategy_points
    else:
        macros["FOLD"] = (1 << scheme.field.p.bit_length()) - scheme.field.p
    return defining(macros)


def _array(kind: str, name: str, values: Iterable[int]) -> str:
    body = fill(", ".join(map(hex, values)), 100, initial_indent="    ", subsequent_indent="    ")
    return f"const {kind} {name}[] = {{\n{body}}};\n\n"


def constants(scheme: Scheme, cpu: Cpu) -> str:
    p, bits = scheme.field.p, cpu.word_bits

    def words(name: str, numbers: Iterable[int], size: int) -> str:
        shifts = range(0, 8 * size, bits)
        return _array(
            "word", name, (int(n) >> i & (1 << bits) - 1 for n in numbers for i in shifts)
        )

    def elements(name: str, *numbers: int) -> str:
        return words(name, numbers, element_bytes(scheme))

    def order(name: str, n: int) -> str:
        return words(name, [n], (scheme.order_bits + 7) // 8)

    parts = ['#include "word.h"\n\n', _array("uint8_t", "base_point", scheme.base_point)]
    if isinstance(scheme, Sidh):
        r = montgomery_factor(scheme)
        parts += [
            _array("uint8_t", "peer_base_point", scheme.peer.base_point),
            _array("uint16_t", "strategy", scheme.strategy(cpu.strategy_points)),
            order("order", scheme.order),
            elements("prime", p),
            elements("prime_plus_1", p + 1),
            elements("p_minus_2", p - 2),
            elements("r_squared", r * r % p),
            elements("fp2_one", r, 0),
        ]
    elif scheme.name == "x25519":
        parts += [
            order("curve_order", x25519.CURVE_ORDER),
            order("twist_order", x25519.TWIST_ORDER),
            elements("curve_a", x25519.A),
        ]
    else:
        parts += [
            order("exponent", kummer.EXPONENT),
            elements("theta", *(c % p for c in kummer.THETA)),
            elements("surface", *kummer.SURFACE),
        ]
    return "".join(parts)
