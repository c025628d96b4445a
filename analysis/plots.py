"""Figures of traces and t-tests. They need neither pyplot nor a display: call `savefig`."""

import textwrap
from collections.abc import Mapping
from itertools import cycle, groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter
from numpy.typing import ArrayLike, NDArray

from ladderlab import InputError
from ladderlab.analysis.phrases import VERDICTS
from ladderlab.analysis.result import TTestResult
from ladderlab.analysis.welch import CLASSIC_THRESHOLD
from ladderlab.tracesets.samplemap import SampleMap

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, _SKY, RED, _GREEN, _ORANGE = "#0072b2", "#56b4e9", "#d55e00", "#009e73", "#e69f00"
_SERIES = (BLUE, RED, _GREEN, "#cc79a7", _ORANGE, _SKY)
CLASSIC: dict[str, Any] = {"color": "0.25", "linestyle": ":", "linewidth": 1.1}
_CORRECTED: dict[str, Any] = {"color": RED, "linestyle": "--", "linewidth": 1.1}
_BINS = 1500
_PANELS_ACROSS = 3


def envelope(values: NDArray[Any], bins: int = _BINS) -> tuple[NDArray[Any], NDArray[Any]]:
    """A line of at most 2 × `bins` points through each bin's lowest and highest value."""
    if len(values) <= 2 * bins:
        return np.arange(len(values)), values
    starts = np.arange(bins, dtype=np.int64) * len(values) // bins
    ends = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    return np.repeat(starts + len(values) // (2 * bins), 2), np.column_stack(ends).ravel()


def trace_figure(
    trace: ArrayLike,
    sample_map: SampleMap | None = None,
    *,
    title: str = "",
    ylabel: str = "ADC code",
    note: str = "",
) -> Figure:
    """One trace with the ladder steps marked, as in Figure 8.2 of Koppermann's thesis."""
    values = np.asarray(trace)
    if values.ndim != 1 or len(values) == 0:
        raise InputError(f"a trace is one row of samples, not of shape {values.shape}")
    figure = new_figure(10, 3.4, note)
    axes = figure.subplots()
    axes.plot(*envelope(values), color=BLUE, linewidth=0.5)
    _sample_axis(axes, len(values), sample_map, labels=10)
    axes.set_xlabel("sample")
    axes.set_ylabel(ylabel, parse_math=False)
    axes.set_title(title, parse_math=False)
    return figure


def ttest_figure(
    results: Mapping[str, TTestResult],
    sample_maps: Mapping[str, SampleMap | None] | None = None,
    *,
    note: str = "",
) -> Figure:
    """The tests side by side, a row per order, as in Figure 8.3 of Koppermann's thesis."""
    _require(results)
    across = 2 if len(results) == 4 else min(len(results), _PANELS_ACROSS)
    orders = max(len(result.t) for result in results.values())
    rows = -(-len(results) // across) * orders
    figure = new_figure(max(8, 4.6 * across), 1.2 + 2.7 * rows, note)
    grid = figure.add_gridspec(rows, across)
    keys = {
        f"±{CLASSIC_THRESHOLD}": Line2D([], [], **CLASSIC),
        "corrected threshold": Line2D([], [], **_CORRECTED),
    }
    for index, (name, result) in enumerate(results.items()):
        band, column = divmod(index, across)
        for row, (t, threshold) in enumerate(zip(result.t, result.thresholds, strict=True)):
            axes = figure.add_subplot(grid[band * orders + row, column])
            view = None if result.conditioned_t is None else result.conditioned_t[row]
            keys |= _draw_t(axes, t, threshold, view)
            _sample_axis(
                axes, len(t), (sample_maps or {}).get(name), labels=min(7, 8 // across + 1)
            )
            axes.set_ylabel("t" if orders == 1 else f"t, order {row + 1}")
            if row == 0:
                axes.set_title(_heading(name, result), parse_math=False, fontsize=10)
            if row == len(result.t) - 1:
                axes.set_xlabel("sample")
    figure.legend(
        keys.values(), keys.keys(), loc="outside upper center", ncols=len(keys), frameon=False
    )
    return figure


def growth_figure(results: Mapping[str, TTestResult], *, note: str = "") -> Figure:
    """Max |t| against the number of traces. A leak grows as the root of it; noise stays flat."""
    _require(results)
    figure = new_figure(9, 4.2, note)
    axes = figure.subplots()
    curves = [np.array(r.growth or [(r.traces, r.max_t)], float).T for r in results.values()]
    levels = [r.threshold for r in results.values()]
    drawn = np.concatenate([[CLASSIC_THRESHOLD], levels, *(peaks for _, peaks in curves)])
    drawn = drawn[np.isfinite(drawn) & (drawn > 0)]
    top = 1.3 * drawn.max()
    keys = []
    for (name, result), (counts, peaks), colour in zip(results.items(), curves, cycle(_SERIES)):
        (line,) = axes.plot(counts, np.minimum(peaks, top), ".-", color=colour, markersize=4)
        keys.append((line, f"{name}: {VERDICTS[result.verdict]}"))
        if (infinite := np.isinf(peaks)).any():
            (line,) = axes.plot(counts[infinite], [top] * infinite.sum(), "^", color=colour)
            keys.append((line, f"{name}: infinite"))
    keys.append((axes.axhline(CLASSIC_THRESHOLD, **CLASSIC), str(CLASSIC_THRESHOLD)))
    lines = [axes.axhline(level, color="0.25", linestyle="--", linewidth=1.1) for level in levels]
    keys.append((lines[0], "threshold at the last count"))
    axes.set(xlabel="traces", ylabel="max |t|", yscale="log", ylim=(drawn.min() / 1.3, 1.1 * top))
    axes.set_xlim(left=0)
    if top < 1000 * drawn.min():
        ticks = np.outer(10.0 ** np.arange(-3, 4), [1, 2, 3, 5]).ravel()
        axes.set_yticks(ticks[(ticks >= drawn.min() / 1.3) & (ticks <= top)])
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    handles, labels = zip(*keys, strict=True)
    # The labels are set afterwards, because older legends drop those that start with "_".
    legend = axes.legend(
        handles, ["."] * len(keys), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    return figure


def _require(results: Mapping[str, TTestResult]) -> None:
    if not results:
        raise InputError("there are no results to plot")


def new_figure(width: float, height: float, note: str) -> Figure:
    figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
    if note:
        # Matplotlib's own wrapping would parse the text as mathematics.
        lines = textwrap.fill(note, int(14 * width))
        figure.supxlabel(lines, x=0.01, ha="left", fontsize=9, color="0.3", parse_math=False)
    return figure


def _heading(name: str, result: TTestResult) -> str:
    peak = f"{result.max_t:.1f}" if result.max_t < 1e5 else f"{result.max_t:.2g}"
    # Never broken: a line that began "leak detected" would read as the opposite.
    verdict = VERDICTS[result.verdict].replace(" ", "\xa0")
    title = textwrap.fill(f"{name}: {verdict}", 48).replace("\xa0", " ")
    view = result.conditioned
    return (
        f"{title}\n"
        f"max |t| {peak.replace('inf', '∞')}, threshold {result.threshold:.3g}, "
        f"{result.traces:,} traces"
    ) + (f"\nconditioned: max |t| {view['max_t']:.3g}" if view else "")


def _draw_t(
    axes: Axes, t: NDArray[np.float64], threshold: float, conditioned: NDArray[np.float64] | None
) -> dict[str, Line2D]:
    """Draw one order. Returns the legend's entries for what is drawn beside the raw t."""
    drawn = [t] if conditioned is None else [t, conditioned]
    peak = max(np.abs(line).max(initial=0, where=np.isfinite(line)) for line in drawn)
    edge = 1.15 * max(peak, CLASSIC_THRESHOLD, threshold if np.isfinite(threshold) else 0)
    x, y = envelope(t)
    marker = "." if len(t) <= 50 else ""
    axes.plot(x, np.clip(y, -edge, edge), color=_SKY, linewidth=0.6, marker=marker)
    for sign in (1, -1):
        axes.axhline(sign * CLASSIC_THRESHOLD, **CLASSIC)
        axes.axhline(sign * threshold, **_CORRECTED)
    axes.set_ylim(-1.08 * edge, 1.08 * edge)
    keys = {}
    if conditioned is not None:
        x, y = envelope(conditioned.clip(-edge, edge))
        (keys["conditioned view"],) = axes.plot(x, y, color=_GREEN, linewidth=0.6, zorder=1.5)
    for label, where, height, symbol, colour in (
        ("t = +∞", t == np.inf, edge, "^", RED),
        ("t = −∞", t == -np.inf, -edge, "v", RED),
        ("no t", np.isnan(t), 0, "x", _ORANGE),
    ):
        if where.any():
            x, hit = envelope(where)
            (keys[label],) = axes.plot(x[hit], [height] * hit.sum(), symbol, color=colour, zorder=3)
    return keys


def _sample_axis(axes: Axes, samples: int, sample_map: SampleMap | None, labels: int) -> None:
    """Shade every other step, and name about `labels` of them above the plot."""
    axes.set_xlim(-0.5, samples - 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(labels + 1, integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if sample_map is None:
        return
    if len(sample_map) != samples:
        raise InputError(f"the sample map covers {len(sample_map)} samples, the trace {samples}")
    runs = groupby(sample_map.spans, lambda s: s.region if s.step is None else f"step {s.step}")
    names, starts = zip(*((name, next(spans).start) for name, spans in runs), strict=True)
    bounds = np.array([*starts, samples]) - 0.5
    shaded = list(zip(bounds[1:-1:2], np.diff(bounds)[1::2], strict=True))
    axes.broken_barh(
        shaded, (0, 1), transform=axes.get_xaxis_transform(), facecolor="0.93", zorder=0
    )
    middles = (bounds[:-1] + bounds[1:]) / 2
    named: list[int] = []
    for index in sorted(range(len(names)), key=lambda i: not names[i].startswith("step")):
        if (np.abs(middles[named] - middles[index]) >= 0.7 * samples / labels).all():
            named.append(index)
    above = axes.secondary_xaxis("top")
    above.set_xticks(middles[named], [names[i] for i in named], parse_math=False, fontsize=9)
    above.tick_params(length=0 if len(named) == len(names) else 3)
