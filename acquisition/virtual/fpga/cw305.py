"""The CW305's USB controller, which turns the library's requests into cycles on the FPGA's pins.

Requests are those of chipwhisperer 6.0.0's naeusb.py, fpga.py, pll_cdce906.py and CW305.py.
"""

import struct
from typing import Any

from ladderlab.acquisition.virtual.fpga.board import VirtualFpga
from ladderlab.acquisition.virtual.fpga.pins import UsbPins
from ladderlab.acquisition.virtual.usb import UsbDevice

_REQUEST_SECONDS = 125e-6  # one microframe
_CLOCK_OFF, _CLOCK_ON, _TOGGLE = 4, 5, 6
_FIRMWARE = (0, 53, 0)


class Cw305Device(UsbDevice):
    """`header_clock` says whether anything drives the 20-pin header's clock."""

    def __init__(self, fpga: VirtualFpga, header_clock: bool = False) -> None:
        super().__init__("ChipWhisperer CW305", 0xC305)
        self.fpga, self.header_clock = fpga, header_clock
        self.pll = bytearray(27)  # the CDCE906's registers
        self._pll_reply = b""
        self._usb_clock = True
        self._request = (0, 0)  # a length and an address
        self._bitstream: bytearray | None = None  # while one is being loaded

    def _pins(self, seconds: float = _REQUEST_SECONDS) -> UsbPins | None:
        """Let `seconds` pass, and return the FPGA's pins, or None if it is blank."""
        if isinstance(pins := self.fpga.pins, UsbPins):
            pins.usb_clock, pins.header_clock = self._usb_clock, self.header_clock
            pins.pll_clock = bool(self.pll[20] & 0x08 and not self.pll[12] & 0x40)
            pins.idle(int(seconds * pins.clock_hz))
        if self.fpga.unplugged:
            self.fpga.unplugged = self._connected = False
            self._check_cable()
        return self.fpga.pins if isinstance(self.fpga.pins, UsbPins) else None

    def controlWrite(
        self, kind: int, request: int, value: int, index: int, data: Any, timeout: int
    ) -> None:
        self._check_cable()
        data = bytes(data)
        if request in (0x10, 0x11, 0x12):
            self._request = struct.unpack("<II", data)
        elif request == 0x13:
            self._write(int.from_bytes(data[4:8], "little"), data[8:])
        elif request == 0x16 and value & 0xFF in (0xA0, 0xA1):
            self.fpga.pins, self._bitstream = None, bytearray()
        elif request == 0x16:
            self._bitstream = None
        elif request == 0x22 and value in (_CLOCK_OFF, _CLOCK_ON):
            self._pins(_REQUEST_SECONDS if self._usb_clock else 3600)  # the host has slept
            self._usb_clock = value == _CLOCK_ON
        elif request == 0x22 and value == _TOGGLE and (pins := self._pins()):
            pins.pulse_start()
        elif request == 0x30:
            if data[0]:
                self.pll[data[1]] = data[2]
            self._pll_reply = bytes([2, self.pll[data[1]]])

    def controlRead(
        self, kind: int, request: int, value: int, index: int, size: int, timeout: int
    ) -> bytearray:
        self._check_cable()
        reply = b""
        if request == 0x12:
            reply = self._read(size)
        elif request == 0x15:
            if self._bitstream:
                self.fpga.configure(bytes(self._bitstream))
            reply = bytes([self.fpga.pins is not None, 1])
        elif request == 0x17:
            reply = bytes(_FIRMWARE)
        elif request == 0x30:
            reply = self._pll_reply
        return bytearray(reply.ljust(size, b"\0"))

    def bulkWrite(self, endpoint: int, data: Any, timeout: int) -> None:
        self._check_cable()
        if self._bitstream is None:
            self._write(self._request[1], bytes(data))
        else:
            self._bitstream += bytes(data)

    def bulkRead(self, endpoint: int, size: int, timeout: float) -> bytearray:
        self._check_cable()
        return bytearray(self._read(size))

    def _write(self, address: int, data: bytes) -> None:
        if pins := self._pins():
            pins.write(address, data)

    def _read(self, size: int) -> bytes:
        return pins.read(self._request[1], size) if (pins := self._pins()) else b"\xff" * size
