"""A virtual ChipWhisperer. It replaces libusb, so all of the real library runs above it.

This module answers USB requests, and `fpga` holds the registers.
Requests are those of the library's naeusb.py. Beside the scopes' common faults it knows
"usb_error" (an arming finds the cable pulled and plugged in again) and "stream_overflow".
"""

import struct
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from threading import Condition
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from ladderlab import InputError
from ladderlab.acquisition.virtual.scopes.chipwhisperer import fpga
from ladderlab.acquisition.virtual.usb import SERIAL_NUMBER, UsbDevice, on_usb
from ladderlab.acquisition.virtual.wiring import Cables, Faults, Pulse

# These modules sleep for seconds to await clocks and boot loaders. The twin's are ready at once.
_IMPATIENT = (
    "capture.scopes.cwhardware.ChipWhispererHuskyClock",
    "capture.api.programmers",
    "hardware.naeusb.programmer_stm32fserial",
    "hardware.naeusb.programmer_targetfpga",
    "hardware.naeusb.serial",
)


class Header:
    """The 20-pin header, with nothing on it. A subclass can attach a board."""

    baud, parity = 38_400, 0
    wired = False  # whether TIO1 and TIO2 are the UART's
    clock_hz = 0.0

    def set_pins(self, reset: bool, pdic: bool) -> None: ...

    def hold_fpga(self, reset: bool, program: bool) -> None: ...

    def shift_in(self, data: bytes) -> None: ...

    def levels(self) -> int:
        return 0

    def write(self, data: bytes) -> None: ...

    def waiting(self) -> int:
        return 0

    def read(self, size: int) -> bytes:
        return b""


class _Transfer:
    def __init__(self, device: "VirtualChipWhisperer") -> None:
        self._device = device
        self.data, self.status = b"", 0

    def setBulk(self, endpoint: int, size: int, callback: Callable[[Any], None]) -> None:
        self.size, self.callback = size, callback

    def submit(self) -> None:
        self._device.transfers.append(self)

    def cancel(self) -> None:
        self._device.transfers.remove(self)

    def isSubmitted(self) -> bool:
        return self in self._device.transfers

    def getStatus(self) -> int:
        return self.status

    def getActualLength(self) -> int:
        return len(self.data)

    def getBuffer(self) -> bytes:
        return self.data


class VirtualChipWhisperer(UsbDevice):
    def __init__(self, model: fpga.ChipWhispererModel, faults: Faults, header: Header) -> None:
        super().__init__(model.product, model.product_id)
        self.model, self.faults, self.header = model, faults, header
        self.fpga = fpga.Fpga(model, faults)
        self.transfers: list[_Transfer] = []
        self._changed = Condition()
        self._request = (0, 0)  # the length and address of a read
        self._pll_reply = b""
        self._loading = False
        self._streams = 0  # rises when a stream is begun or called off

    def getTransfer(self) -> _Transfer:
        return _Transfer(self)

    def pulse(self, pulse: Pulse) -> None:
        with self._changed:
            self.fpga.pulse(pulse)
            self._changed.notify_all()

    def controlWrite(
        self, kind: int, request: int, value: int, index: int, data: Any, timeout: int
    ) -> None:
        self._check_cable()
        data = bytes(data)
        if len(data) > 128:
            raise self._usb1.USBErrorPipe
        if request in (0x10, 0x11, 0x12):
            self._request = struct.unpack("<II", data)
        elif request == 0x13:
            self._write(int.from_bytes(data[4:8], "little"), data[8:])
        elif request == 0x14:
            self._streams += 1
            if any(data) and not self.model.husky:
                self.fpga.errors = 0
        elif request == 0x1A:
            self.header.write(data)
        elif request == 0x1B and value == 0x10:
            self.header.baud, _, self.header.parity, _ = struct.unpack("<IBBB", data)
        elif request == 0x29:
            if data[0]:
                self.fpga.pll[data[1]] = int.from_bytes(data[3:], "little")
            word = 1 << 11 if data[1] == 7 else self.fpga.pll[data[1]]  # 7 has the lock bit
            self._pll_reply = b"\x02" + word.to_bytes(2, "little")
            self._route()
        elif request == 0x16:
            self._loading = value == 0xB1  # the target's FPGA, by bulk transfers
        elif request == 0x35 and value == 0xA4:
            self.header.shift_in(data)

    def _write(self, address: int, data: bytes) -> None:
        arms = address == fpga.SETTINGS and data[0] & ~self.fpga.registers[address] & fpga.ARM
        if arms and self.faults.strikes("usb_error"):
            self._connected = False
            self._check_cable()
        with self._changed:
            self.fpga.write(address, data)
            self._changed.notify_all()
        self._route()

    def _route(self) -> None:
        pins = self.fpga.registers[fpga.PINS].to_bytes(8, "little")
        clocked = self.fpga.registers[fpga.CLOCK_PINS] >> 5 & 3 == 2
        self.header.clock_hz = self.fpga.clock_hz if clocked else 0
        self.header.wired = pins[:2] == b"\x02\x01"
        self.header.set_pins(reset=pins[6] & 3 == 1, pdic=pins[6] >> 4 & 3 == 3)
        self.header.hold_fpga(reset=pins[6] & 3 == 1, program=pins[6] >> 4 & 3 == 1)

    def controlRead(
        self, kind: int, request: int, value: int, index: int, size: int, timeout: int
    ) -> bytearray:
        self._check_cable()
        if request == 0x1A:
            return bytearray(self.header.read(size))
        reply = b""
        if request == 0x12:
            self.fpga.registers[fpga.PIN_LEVELS] = self.header.levels()
            reply = self.fpga.read(self._request[1], size)
        elif request == 0x14:
            reply = bytes([bool(self.fpga.errors & fpga.OVERFLOW)])
        elif request == 0x15:
            reply = b"\x01"  # the FPGA is configured
        elif request == 0x17:
            reply = bytes(self.model.firmware)
        elif request == 0x1B and value == 0x14:
            reply = bytes([self.header.waiting()])
        elif request == 0x29:
            reply = self._pll_reply
        return bytearray(reply.ljust(size, b"\0"))

    def bulkWrite(self, endpoint: int, data: Any, timeout: int) -> None:
        self._check_cable()
        if self._loading:
            self.header.shift_in(bytes(data))
        else:
            self._write(self._request[1], bytes(data))
        self._request = (0, 0)

    def bulkRead(self, endpoint: int, size: int, timeout: float) -> bytearray:
        self._check_cable()
        (wanted, address), self._request = self._request, (0, 0)
        if wanted >= 48:  # the library reads less by control transfers
            return bytearray(self.fpga.read(address, size))
        if timeout <= 10 or not self.fpga.streaming:  # the library is only flushing
            raise self._usb1.USBErrorTimeout
        deadline, stream = time.monotonic() + timeout / 1000, self._streams
        with self._changed:  # the Pro's stream
            while not self.fpga.fifo:
                self._check_cable()
                if time.monotonic() > deadline or stream != self._streams:
                    raise self._usb1.USBErrorTimeout
                self._changed.wait(0.05)
            return bytearray(self.fpga.take(size).ljust(size, b"\0"))

    def handleEvents(self) -> None:
        """Deliver a Husky's streamed samples to the pending transfers."""
        with self._changed:
            if not self._changed.wait_for(lambda: self.fpga.fifo, 0.05):
                return
            while self.transfers and self.fpga.fifo:
                transfer = self.transfers.pop(0)
                transfer.data = self.fpga.take(transfer.size)
                transfer.callback(transfer)


@contextmanager
def plug_in(
    cables: Cables, faults: Faults, model: str = "husky", header: Header | None = None
) -> Iterator[VirtualChipWhisperer]:
    """While this lasts, the library sees this device and no real one."""
    if model not in fpga.MODELS:
        raise InputError(f"no ChipWhisperer is a {model!r}; there are {', '.join(fpga.MODELS)}")
    device = VirtualChipWhisperer(fpga.MODELS[model], faults, header or Header())
    with ExitStack() as patches:
        patches.enter_context(on_usb(device))
        hurried = SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None})
        for name in _IMPATIENT:
            module = import_module(f"chipwhisperer.{name}")
            patches.enter_context(patch.object(module, "time", hurried))
        patches.enter_context(cables.plugged(device.pulse))
        try:
            yield device
        finally:
            device.plugged = False
            device.transfers.clear()  # which ends the library's thread, if one is left


@contextmanager
def serve(cables: Cables, faults: Faults, **options: Any) -> Iterator[dict[str, Any]]:
    """The options are those of `plug_in`. At 0 dB the ADC spans ±0.5 V."""
    with plug_in(cables, faults, **options):
        yield {"driver": "chipwhisperer", "serial_number": SERIAL_NUMBER, "gain_db": 0.0}
