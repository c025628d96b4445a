"""How a target is asked to run: its countermeasures, and the window that the trigger covers."""

from dataclasses import dataclass
from typing import Literal, get_args

Countermeasure = Literal["rpc", "blinding", "scrambling", "masked-swap", "redundancy", "validation"]
Region = Literal["setup", "ladder", "isogeny", "finish"]
Swap = Literal["data", "address"]

COUNTERMEASURES: tuple[Countermeasure, ...] = get_args(Countermeasure)
REGIONS: tuple[Region, ...] = get_args(Region)
MAX_BLINDING_BITS = 256
SEED_BITS = 6  # the low bits of scrambling's byte that an FPGA core uses, as Sasdrich's does


@dataclass(frozen=True)
class Protection:
    """The countermeasures that are on. `blinding_bits` of None is the scheme's default."""

    countermeasures: frozenset[Countermeasure] = frozenset()
    swap: Swap = "data"
    blinding_bits: int | None = None

    def __contains__(self, name: Countermeasure) -> bool:
        return name in self.countermeasures


@dataclass(frozen=True)
class Window:
    """Steps `first` to `last` - 1 of a region. `setup` and `finish` are one step each."""

    region: Region = "ladder"
    first: int = 0
    last: int = 1
