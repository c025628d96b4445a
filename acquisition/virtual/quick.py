"""An emulated Cortex-M board whose serial bytes do not each stop the emulator.

Serving the UART's registers in Python takes three quarters of an exchange. Here the three functions
that only wait are replaced: `board_send` and `board_receive` use buffers past the end of RAM, and
`quiet_gap` returns at once. All other firmware, its codec and checksums included, runs as it is.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ladderlab.simulation.boards import EmulatedBoard
from ladderlab.simulation.cpu.machine import Machine
from ladderlab.simulation.cpu.program import Program
from ladderlab.simulation.isa.microcode import ONE, SINK, Assembler, Instruction, Kind
from ladderlab.targets.firmware.board_image import BoardImage
from ladderlab.targets.firmware.cpus import AAPCS, cpu_named

MOST_WRITTEN = 256  # bytes between two runs, so that no buffer overflows
_SENT, _TAKEN, _COME, _INPUT = 0, 4, 8, 12  # three counts, then the bytes
_OUTPUT = _INPUT + MOST_WRITTEN
_SIZE = _OUTPUT + 16 * MOST_WRITTEN  # the shortest request for 125 bytes has 10
_R0, _LR = 0, 14


class QuickBoard(EmulatedBoard):
    """Write only while the firmware waits. Emulated time leaves out the line and the quiet gaps."""

    def __init__(self, image: BoardImage, baud: float | None = None) -> None:
        self._buffers = 0
        super().__init__(image.board, image.hex, image, baud=baud)
        memory, program = self.machine.memory, self.machine.program
        size, self._decode = 4 * len(memory.ram), program.front_end.decode
        self._buffers = memory.ram_base + size
        names = "board_send", "board_receive", "quiet_gap"
        self._replaced = {image.symbols[name].address: name for name in names}
        front_end = replace(program.front_end, decode=self._instructions)
        program = Program(front_end, program.base, program.rom.tobytes(), image)
        self.machine = Machine(program, memory.ram_base, bytes(size + _SIZE))
        self.power_cycle()

    def _instructions(self, code: memoryview, address: int) -> Iterator[Instruction]:
        if name := self._replaced.get(address):
            yield Instruction(address, name, self._stand_in(name).micros, 1)
        yield from self._decode(code, address)

    def _stand_in(self, name: str) -> Assembler:
        a, base = Assembler(), self._buffers

        def count_on(counter: int, count: int) -> None:
            a.emit(Kind.STORE, SINK, imm=base + counter, c=a.move(None, count, 1))

        if name == "board_send":
            sent = a.emit(Kind.LOAD, None, imm=base + _SENT)
            a.emit(Kind.STORE, SINK, sent, imm=base + _OUTPUT, c=_R0, size=1)
            count_on(_SENT, sent)
        elif name == "board_receive":  # an empty buffer falls through to the real function
            taken = a.emit(Kind.LOAD, None, imm=base + _TAKEN)
            left = a.emit(Kind.SUB, None, a.emit(Kind.LOAD, None, imm=base + _COME), taken)
            a.emit(Kind.SKIP, SINK, imm=4, c=left)
            a.emit(Kind.LOAD, _R0, taken, imm=base + _INPUT, size=1)
            count_on(_TAKEN, taken)
        a.emit(Kind.BRANCH, SINK, _LR, c=ONE, size=0)
        if name == "board_receive":
            a.move(SINK)  # where the skip lands
        return a

    def _restart(self) -> None:
        if self._buffers:
            self.machine.write(self._buffers, bytes(_INPUT))
        super()._restart()

    def write(self, data: bytes, /) -> int:
        if self.uart.rx_trouble or len(data) < 2:
            return super().write(data)
        # The first byte goes through the UART, since the firmware is already polling that.
        counts = np.array([0, len(data) - 1], "<u4").tobytes()
        self.machine.write(self._buffers + _TAKEN, counts + data[1:])
        return super().write(data[:1]) + len(data) - 1

    def run(self, seconds: float = np.inf) -> bool:
        waiting = super().run(seconds)
        if self._buffers and (size := self.machine.read(self._buffers, 4)[0].view("<u4").item()):
            if not self.uart.tx_trouble:
                self.uart.sent += self.machine.read(self._buffers + _OUTPUT, size)[0].tobytes()
            self.machine.write(self._buffers + _SENT, bytes(4))
        return waiting


def quickest_board(image: BoardImage, baud: float | None) -> EmulatedBoard:
    """A QuickBoard if possible. Its stand-ins follow Arm's calling convention."""
    if cpu_named(image.board.cpu).abi is AAPCS:
        return QuickBoard(image, baud)
    return EmulatedBoard(image.board, image.hex, image, baud=baud)
