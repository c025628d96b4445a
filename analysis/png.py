"""Figures as PNG files. This imports no matplotlib, so that a bad name is refused at once."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ladderlab import InputError
from ladderlab.tracesets.disk import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_png(path: str | PathLike[str] | None) -> None:
    """Call this before the work whose result is to be drawn."""
    if path is not None and not (
        Path(path).suffix.lower() == ".png" and Path(path).parent.is_dir()
    ):
        raise InputError(f"cannot draw to {path}: name a .png file in a folder that exists")


def save_png(figure: "Figure", path: Path) -> Path:
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png")
    return path
