"""A virtual XYZ stage, which the real drivers reach through pyserial on the loopback."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from ladderlab import InputError
from ladderlab.acquisition.virtual.stages.grbl import VirtualGrbl
from ladderlab.acquisition.virtual.stages.machine import VirtualStage
from ladderlab.acquisition.virtual.stages.marlin import VirtualMarlin

_FIRMWARE: dict[str, type[VirtualStage]] = {"grbl": VirtualGrbl, "marlin": VirtualMarlin}


@contextmanager
def virtual_stage(driver: str = "grbl", **options: Any) -> Iterator[VirtualStage]:
    """Yield a stage with its [stage] `table`, and the probe's true `position` and `path`.

    The probe starts at (0, 0, 0), on the floor in the middle of a box of ±3 mm. The `options`
    are the fields of its class. "stage_reset", "stage_limit", "stage_silent" and
    "stage_unplugged" are faults that strike half-way through a move.
    """
    if driver not in _FIRMWARE:
        raise InputError(f"there is no virtual {driver!r} stage; there are grbl and marlin")
    with closing(_FIRMWARE[driver](**options)) as stage:
        stage.table = {"driver": driver, "port": stage.url, "up": stage.up, "settle_seconds": 0.0}
        stage.table |= {"x": [-3.0, 3.0], "y": [-3.0, 3.0]}
        yield stage
