"""The fixed-against-random t-test, on a whole set or batch by batch."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from ladderlab import InputError
from ladderlab.analysis.batches import ArrayFeed
from ladderlab.analysis.examining import class_counts, examine, soundness
from ladderlab.analysis.inputs import Rails, as_batch, as_groups, check_alpha
from ladderlab.analysis.moments import MAX_TRACES, Moments
from ladderlab.analysis.result import TTestResult
from ladderlab.analysis.threads import usable_cores
from ladderlab.analysis.verdict import Coverage, Doubt, judge
from ladderlab.analysis.verdict.faults import Mask, small_class
from ladderlab.analysis.verdict.judged import Places
from ladderlab.analysis.views import Views
from ladderlab.tracesets.traceset import TraceSet


class TTest:
    """Welch's t-test of orders 1 to `order`, as an accumulator.

    >>> test = TTest(samples=1000, dtype="int16", order=2)
    >>> for traces, groups in batches:
    ...     test.update(traces, groups)
    >>> test.result().verdict

    `alpha` holds for one look: stopping as soon as a result says "leak" raises false alarms.
    It sees each trace once, so it has no conditioned view: for measured traces, use `ttest`.
    """

    def __init__(
        self, samples: int, dtype: DTypeLike, order: int = 1, rails: Rails | None = None
    ) -> None:
        self._moments = Moments(2, samples, dtype, order, rails)

    @property
    def counts(self) -> tuple[int, int]:
        """Fixed and random traces so far."""
        return class_counts(self._moments)

    def update(self, traces: ArrayLike, groups: ArrayLike) -> None:
        """Add traces × samples, each labelled 0 (fixed) or 1 (random)."""
        moments = self._moments
        tile = as_batch(traces, moments.samples, moments.dtype)
        if int(moments.counts[:, 0].sum()) + len(tile) > MAX_TRACES:
            raise InputError(f"a test takes at most {MAX_TRACES} traces")
        moments.add(tile, as_groups(groups, len(tile)))

    def merge(self, other: "TTest") -> None:
        """Add all that `other` has seen."""
        self._moments.merge(other._moments)

    def result(self, alpha: float = 1e-5, exact: bool = False) -> TTestResult:
        """`exact` traces passed through no instrument, so a value far out is the target's own."""
        return examine(self._moments, alpha, Places(exact=exact))

    def soundness(self, alpha: float, places: Places, least: int) -> tuple[list[Doubt], Mask]:
        """The doubts of a test that needs `least` traces a class, and the samples it cannot use."""
        doubts, unusable = soundness(self._moments, alpha, places)
        if min(self.counts) < least:
            doubts.insert(0, small_class(self.counts, f"this test needs {least}"))
        return doubts, unusable

    def save(self, path: str | Path) -> None:
        self._moments.save(path, {"groups": None})

    def restore(self, path: str | Path) -> None:
        """Take up the state that a test with the same settings saved."""
        self._moments, _ = self._moments.restored(path, {"groups": None})


def ttest(
    traces: Any,
    groups: ArrayLike,
    order: int = 1,
    *,
    alpha: float = 1e-5,
    rails: Rails | None = None,
    threads: int | None = None,
) -> TTestResult:
    """Test traces × samples for a difference between groups 0 (fixed) and 1 (random).

    `traces` is an array, a memory map or an HDF5 dataset, and is read a tile at a time.
    Orders 1 to `order` are tested, at an overall false-alarm rate of `alpha`.
    `rails` are the ADC's lowest and highest value; without them clipping is inferred.
    Traces that need it are tested in a conditioned view too.
    """
    check_alpha(alpha)
    if isinstance(traces, TraceSet):
        raise InputError("ttest takes an array: test a file with ladderlab.campaigns.tvla.tvla")
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    feed = ArrayFeed(traces)
    read = partial(feed.read, threads=threads or usable_cores())
    labels = as_groups(groups, feed.traces)
    found = Views(read, labels, feed.samples, feed.dtype, rails, order, alpha, Places()).evidence()
    result = found[0].result
    assert isinstance(result, TTestResult)
    return replace(result, overall=judge(found, Coverage()), alpha=float(alpha), growth=())
