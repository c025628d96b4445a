"""The points of a scan, and the order in which the probe visits them."""

import math
import re
from dataclasses import dataclass
from typing import Self

from ladderlab import InputError
from ladderlab.acquisition.stages.config import StageConfig

MAX_POINTS = 10_000
_FINEST = 0.01  # mm: what Marlin can report

Span = tuple[float, float]


def parse_shape(text: str) -> tuple[int, int]:
    """Columns and rows, from "7x5" or "7"."""
    found = re.fullmatch(r"([0-9]{1,9})(?:[xX×]([0-9]{1,9}))?", text.strip())
    if not found:
        raise InputError(f"--grid takes COLUMNSxROWS, as in 7x5, not {text!r}")
    columns, rows = int(found[1]), int(found[2] or found[1])
    if not 1 <= columns * rows <= MAX_POINTS:
        raise InputError(
            f"a grid has 1 to {MAX_POINTS:,} points, not {columns * rows:,}. "
            "Scan coarsely, and then the best part of the box with --x and --y"
        )
    return columns, rows


def _axis(name: str, count: int, span: Span | None, box: list[float]) -> tuple[float, ...]:
    least, most = span or box
    if not box[0] <= least <= most <= box[1]:
        raise InputError(
            f"--{name} {least:g} {most:g} must rise, within the box's {box[0]:g} to {box[1]:g} mm"
        )
    if count == 1:
        return ((least + most) / 2,)
    pitch = (most - least) / (count - 1)
    if pitch < _FINEST and not math.isclose(pitch, _FINEST):
        raise InputError(f"{count} points along {name} would be under {_FINEST} mm apart")
    return tuple(min(max(round(least + i * pitch, 4), least), most) + 0.0 for i in range(count))


@dataclass(frozen=True)
class Grid:
    """Millimetres from the taught origin."""

    x: tuple[float, ...]
    y: tuple[float, ...]

    @classmethod
    def over(cls, stage: StageConfig, shape: str, x: Span | None, y: Span | None) -> Self:
        columns, rows = parse_shape(shape)
        return cls(_axis("x", columns, x, stage.x), _axis("y", rows, y, stage.y))

    def tour(self) -> list[tuple[float, float]]:
        """Row by row, back and forth."""
        return [(x, y) for row, y in enumerate(self.y) for x in self.x[:: -1 if row % 2 else 1]]
