"""A bench file's [stage] table."""

from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ladderlab import InputError

_Span = list[Annotated[float, Field(ge=-500, le=500)]]


class Point(NamedTuple):
    """A position in millimetres."""

    x: float
    y: float
    z: float

    def __str__(self) -> str:
        return ", ".join(f"{a} = {v + 0:.2f}" for a, v in zip("xyz", self, strict=True)) + " mm"


class StageConfig(BaseModel):
    """Lengths are millimetres from the taught origin, whose height is the floor."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    driver: Literal["grbl", "marlin"]
    port: Annotated[str, Field(min_length=1)]
    baud: Annotated[int, Field(ge=1200, le=4_000_000)] = 115200
    up: Literal["+z", "-z"]  # no default: with the wrong one, a lift is a plunge into the chip
    x: _Span
    y: _Span
    lift: Annotated[float, Field(ge=0.1, le=50)] = 1.0
    feed: Annotated[float, Field(ge=1, le=6000)] = 300.0  # mm/min
    descent_feed: Annotated[float, Field(ge=1, le=120)] = 30.0
    settle_seconds: Annotated[float, Field(ge=0, le=60)] = 0.2
    boot_seconds: Annotated[float, Field(ge=0, le=60)] = 3.0
    reply_seconds: Annotated[float, Field(gt=0, le=600)] = 10.0

    @field_validator("x", "y")
    @classmethod
    def _span_holds_the_origin(cls, span: list[float]) -> list[float]:
        if len(span) != 2 or not span[0] <= 0 <= span[1]:
            raise InputError(
                "give [least, most] in millimetres from the taught origin, which must lie "
                f"between them, as in [-2, 2]; not {span}"
            )
        return span
