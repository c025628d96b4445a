"""The architectures: our small one, and the papers' as configurations of the same processor."""

from collections.abc import Sequence
from typing import Any

from ladderlab.curves import Scheme, kummer, x25519
from ladderlab.targets.fpga.architecture import Architecture
from ladderlab.targets.fpga.catalogue import Variety
from ladderlab.targets.fpga.units.adders import SerialAdder, StagedAdder
from ladderlab.targets.fpga.units.base import Unit
from ladderlab.targets.fpga.units.check import Check
from ladderlab.targets.fpga.units.columns import ColumnMultiplier, ColumnScaler
from ladderlab.targets.fpga.units.constants import Constants
from ladderlab.targets.fpga.units.gearbox import Widened
from ladderlab.targets.fpga.units.keys import Keys
from ladderlab.targets.fpga.units.mersenne import MersenneMultiplier
from ladderlab.targets.fpga.units.montgomery import SerialMontgomery
from ladderlab.targets.fpga.units.parallel import Hadamard, ParallelAdder
from ladderlab.targets.fpga.units.scaler import ConstantMultiplier
from ladderlab.targets.fpga.units.swap import Swap
from ladderlab.targets.fpga.units.systolic import SystolicMontgomery

Parts = tuple[dict[str, Unit], dict[str, Any]]  # the field units, and Architecture's other keys


def _copies(name: str, unit: Unit, count: int) -> dict[str, Unit]:
    return {f"{name}{i}" if count > 1 else name: unit for i in range(count)}


def _tiny(p: int) -> Parts:
    """Eight 16 × 16 DSPs make two 32 × 32 products a cycle. The UP5K's large RAMs have one port."""
    multiplier = SerialMontgomery(p, 32)
    words = multiplier.words
    swap = Swap(p, 32, latency=words, spacing=words)
    units = {"multiplier": multiplier, "adder": SerialAdder(p, 32), "swap": swap}
    return units, {"storage": "single-port", "read_latency": 1, "pipelined": False}


def _x25519_fast(p: int) -> Parts:
    """Koppermann's thesis, section 4.4 and Table 4.1."""
    units = {
        "multiplier": MersenneMultiplier(p, tiling="non-standard", latency=8),
        "scaler": ConstantMultiplier(p, ((x25519.A + 2) // 4,), latency=3),
        **_copies("adder", ParallelAdder(p), 2),
        "swap": Swap(p, p.bit_length(), pairs=2),
    }
    return units, {"storage": "registers", "read_latency": 0, "effort": 20}


def _kummer_fast(p: int) -> Parts:
    """The thesis, section 6.4 and Table 6.2."""
    constants = (*kummer.INVERSE_DUAL, *kummer.INVERSE_THETA)
    units = {
        "multiplier": MersenneMultiplier(p, tiling="non-standard", latency=7),
        "scaler": ConstantMultiplier(p, constants, latency=4),
        "hadamard": Hadamard(p),
        "swap": Swap(p, p.bit_length(), pairs=4, lanes=2),
    }
    shape = {"storage": "registers", "read_latency": 0, "lanes": 2, "late_scaling": True}
    return units, shape | {"effort": 100}


def _x25519_compact(p: int) -> Parts:
    """Sasdrich and Güneysu: 34-bit words, 10 cycles a sum and 55 from a product to the next.

    Their multiplier and adder each have a RAM to read, and so do these.
    """
    units = {
        "multiplier": ColumnMultiplier(p, latency=54),  # and the read
        "scaler": ColumnScaler(p, (x25519.A + 2) // 4),
        "adder": SerialAdder(p, 34),
        "swap": Swap(p, 34, spacing=8),
    }
    own = "multiplier", "scaler"
    return units, {"storage": "ram", "read_latency": 1, "own_ports": own, "effort": 60}


def _kummer_compact(p: int, architecture: str, width: int) -> Parts:
    """Gallin, Celik and Tisserand, Tables 2 and 4. The arithmetic is 34 bits wide on any bus."""
    count, clustered = 2 if architecture in ("A3", "A4") else 1, architecture == "A4"
    units: dict[str, Unit] = {}
    latency = 79 - (4 - 136 // width)  # 79 with the wait for a whole word of the bus
    for name, unit in (
        ("multiplier", SerialMontgomery(p, 34, threads=3, latency=latency, tile=(17, 17))),
        ("adder", SerialAdder(p, 34)),
    ):
        units |= _copies(name, unit if width == 34 else Widened(p, unit, width), count)
    clusters = {name: int(name[-1]) for name in units} if clustered else {}
    units["swap"] = Swap(p, width, latency=2, spacing=0 if clustered else 136 // width)
    shape = {"clusters": clusters, "merged_swaps": architecture != "A1", "effort": 40}
    return units, shape | {"storage": "ram", "read_latency": 1}


def _sidh(p: int, multipliers: int) -> Parts:
    """Koziel, Azarderakhsh and Mozaffari Kermani, Table 4. Their multipliers come in pairs."""
    units = {
        **_copies("multiplier", SystolicMontgomery(p), multipliers // 2),
        "adder": StagedAdder(p),
        "swap": Swap(p, p.bit_length(), spacing=1),
    }
    return units, {"storage": "ram", "read_latency": 2, "effort": 4}


def _parts(variety: Variety, scheme: Scheme) -> Parts:
    p = int(scheme.field.p)
    if variety.target == "fpga-tiny":
        return _tiny(p)
    if variety.multipliers:
        return _sidh(p, variety.multipliers)
    if variety.architecture and variety.width:
        return _kummer_compact(p, variety.architecture, variety.width)
    fast = {"x25519": _x25519_fast, "kummer": _kummer_fast}
    by_family = {"fpga-compact": {"x25519": _x25519_compact}, "fpga-fast": fast}[variety.target]
    return scheme.entry_in(by_family, f"units on {variety.target}")(p)


def _orders(parties: Sequence[Scheme]) -> tuple[int, ...]:
    if parties[0].family == "x25519":
        return x25519.CURVE_ORDER, x25519.TWIST_ORDER
    return tuple(party.blinding_order(party.base_point) for party in parties)


def architecture_of(variety: Variety, parties: Sequence[Scheme]) -> Architecture:
    p = int(parties[0].field.p)
    units, shape = _parts(variety, parties[0])
    width = next(iter(units.values())).word_bits
    units["check"], units["constants"] = Check(p, width), Constants(p, width)
    units["keys"] = Keys(
        p,
        scalar_bits=max(party.scalar_bits for party in parties),
        orders=_orders(parties) if "blinding" in variety.countermeasures else (),
        masked="masked-swap" in variety.countermeasures,
        merged=shape.get("merged_swaps", True),
        lanes=shape.get("lanes", 1),
    )
    return Architecture(units, **shape)
