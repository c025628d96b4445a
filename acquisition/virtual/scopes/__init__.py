"""Virtual scopes, each named like its driver. They are written from the vendors' documents."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ladderlab import InputError
from ladderlab.acquisition.scopes import DRIVERS, driver_named
from ladderlab.acquisition.virtual.wiring import Cables, Faults


def twin_of(driver: str) -> Callable[..., AbstractContextManager[dict[str, Any]]] | None:
    """The twin's `serve`, if the driver has one: in a module here, or in the driver's own."""
    module = f"{__name__}.{driver}"
    module = module if find_spec(module) else driver_named(driver).__module__
    return getattr(import_module(module), "serve", None)


def virtual_scope(
    driver: str, cables: Cables, faults: Faults, **options: Any
) -> AbstractContextManager[dict[str, Any]]:
    """Plug a twin into `cables`, and yield the [scope] table with which `driver` reaches it.

    The VISA twins take fixed latencies in seconds: `arm_latency`, `command_latency` (for each
    message) and `byte_latency` (for each byte of a reply).
    """
    if driver not in DRIVERS or not (serve := twin_of(driver)):
        twins = ", ".join(filter(twin_of, DRIVERS))
        raise InputError(f"there is no virtual {driver!r} scope; there are {twins}")
    return serve(cables, faults, **options)
