"""The far end of a ChipWhisperer's 20-pin cable: a board, and the boot loader in its ROM.

The boot loaders have the commands that the library's programmers send, and no others.
"""

from binascii import crc_hqx
from collections.abc import Callable, Generator
from functools import reduce
from operator import xor
from typing import Any

from ladderlab.acquisition.virtual.scopes.chipwhisperer import Header
from ladderlab.targets.firmware.boards import board_named
from ladderlab.targets.firmware.flash import to_hex

Loader = Generator[None, int, None]  # is sent each byte from the host
_STM32_IDS = {"cw308-stm32f3": 0x422, "cw308-stm32f4": 0x413}
_ACK, _NACK = b"\x79", b"\x1f"
_SAM_CHIP_ID, _SAM_EEFC, _SAM_RSTC, _SAM_PAGE = 0x400E_0740, 0x400E_0A00, 0x400E_1400, 512
_BUFFER = 200
_LONGEST_RUN = 10.0  # emulated seconds for one poll, lest a hung board hang the host


def _take(count: int) -> Generator[None, int, bytes]:
    data = bytearray()
    while len(data) < count:
        data.append((yield))
    return bytes(data)


class AttachedBoard(Header):
    """`target` is the stream behind the serial port, and its `reset`, if it has one, the reset pin.

    `board`, by default the target's, gives the baud rate and the boot loader. `boot` gets a flashed
    image as a HEX file and returns the next target; without it, the target stays.
    """

    def __init__(
        self, target: Any = None, board: str | None = None, boot: Callable[[str], Any] | None = None
    ) -> None:
        self.target, self._boot = target, boot
        self.board = board_named(board) if board else getattr(target, "board", None)
        self.flash = bytearray(b"\xff") * (self.board.flash.size if self.board else 0)
        self._received = bytearray()
        self._loader: Loader | None = None
        self._held = self._flashed = False
        self._boots_from_flash = True  # the SAM4S's GPNVM1
        self._fpga: Any = getattr(target, "fpga", None)  # a VirtualFpga, behind its FpgaUart
        self._bitstream = bytearray()

    def hold_fpga(self, reset: bool, program: bool) -> None:
        """nRST is the iCE40's CRESET, and PDIC the A35's PROGRAM."""
        if self._fpga and (reset if self._fpga.kind.family == "ice40" else program):
            self._fpga.pins, self._bitstream = None, bytearray()

    def shift_in(self, data: bytes) -> None:
        if self._fpga and self._fpga.pins is None:
            self._bitstream += data
            self._fpga.configure(bytes(self._bitstream))

    def levels(self) -> int:
        """The A35's INIT_B on TIO3, and its DONE on PDID."""
        if not self._fpga:
            return 0
        return 0x04 if self._fpga.pins is None else 0x84

    def set_pins(self, reset: bool, pdic: bool) -> None:
        name = self.board.name if self.board else ""
        if pdic and name == "cw312-sam4s":
            self._erase()
            self._boots_from_flash = False
        if self._held and not reset:
            self._restart(_STM32_IDS.get(name) if pdic else None)
        self._held = reset

    def _erase(self) -> None:
        self.flash[:] = b"\xff" * len(self.flash)
        self._flashed = True

    def _restart(self, stm32_loader: int | None = None) -> None:
        self._loader = None
        if stm32_loader or not self._boots_from_flash:
            self._loader = self._stm32(stm32_loader) if stm32_loader else self._sam_ba()
            next(self._loader)
        elif self._flashed and self._boot and self.board:
            image, self._flashed = bytes(self.flash).rstrip(b"\xff"), False
            self.target = self._boot(to_hex([(self.board.flash.start, image)])) if image else None
        elif hasattr(self.target, "reset"):
            self.target.reset()

    @property
    def _in_tune(self) -> bool:
        if not self.wired or self._held:
            return False
        if self._loader:  # the STM32's finds any baud rate, and wants even parity
            sam = not self._boots_from_flash
            return (self.baud, self.parity) == (115_200, 0) if sam else self.parity == 2
        baud: float = self.board.baud if self.board else self.baud
        if self.board and self.board.external_clock:
            baud *= self.clock_hz / self.board.clock_hz
        elif self._fpga:
            baud = self.clock_hz / self._fpga.kind.bit_cycles
        return self.target is not None and not self.parity and abs(baud / self.baud - 1) < 0.03

    def _say(self, data: bytes) -> None:
        self._received += data[: _BUFFER - len(self._received)]

    def write(self, data: bytes) -> None:
        if self._in_tune and self._loader:
            for byte in data:
                if self._loader:
                    self._loader.send(byte)
        elif self._in_tune:
            self.target.write(data)
            self.waiting()

    def waiting(self) -> int:
        if self._in_tune and not self._loader:
            if hasattr(self.target, "run"):
                self.target.run(_LONGEST_RUN)
                self._say(self.target.read(self.target.in_waiting))
            else:
                self.target.timeout = 0.001
                self._say(self.target.read(4096))
        return len(self._received)

    def read(self, size: int) -> bytes:
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    def _program(self, offset: int, data: bytes) -> None:
        """Program the flash. As in a real one, this can only clear bits."""
        old = self.flash[offset : offset + len(data)]
        self.flash[offset : offset + len(data)] = bytes(map(int.__and__, old, data))
        self._flashed = True

    def _stm32(self, chip_id: int) -> Loader:
        while (yield) != 0x7F:
            pass
        self._say(_ACK)
        while True:
            command, inverse = yield from _take(2)
            if command ^ inverse != 0xFF or command not in (0x00, 0x02, 0x11, 0x31, 0x44):
                self._say(_NACK)
                continue
            self._say(_ACK)
            if command == 0x00:
                self._say(bytes([5, 0x31, 0x00, 0x02, 0x11, 0x31, 0x44]) + _ACK)
            elif command == 0x02:
                self._say(b"\x01" + chip_id.to_bytes(2, "big") + _ACK)
            elif command == 0x44:
                yield from _take(3)
                self._erase()
                self._say(_ACK)
            else:
                yield from self._stm32_memory(writes=command == 0x31)

    def _stm32_memory(self, writes: bool) -> Loader:
        address = yield from _take(5)
        offset = int.from_bytes(address[:4], "big") - 0x0800_0000
        if reduce(xor, address) or not 0 <= offset < len(self.flash):
            self._say(_NACK)
            return
        self._say(_ACK)
        last = yield
        data = yield from _take(last + 2 if writes else 1)
        if not writes:
            self._say(_ACK + self.flash[offset : offset + last + 1])
        elif reduce(xor, data, last):
            self._say(_NACK)
        else:
            self._program(offset, data[:-1])
            self._say(_ACK)

    def _sam_ba(self) -> Loader:
        ram, latch, boot_bit = bytearray(0x1_0000), b"", 0
        words = {_SAM_CHIP_ID: 0x288B_07E0, _SAM_EEFC + 8: 1}  # a SAM4S2A, and its flash is ready
        while True:
            line = b""
            while (byte := (yield)) != ord("#"):
                line += bytes([byte]) if byte < 0x80 else b""
            if line in (b"", b"N"):
                self._say(b"\n\r" if line else b"\n\r>")
                continue
            kind, (address, *rest) = line[:1], (int(field, 16) for field in line[1:].split(b","))
            at, value = address - 0x2000_0000, rest[0] if rest else 0
            if kind == b"w":
                word = boot_bit << 1 if address == _SAM_EEFC + 12 else words.get(address, 0)
                self._say(word.to_bytes(4, "little"))
            elif kind == b"S":
                ram[at : at + value] = (yield from self._xmodem_in())[:value]
            elif kind == b"R":
                yield from self._xmodem_out(bytes(ram[at : at + value]))
            elif kind == b"G":  # the library's applet, which copies words
                to, source, size = words[address + 8], words[address + 12], 4 * words[address + 16]
                if source >= 0x2000_0000:
                    latch = bytes(ram[source - 0x2000_0000 :][:size])
                else:
                    to -= 0x2000_0000
                    ram[to : to + size] = self.flash[source - 0x40_0000 :][:size]
            elif address == _SAM_EEFC + 4 and value >> 24 == 0x5A:
                command, argument = value & 0xFF, value >> 8 & 0xFFFF
                if command == 0x05:
                    self._erase()
                elif command == 0x01:
                    self._program(argument * _SAM_PAGE, latch)
                boot_bit |= (command, argument) == (0x0B, 1)
            elif address == _SAM_RSTC and boot_bit:
                self._boots_from_flash = True
                self._restart()
            else:
                words[address] = value

    def _xmodem_in(self) -> Generator[None, int, bytes]:
        data = b""
        self._say(b"C")
        while (yield) == 0x01:
            block = (yield from _take(132))[2:]
            sound = not crc_hqx(block, 0)
            data += block[:128] if sound else b""
            self._say(b"\x06" if sound else b"\x15")
        self._say(b"\x06")
        return data

    def _xmodem_out(self, data: bytes) -> Loader:
        yield
        for number, start in enumerate(range(0, len(data), 128), 1):
            block = data[start : start + 128]
            self._say(bytes([1, number, 255 - number]) + block + crc_hqx(block, 0).to_bytes(2))
            yield
        self._say(b"\x04")
        yield
