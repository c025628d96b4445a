"""The swaps of one trace, with no profiling (Genêt and Kaluđerović, ePrint 2022/364)."""

from collections.abc import Iterator
from dataclasses import replace

from ladderlab.analysis.attacks.options import Options
from ladderlab.analysis.attacks.result import Guess
from ladderlab.analysis.attacks.swaps import Layout, choose, is_masked
from ladderlab.analysis.attacks.swaps.readings import SwapReading, ranked, readings
from ladderlab.analysis.attacks.swaps.splits import find_splits
from ladderlab.analysis.attacks.view import View
from ladderlab.analysis.conditioning.alignment import jitter

_MOST_APART = 64  # samples, once the steps have been aligned
_APART = (
    "the steps are far out of line, and their shifts would pass for swaps: "
    "add --preprocess align:max_shift=N"
)


def attack(view: View, options: Options) -> Guess:
    layout = Layout.of(view)
    layout.require_steps("cluster")
    steps = layout.first_run()

    def searches() -> Iterator[list[SwapReading]]:
        # A step is full of two-valued carries, so a map that marks the swap saves much doubt.
        if layout.in_swap is not None and not layout.in_swap.all():
            yield readings(ranked(find_splits(steps * layout.in_swap), steps), is_masked(view))
        yield readings(ranked(find_splits(steps), steps), is_masked(view))

    guess = choose(searches(), layout, options)
    long_rows = view.rows_are_steps and layout.samples > 3 * _MOST_APART
    if long_rows and not guess.failure and jitter(steps[:64]) > _MOST_APART:
        return replace(guess, failure=_APART)
    return guess
