"""The CPUs that the firmware is built for."""

from dataclasses import dataclass

from ladderlab.curves import schemes_of


@dataclass(frozen=True)
class Cpu:
    name: str
    flags: tuple[str, ...]
    word_bits: int
    schemes: tuple[str, ...]
    generator: str  # the module in `assembly` that writes its field arithmetic
    strategy_points: int  # how many points SIDH's walk may keep waiting
    trigger_address: int  # in the simulator's port


CORTEX_M4 = Cpu(
    name="cortex-m4",
    flags=("-target", "thumb-freestanding-eabi", "-mcpu=cortex_m4"),
    word_bits=32,
    schemes=schemes_of("x25519", "kummer", "sidh"),
    generator="arm",
    strategy_points=12,
    trigger_address=0x4000_0000,
)
MSP430 = Cpu(
    name="msp430",
    flags=("-target", "msp430-freestanding", "-mcpu=msp430"),
    word_bits=16,
    # The larger primes' code and points would not fit in the 48 KB of FRAM below 64 KB.
    schemes=schemes_of("x25519", "kummer", "sidh", field_bits=751),
    generator="msp430",
    strategy_points=10,
    trigger_address=0x0202,  # PAOUT
)
CPUS = {cpu.name: cpu for cpu in (CORTEX_M4, MSP430)}
