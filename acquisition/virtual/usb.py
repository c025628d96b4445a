"""Twins in the place of libusb, so that all of the real chipwhisperer library runs above them."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Self
from unittest.mock import patch

from ladderlab.acquisition.boards.chipwhisperer import library

SERIAL_NUMBER = "virtual"


class UsbDevice:
    """Stands in for both libusb1's device and its handle. Tests set `plugged` and `permitted`."""

    def __init__(self, product: str, product_id: int) -> None:
        library()  # refuses if the extra, which brings libusb1, is missing
        self._product, self._product_id = product, product_id
        self.plugged = self.permitted = True
        self._usb1 = import_module("usb1")
        self._connected = False

    def open(self) -> Self:
        self._connected = True
        return self

    def close(self) -> None: ...

    def claimInterface(self, number: int) -> None: ...

    def getVendorID(self) -> int:
        return 0x2B3E

    def getProductID(self) -> int:
        return self._product_id

    def getProduct(self) -> str:
        return self._product

    def getSerialNumber(self) -> str:
        if not self.permitted:
            raise self._usb1.USBErrorAccess
        return SERIAL_NUMBER

    def handleEvents(self) -> None: ...

    def _check_cable(self) -> None:
        self._connected &= self.plugged
        if not self._connected:
            raise self._usb1.USBErrorNoDevice


class _Context:
    def __init__(self, devices: list[UsbDevice]) -> None:
        self.devices = devices

    def __call__(self) -> Self:
        return self

    def open(self) -> None: ...

    def close(self) -> None: ...

    def getDeviceIterator(self, skip_on_error: bool) -> list[UsbDevice]:
        return [device for device in self.devices if device.plugged]

    def handleEvents(self) -> None:
        for device in self.devices:
            device.handleEvents()


@contextmanager
def on_usb(device: UsbDevice) -> Iterator[None]:
    """While this lasts, the library sees this twin, any twins of other kinds, and nothing else."""
    naeusb = import_module("chipwhisperer.hardware.naeusb.naeusb")
    others = getattr(naeusb.usb1.USBContext, "devices", [])
    context = _Context([*(other for other in others if type(other) is not type(device)), device])
    usb1 = SimpleNamespace(**vars(naeusb.usb1) | {"USBContext": context})
    with patch.multiple(naeusb, usb1=usb1, _WINDOWS_USB_CHECK_DRIVER=lambda _: None):
        try:
            yield
        finally:
            device.plugged = False
