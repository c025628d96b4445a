"""Scope drivers. A new one is a module here and a line in DRIVERS."""

from pkgutil import resolve_name

from ladderlab.acquisition.scopes.base import Scope

DRIVERS = {
    "chipwhisperer": "chipwhisperer:ChipWhisperer",
    "keysight": "keysight:Keysight",
    "lecroy": "lecroy:LeCroy",
    "picoscope": "picoscope:PicoScope",
    "rigol": "rigol:Rigol",
    "siglent": "siglent:Siglent",
    "tektronix": "tektronix:Tektronix",
}


def driver_named(name: str) -> type[Scope]:
    """The driver's class. Its vendor's library is not needed until the class is instantiated."""
    driver: type[Scope] = resolve_name(f"{__name__}.{DRIVERS[name]}")
    return driver
