"""All the assembly of one MSP430 image."""

from ladderlab.curves import Scheme
from ladderlab.curves.sidh import Sidh
from ladderlab.targets.firmware.assembly.msp430 import mersenne, sidh, words
from ladderlab.targets.firmware.parameters import slot_bytes


def assembly(scheme: Scheme) -> str:
    if isinstance(scheme, Sidh):
        field = sidh.sidh(scheme.field.p)
    else:
        field = mersenne.x25519() if scheme.name == "x25519" else mersenne.kummer()
    return words.common(slot_bytes(scheme) // 2) + field
