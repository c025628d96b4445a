"""From the moments of two classes to a verdict. docs/verdicts.md states the rules."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from ladderlab.analysis.clipping import BAD_SHARE, find_clipping
from ladderlab.analysis.inputs import check_alpha
from ladderlab.analysis.moments import Moments
from ladderlab.analysis.result import TTestResult, Verdict
from ladderlab.analysis.welch import (
    CLASSIC_THRESHOLD,
    MINIMUM_CLASS,
    Welch,
    detectable_effect,
    welch,
)
from ladderlab.analysis.wild import many_wild, one_wild

Mask = NDArray[np.bool_]

# What can be wrong with samples or traces, in the same words for every test.
NOT_FINITE = "with NaN, infinite or out-of-range values"
DEAD = "dead, with one value in every trace"
WILD = "with a wild value, whose variance could hide any leak"
RARE = "with a rare value of the target's own, which widens the spread that a leak must pass"
CLIPPED = f"clipped in over {BAD_SHARE:.0%} of a class"
BLANK = "blank, with one value at every sample"
NARROW = "over the threshold, but too narrowly for classes of these sizes"
POWERLESS = "the classes are too small to show any leak at this alpha"


def _compare(moments: Moments, cells: Sequence[int], columns: slice) -> Iterator[Welch]:
    """Each order's test of the even cells against the odd ones."""
    fixed, random = moments.of(cells[0::2], columns), moments.of(cells[1::2], columns)
    return (welch(fixed, random, order) for order in range(1, moments.order + 1))


def class_counts(moments: Moments) -> tuple[int, int]:
    cells = moments.traces()
    return sum(cells[0::2]), sum(cells[1::2])


def max_t(moments: Moments) -> float:
    """The largest |t| so far, without judging it. Each class needs two traces."""
    cells = range(len(moments.counts))
    tests = (test for columns in moments.stripes() for test in _compare(moments, cells, columns))
    return max(float(np.fmax.reduce(np.abs(test.t), initial=0)) for test in tests)


def _classic_samples(moments: Moments) -> int | None:
    """Goodwill et al., 2011: both halves pass 4.5 at the same sample, with the same sign."""
    if len(moments.counts) < 4 or min(moments.traces()) < 2:
        return None
    found = 0
    for columns in moments.stripes():
        a, b = (
            np.array([test.t for test in _compare(moments, half, columns)])
            for half in ((0, 1), (2, 3))
        )
        agree = (np.minimum(a, b) > CLASSIC_THRESHOLD) | (np.maximum(a, b) < -CLASSIC_THRESHOLD)
        found += int(np.count_nonzero(agree.any(axis=0)))
    return found


class _Evidence:
    """What each sample shows, gathered a stripe at a time to keep temporaries small."""

    def __init__(self, moments: Moments, level: float) -> None:
        shape = moments.order, moments.samples
        self.moments, self.level, self.counts = moments, level, class_counts(moments)
        self.t = np.full(shape, np.nan)
        self.passed, self.firm = np.zeros(shape, bool), np.zeros(shape, bool)
        self.nan, self.dead, self.touched, self.clipped, self.gross = np.zeros((5, shape[1]), bool)
        self.wild = np.zeros(shape[1], bool)
        self.by_chance = 0.0
        self.effect = detectable_effect(self.counts, level)
        if min(self.counts) < 2:
            return
        noise, ends = np.empty(moments.samples), moments.ends()
        for columns in moments.stripes():
            for test in _compare(moments, range(len(moments.counts)), columns):
                self._record(test, columns)
                if test.order == 1:
                    noise[columns] = np.sqrt(np.maximum(*test.variances))
                    self.dead[columns] = (noise[columns] == 0) & (test.difference == 0)
                    # A rail turns unequal noise into unequal means, but Gaussian noise moves
                    # them by at most 0.68 of the clipped σ. More than 1 is no artefact.
                    self.gross[columns] = np.abs(test.difference) > noise[columns]
                    with np.errstate(all="ignore"):
                        both = test.fixed.joined(test.random)
                    # A small class that leaks plainly is a far tail too.
                    many = many_wild(moments, both, columns, ends) & ~self.firm[0, columns]
                    self.wild[columns] = one_wild(moments, both, columns) | many
        self.nan[:] = np.isnan(self.t).any(axis=0)
        self.touched, self.clipped = find_clipping(moments, self.counts, noise)
        self.clipped &= ~self.nan
        self.dead &= ~self.clipped | (moments.extremes[0, 0] == 0)  # zeros are padding, not a rail
        self.clipped &= ~self.dead
        self.wild &= ~(self.nan | self.clipped)

    def _record(self, test: Welch, columns: slice) -> None:
        row = test.order - 1
        self.t[row, columns] = test.t
        self.passed[row, columns] = passed = test.passes(self.level)
        if passed.any():
            self.firm[row, columns][passed] = test.take(passed).holds_up(self.level)
        live = np.flatnonzero(test.variances[0] + test.variances[1] > 0)
        if len(live):  # the tail varies slowly with the degrees of freedom, so a few will do
            freedom = test.take(live[:: max(1, len(live) // 128)]).degrees_of_freedom()
            self.by_chance += len(live) * 2 * special.stdtr(freedom, -CLASSIC_THRESHOLD).mean()

    def leaking(self) -> Mask:
        leaking: Mask = self.firm & ~self.clipped
        leaking[0] |= self.firm[0] & self.gross
        return leaking

    def peak(self, row: int, among: Mask | None) -> tuple[float, float]:
        """One order's largest |t|, among the given samples, and the threshold at that sample."""
        size = np.abs(self.t[row])
        size[np.isnan(size) if among is None else ~among] = -1
        sample = int(size.argmax())
        if size[sample] <= 0 and (size[sample] < 0 or self.dead[sample]):
            return 0.0, float(-special.ndtri(self.level / 2))
        cells = range(len(self.moments.counts))
        test = list(_compare(self.moments, cells, slice(sample, sample + 1)))[row]
        return float(size[sample]), float(test.thresholds(self.level)[0])

    def unsound(self) -> list[str]:
        """The faults of the traces themselves, which rule out "no-leak" for any test of them."""
        blank = int(self.moments.blank)
        samples = (
            (self.nan, NOT_FINITE),
            (self.dead, DEAD),
            (self.clipped, CLIPPED if self.moments.rails else f"{CLIPPED}, by the look of it"),
            (self.wild, WILD),
        )
        return [f"{counted(blank, 'trace')} {BLANK}"] * bool(blank) + describe_faults(*samples)

    def faults(self, leaking: Mask) -> list[str]:
        """Everything that rules out "no-leak"."""
        faults = []
        small = min(self.counts)
        short = [k for k in range(1, len(self.t) + 1) if small < MINIMUM_CLASS[k]]
        if short:
            needs = ", ".join(f"order {k} needs {MINIMUM_CLASS[k]}" for k in short)
            faults.append(small_class(self.counts, needs))
        elif self.effect is None:
            faults.append(POWERLESS)
        judged = slice(0, short[0] - 1 if short else None)
        doubtful = np.asarray((self.passed & ~self.firm)[judged].any(axis=0) & ~leaking.any())
        hidden = self.clipped & self.firm.any(axis=0) & ~leaking.any(axis=0)
        moved = "over the threshold but clipped, which can move a leak between orders"
        return [*faults, *self.unsound(), *describe_faults((hidden, moved), (doubtful, NARROW))]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe_samples(mask: ArrayLike, what: str) -> str:
    samples = np.flatnonzero(mask)
    return f"{counted(len(samples), 'sample')} {what} (first at {samples[0]})"


def describe_faults(*faults: tuple[Mask, str]) -> list[str]:
    return [describe_samples(mask, what) for mask, what in faults if mask.any()]


def small_class(counts: tuple[int, int], needs: str) -> str:
    small = min(counts)
    size = "is empty" if small == 0 else f"has only {counted(small, 'trace')}"
    return f"the {'fixed' if small == counts[0] else 'random'} class {size}: {needs} in each class"


def judge(
    moments: Moments, alpha: float, growth: Sequence[tuple[int, float]] = (), exact: bool = False
) -> TTestResult:
    """`exact` traces passed through no instrument, so a value far out is the target's own."""
    check_alpha(alpha)
    level = alpha / (moments.samples * moments.order)  # Bonferroni: holds however samples correlate
    evidence = _Evidence(moments, level)
    rare = evidence.wild & exact
    evidence.wild &= ~rare
    leaking = evidence.leaking()
    faults = evidence.faults(leaking)
    verdict: Verdict = "leak" if leaking.any() else "inconclusive" if faults else "no-leak"
    warnings = faults if verdict == "leak" else []
    if (grazed := evidence.touched & ~(evidence.clipped | evidence.dead | evidence.nan)).any():
        warnings = [*warnings, describe_samples(grazed, "on a rail in a few traces")]
    warnings = [*warnings, *describe_faults((rare, RARE))]
    leaks = [bool(row.any()) for row in leaking]
    peaks = [evidence.peak(row, leaking[row] if leaks[row] else None) for row in range(len(leaks))]
    deciding = [peak for peak, leak in zip(peaks, leaks, strict=True) if leak] or peaks
    size = np.abs(evidence.t)
    return TTestResult(
        verdict=verdict,
        causes=tuple(faults) if verdict == "inconclusive" else (),
        warnings=tuple(warnings),
        unsound=tuple(evidence.unsound()),
        t=evidence.t,
        leaking=leaking,
        max_t=float(np.fmax.reduce(size, axis=None, initial=0)),
        threshold=max(deciding)[1],
        thresholds=tuple(threshold for _, threshold in peaks),
        alpha=float(alpha),
        detectable_effect=evidence.effect,
        counts=evidence.counts,
        nan_samples=int(np.count_nonzero(evidence.nan)),
        dead_samples=int(np.count_nonzero(evidence.dead)),
        wild_samples=int(np.count_nonzero(evidence.wild)),
        blank_traces=int(moments.blank),
        clipped_samples=int(np.count_nonzero(evidence.clipped)),
        over_4_5=int(np.count_nonzero(size > CLASSIC_THRESHOLD)),
        over_4_5_by_chance=float(evidence.by_chance),
        classic_samples=_classic_samples(moments),
        growth=tuple(growth),
    )
