"""The boards that the firmware is ported to."""

from dataclasses import dataclass
from typing import NamedTuple

from ladderlab import InputError, unknown

KB = 1024


class MemoryRange(NamedTuple):
    start: int
    size: int


class Guard(NamedTuple):
    """Bytes that every image must hold, because others can lock the chip."""

    what: str
    address: int
    value: bytes


@dataclass(frozen=True)
class Board:
    name: str
    title: str
    cpu: str
    flash: MemoryRange
    ram: MemoryRange
    clock_hz: int
    baud: int  # at that clock
    pins: str
    sources: tuple[str, ...]  # in ports/, besides the serial layer and its own board.c
    flash_command: str  # {hex} is the file
    linker_script: str = "serial/image.ld"
    external_clock: bool = False  # the capture device must supply `clock_hz`
    fram: bool = False  # its "flash" can hold variables
    guards: tuple[Guard, ...] = ()


def _chipwhisperer(programmer: str) -> str:
    script = (
        "import chipwhisperer as cw; scope = cw.scope(); scope.default_setup(); "
        f"cw.program_target(scope, cw.programmers.{programmer}, '{{hex}}')"
    )
    return f'python -c "{script}"'


def _stm32(series: str, part: str, flash: int, ram: int) -> Board:
    return Board(
        name=f"cw308-stm32{series}",
        title=f"NewAE CW308T-STM32{series.upper()} ({part})",
        cpu="cortex-m4",
        flash=MemoryRange(0x0800_0000, flash),
        ram=MemoryRange(0x2000_0000, ram),
        clock_hz=7_372_800,
        baud=230_400,
        pins="TX PA9, RX PA10, trigger PA12",
        sources=("cortex-m4/start.S", "stm32/stm32.c"),
        flash_command=_chipwhisperer("STM32FProgrammer"),
        external_clock=True,
    )


_ALL = (
    _stm32("f3", "STM32F303", 256 * KB, 40 * KB),
    _stm32("f4", "STM32F405", 1024 * KB, 128 * KB),
    Board(
        name="cw312-sam4s",
        title="NewAE CW312T-SAM4S (ATSAM4S2A)",
        cpu="cortex-m4",
        flash=MemoryRange(0x0040_0000, 128 * KB),
        ram=MemoryRange(0x2000_0000, 64 * KB),
        clock_hz=7_372_800,
        baud=230_400,
        pins="TX PA10, RX PA9, trigger PA7",
        sources=("cortex-m4/start.S",),
        flash_command=_chipwhisperer("SAM4SProgrammer"),
        external_clock=True,
    ),
    Board(
        name="frdm-k64f",
        title="NXP FRDM-K64F (MK64FN1M0)",
        cpu="cortex-m4",
        flash=MemoryRange(0, 1024 * KB),
        # The upper RAM only: the lower is on the bus that fetches code.
        ram=MemoryRange(0x2000_0000, 192 * KB),
        clock_hz=25_000_000,
        baud=115_200,
        pins="TX PTB17, RX PTB16, trigger PTB9",
        sources=("cortex-m4/start.S",),
        flash_command="pyocd load --target k64f {hex}",
        guards=(Guard("flash configuration field", 0x400, b"\xff" * 12 + b"\xfe\xff\xff\xff"),),
    ),
    Board(
        name="msp430fr5994",
        title="TI MSP-EXP430FR5994 LaunchPad",
        cpu="msp430",
        flash=MemoryRange(0x4000, 0xFF80 - 0x4000),  # 16-bit addresses, up to the signatures
        ram=MemoryRange(0x1C00, 8 * KB),
        clock_hz=8_000_000,
        baud=115_200,
        pins="TX P2.0, RX P2.1, trigger P1.2",
        sources=("msp430fr5994/start.S",),
        flash_command='mspdebug tilib "prog {hex}"',
        linker_script="msp430fr5994/image.ld",
        fram=True,
        guards=(Guard("JTAG, boot loader and IP signature area", 0xFF80, b"\xff" * 16),),
    ),
)
BOARDS = {board.name: board for board in _ALL}


def board_named(name: str, cpu: str | None = None) -> Board:
    """With `cpu`, a board that has another is refused."""
    if name not in BOARDS:
        raise InputError(unknown("board", name, BOARDS))
    board = BOARDS[name]
    if cpu not in (None, board.cpu):
        others = ", ".join(other.name for other in _ALL if other.cpu == cpu)
        hint = f"; the {cpu} boards are {others}" if others else f"; no board has {cpu!r}"
        raise InputError(f"{name} is a board for {board.cpu}, not for {cpu}{hint}")
    return board
