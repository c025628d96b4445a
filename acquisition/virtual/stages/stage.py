"""A virtual XYZ stage, which the real drivers reach through pyserial on the loopback."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from ladderlab import InputError
from ladderlab.acquisition.virtual.stages.grbl import VirtualGrbl
from ladderlab.acquisition.virtual.stages.machine import Vector, VirtualStage
from ladderlab.acquisition.virtual.stages.marlin import VirtualMarlin
from ladderlab.acquisition.virtual.wiring import Faults

_FIRMWARE: dict[str, type[VirtualStage]] = {"grbl": VirtualGrbl, "marlin": VirtualMarlin}


@contextmanager
def virtual_stage(
    driver: str = "grbl",
    faults: Faults | None = None,
    *,
    reach: float = 3.0,
    speed: float = 200.0,
    resets_on_open: bool = True,
    up: str = "+z",
    count: Vector = (0.0, 0.0, 0.0),
    **options: Any,
) -> Iterator[VirtualStage]:
    """Yield a stage with its [stage] `table`, and the probe's true `position` and `path`.

    The probe starts at (0, 0, 0), on the floor in the middle of a box of ±`reach` mm. Time runs
    `speed` times as fast for it. "stage_reset", "stage_limit", "stage_silent" and
    "stage_unplugged" are faults that strike half-way through a move.
    """
    if driver not in _FIRMWARE:
        raise InputError(f"there is no virtual {driver!r} stage; there are grbl and marlin")
    stage = _FIRMWARE[driver](
        faults or Faults(), speed=speed, resets_on_open=resets_on_open, up=up, count=count,
        **options,
    )  # fmt: skip
    box = {"x": [-reach, reach], "y": [-reach, reach]}
    stage.table = {"driver": driver, "port": stage.url, "up": up, **box, "settle_seconds": 0.0}
    with closing(stage):
        yield stage
