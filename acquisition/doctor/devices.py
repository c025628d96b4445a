"""This computer's serial ports and USB instruments, from the system's lists. None is opened."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from serial.tools import list_ports

_SYSFS, _NODES = Path("/sys/bus/usb/devices"), Path("/dev/bus/usb")

# By vendor, or vendor and product: from chipwhisperer's naeusb.py, usb.ids and udev rules.
INSTRUMENTS: dict[tuple[int, ...], str] = {
    (0x2B3E, 0xACE2): "ChipWhisperer-Lite",
    (0x2B3E, 0xACE3): "ChipWhisperer-Pro",
    (0x2B3E, 0xACE5): "ChipWhisperer-Husky",
    (0x2B3E, 0xACE6): "ChipWhisperer-Husky Plus",
    (0x2B3E, 0xC305): "a CW305",
    (0x2B3E,): "a NewAE device that has no driver here",
    (0x0CE9,): "a Pico instrument",
    (0x0699,): "a Tektronix instrument",
    (0x0957,): "a Keysight instrument",
    (0x2A8D,): "a Keysight instrument",
    (0x1AB1,): "a Rigol instrument",
    (0xF4EC,): "a Siglent instrument",
}
SERIAL_PORTS: dict[tuple[int, ...], str] = {
    (0x0D28,): "an Mbed debug probe, as on the frdm-k64f",
    (0x2047,): "a TI MSP430 debug probe, as on the msp430fr5994",
    (0x2A03,): "an Arduino, as in many stages",
    (0x0403,): "an FTDI serial adapter",
    (0x10C4,): "a CP210x serial adapter",
    (0x1A86,): "a CH340 serial adapter",
    **INSTRUMENTS,
}


@dataclass(frozen=True)
class ListedDevice:
    address: str  # a serial port's name, or USB VENDOR:PRODUCT
    what: str
    remedy: str = ""  # if this user may not open it


def _named(names: dict[tuple[int, ...], str], vendor: int, product: int) -> str | None:
    return names.get((vendor, product)) or names.get((vendor,))


def _denied(node: Path) -> bool:
    return sys.platform != "win32" and node.exists() and not os.access(node, os.R_OK | os.W_OK)


def port_remedy(port: str) -> str:
    """What would let this user open a serial port, or nothing if the user can."""
    if "://" in port or not _denied(Path(port)):
        return ""
    try:
        group = Path(port).group()
    except KeyError:
        group = "root"
    if group in ("root", "wheel"):
        return f"Give this user read and write access to {port}, with a udev rule on Linux"
    return f"Join the port's group, then log in again: sudo usermod -aG {group} $USER"


def serial_ports() -> list[ListedDevice]:
    """The serial ports on USB. A PC lists many others, with nothing attached."""
    return [
        ListedDevice(
            port.device,
            _named(SERIAL_PORTS, port.vid, port.pid) or str(port.description),
            port_remedy(port.device),
        )
        for port in sorted(list_ports.comports(), key=lambda port: str(port.device))
        if port.vid is not None
    ]


def _usb_ids() -> list[tuple[int, int, int, int]]:
    """Vendor, product, bus and address. Raises ImportError or OSError if nothing can list them."""
    if sys.platform != "linux":
        import usb1  # type: ignore[import-untyped, unused-ignore]

        try:
            with usb1.USBContext() as context:
                devices = context.getDeviceList(skip_on_error=True)
                return [(d.getVendorID(), d.getProductID(), 0, 0) for d in devices]
        except usb1.USBError as error:
            raise OSError(str(error)) from error
    fields = ("idVendor", 16), ("idProduct", 16), ("busnum", 10), ("devnum", 10)
    found = []
    for marker in sorted(_SYSFS.glob("*/idVendor")):
        vendor, product, bus, address = (
            int(marker.with_name(name).read_text(encoding="ascii"), base) for name, base in fields
        )
        found.append((vendor, product, bus, address))
    return found


def usb_instruments() -> list[ListedDevice]:
    found = []
    for vendor, product, bus, address in _usb_ids():
        if what := _named(INSTRUMENTS, vendor, product):
            rule = f'SUBSYSTEM=="usb", ATTRS{{idVendor}}=="{vendor:04x}", TAG+="uaccess"'
            remedy = f"Put {rule} in /etc/udev/rules.d/70-ladderlab.rules, and plug it in again"
            denied = _denied(_NODES / f"{bus:03}" / f"{address:03}")
            found.append(
                ListedDevice(f"USB {vendor:04x}:{product:04x}", what, remedy if denied else "")
            )
    return found
