"""The papers' own figures, for comparison."""

from typing import NamedTuple

from ladderlab.curves.settings import Protection
from ladderlab.targets.fpga.catalogue import Variety


class Published(NamedTuple):
    source: str
    variety: Variety
    dsp: int
    cycles: int  # of a scalar multiplication, or of both lanes'; for SIDH, of all four operations
    depth: int  # cycles from a product's issue to that of one that needs it
    protection: Protection = Protection()


def _gallin() -> list[Published]:
    """Tables 6 to 9. These cores take 256 bits, and leave the result projective."""
    cycles = {
        "A1": (194_614, 186_911, 184_337),
        "A2": (184_374, 183_071, 183_057),
        "A3": (188_218, 124_191, 119_057),
        "A4": (142_119, 128_021, 125_456),
    }
    return [
        Published(
            "Gallin et al.",
            Variety("fpga-compact", "kummer", architecture=name, width=width),
            dsp=11 if name in ("A1", "A2") else 22,
            cycles=count,
            depth=79,
        )
        for name, counts in cycles.items()
        for width, count in zip((34, 68, 136), counts, strict=True)
    ]


def _koziel() -> list[Published]:
    """Table 8, and from Table 4 a read, a product and a write."""
    primes = {
        "p503": (32, (334, 309, 300, 294)),
        "p751": (48, (746, 686, 656, 637)),
        "p1019": (64, (1347, 1245, 1175, 1141)),
        "p1533": (96, (3006, 2773, 2600, 2516)),
    }
    return [
        Published(
            "Koziel et al.",
            Variety("fpga-fast", prime, multipliers=multipliers),
            dsp=digits * multipliers,
            cycles=count * 10_000,
            depth=2 + 3 * digits + 4 + 1,
        )
        for prime, (digits, counts) in primes.items()
        for multipliers, count in zip((6, 8, 10, 12), counts, strict=True)
    ]


_THREE = Protection(frozenset(["rpc", "blinding", "scrambling"]), "address", blinding_bits=24)

PUBLISHED = (
    # The thesis, Tables 4.2 and 4.3, and Tables 6.2, 6.3 and 6.5.
    Published(
        "Koppermann", Variety("fpga-fast", "x25519"), 175, 10_465, 8, Protection(frozenset(["rpc"]))
    ),
    Published("Koppermann", Variety("fpga-fast", "kummer"), 49, 11_330, 7),
    # Their inversion takes 14,630 cycles for 265 products, each of which needs the last.
    Published("Sasdrich and Güneysu", Variety("fpga-compact", "x25519"), 20, 79_400, 55),
    Published("Sasdrich and Güneysu", Variety("fpga-compact", "x25519"), 22, 83_252, 55, _THREE),
    *_gallin(),
    *_koziel(),
)
