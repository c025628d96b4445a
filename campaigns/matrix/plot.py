"""The matrix as a heat map: the darker a cell, the fewer traces it took."""

import textwrap
from typing import TYPE_CHECKING

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

if TYPE_CHECKING:
    from ladderlab.campaigns.matrix.table import Table

_HELD, _UNMEASURED = "#dbe9f4", "white"
_COLUMN, _ROW = 1.05, 0.32  # inches


def heat_map(table: "Table") -> Figure:
    """A panel for each scheme, downwards, and target, across."""
    matrix, tables, schemes = table.matrix, table.tables, table.schemes
    width = 3.2 + len(tables) * max(3.8 if len(tables) == 1 else 6.4, _COLUMN * len(matrix.columns))
    caption = textwrap.fill(table.caption, int(15 * width))
    height = len(schemes) * (0.75 + _ROW * len(matrix.rows)) + 0.45 + 0.13 * caption.count("\n")
    figure = Figure((width, height + 0.13), dpi=110, layout="constrained")
    panels = figure.subplots(len(schemes), len(tables), squeeze=False)
    most = max(10, *(cell.needed or 1 for part in tables for cell in part.cells.values()))
    colours = ListedColormap([colormaps["YlOrRd_r"](i / 300) for i in range(256)])
    scale = LogNorm(1, most)
    for across, scheme in zip(panels, schemes, strict=True):
        for axes, part in zip(across, tables, strict=True):
            if scheme not in part.matrix.schemes:
                axes.set_axis_off()
                continue
            _draw(axes, part, scheme, colours, scale)
            axes.tick_params(labelleft=part is table.having(scheme)[0])
    bar = ScalarMappable(scale, colours)
    figure.colorbar(bar, ax=panels, label="traces needed", aspect=4 * height, format="%d")
    figure.supxlabel(caption, size=8, color="0.3", parse_math=False)
    return figure


def _draw(axes: Axes, table: "Table", scheme: str, colours: ListedColormap, scale: LogNorm) -> None:
    matrix = table.matrix
    for y, row in enumerate(matrix.rows):
        for x, column in enumerate(matrix.columns):
            cell = table.cells[scheme, row, column]
            level = None if cell.needed is None else float(scale(cell.needed))
            fill = colours(level) if level is not None else _HELD if cell.measured else _UNMEASURED
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc=fill, ec="white", lw=1.5))
            ink = "white" if level is not None and level < 0.45 else "0.1"
            size = 7.5 if level is None else 9
            axes.text(x, y, cell.text, ha="center", va="center", color=ink, size=size)
    axes.set(xlim=(-0.5, len(matrix.columns) - 0.5), ylim=(len(matrix.rows) - 0.5, -0.5))
    axes.set_xticks(range(len(matrix.columns)), map(table.heading, matrix.columns), size=9)
    axes.set_yticks(range(len(matrix.rows)), matrix.rows, size=9)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.set_title(table.title(scheme), loc="left", size=11, weight="bold")
