"""A scan's heat map."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ladderlab.analysis.plots import new_figure

_MARKS: dict[str, dict[str, Any]] = {
    "under the threshold": {"marker": ".", "color": "0.7"},
    "clipped": {"marker": "x", "color": "#d55e00"},
    "best": {"marker": "o", "color": "black", "markerfacecolor": "none", "markersize": 13},
}
_CEILING = 1e6  # an infinite t would leave no colours for the rest


def _edges(centres: Sequence[float], other: Sequence[float]) -> NDArray[np.float64]:
    pitch = next((axis[1] - axis[0] for axis in (centres, other) if len(axis) > 1), 1.0)
    return np.linspace(centres[0] - pitch / 2, centres[-1] + pitch / 2, len(centres) + 1)


def heat_map(scan: Mapping[str, Any]) -> Figure:
    """Max |t| over the grid, from what scan.json holds. Points not yet measured are grey."""
    xs, ys, points, best = scan["grid"]["x"], scan["grid"]["y"], scan["points"], scan["best"]
    values = np.full((len(ys), len(xs)), np.nan)
    for point in points:
        values[ys.index(point["y"]), xs.index(point["x"])] = min(point["max_t"], _CEILING)
    note = "A scan locates a leak, and gives no verdict."
    if not scan["complete"]:
        note += f" Unfinished: {len(points):,} of {values.size:,} points."
    if scan["simulated"]:
        note += f" Simulated: {scan['model']}."
    figure = new_figure(7, 6.4, note)
    axes = figure.subplots()
    colours = colormaps["viridis"].with_extremes(bad="0.9")
    # At least twice the quietest point, so that a map of mere noise looks flat.
    top = max(float(np.nanmax(values)), 2 * float(np.nanmin(values)), 1.0)
    mesh = axes.pcolormesh(_edges(xs, ys), _edges(ys, xs), values, cmap=colours, vmin=0, vmax=top)
    figure.colorbar(mesh, label=f"max |t| of {scan['campaign']['traces']:,} traces")
    marked = {
        "under the threshold": [point for point in points if not point["stands_out"]],
        "clipped": [point for point in points if "clipped_record" in point["faults"]],
        "best": [best] if best else [],
    }
    for name, chosen in marked.items():
        if chosen:
            style = {"markersize": min(6.0, 120 / max(values.shape)), **_MARKS[name]}
            label = name
            if name == "best":
                label += f": x = {best['x']:g}, y = {best['y']:g}"
            elif name != "clipped":
                label += f" of {scan['threshold']:.1f}"
            places = ([point[axis] for point in chosen] for axis in "xy")
            axes.plot(*places, linestyle="none", label=label, **style)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    axes.set(aspect="equal", xlabel="x (mm from the origin)", ylabel="y (mm from the origin)")
    figure.suptitle(f"{scan['name']}, {scan['variant']}", parse_math=False)
    return figure
