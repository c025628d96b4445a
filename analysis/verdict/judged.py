"""What the results of the t-test, the χ² test and the bivariate test have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from ladderlab.analysis.verdict.faults import Mask
from ladderlab.analysis.verdict.judgement import Evidence, Judgement, Leak, Verdict, judge
from ladderlab.tracesets.coverage import ONLY_IDLE, Coverage
from ladderlab.tracesets.doubts import Blocks, Doubt, DoubtKind
from ladderlab.tracesets.samplemap import SampleMap


@dataclass(frozen=True, eq=False)
class Places:
    """What is known of the tested samples, beside their values."""

    sample_map: SampleMap | None = None
    exact: bool = False  # no instrument touched them, so a value far out is the target's own
    skipped: Mask | None = None  # some runs did not execute these, so they are not judged
    first: int = 0  # the first one's number, if they are a part of longer traces

    def within(self, part: range) -> "Places":
        skipped = None if self.skipped is None else self.skipped[part.start : part.stop]
        return Places(None, self.exact, skipped, part.start)


@dataclass(frozen=True, eq=False, kw_only=True)
class Judged(ABC):
    """A test's figures. Its verdict is that of this test alone, unless it was given `overall`."""

    test: ClassVar[str]

    alpha: float
    counts: tuple[int, int]  # fixed and random traces
    leaking: Mask = field(repr=False)  # its last axis is the samples
    doubts: tuple[Doubt, ...]
    overall: Judgement | None = field(default=None, repr=False)

    @abstractmethod
    def leaks(self, sample_map: SampleMap | None = None, limit: int = 50) -> list[dict[str, Any]]:
        """Up to `limit` leaks, strongest first."""

    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """The numbers of the summary, as strict JSON."""

    def _in_idle_gap(self, gap: int) -> str | None:
        """The size of the difference in the first `gap` samples, if the classes differ there."""
        return "past the threshold" if self.leaking[..., :gap].any() else None

    def evidence(self, sample_map: SampleMap | None = None, limit: int = 50) -> Evidence:
        doubts = [ONLY_IDLE] if sample_map and sample_map.misses_computation else []
        if (gap := sample_map.idle_gap if sample_map else 0) and (size := self._in_idle_gap(gap)):
            doubts.append(bench_fault(size, leaks_after=bool(self.leaking[..., gap:].any())))
        leaks = tuple(Leak("power", facts) for facts in self.leaks(sample_map, limit))
        return Evidence(leaks, (*doubts, *self.doubts), self.test, self, sample_map)

    @cached_property
    def judgement(self) -> Judgement:
        return self.overall or judge([self.evidence(limit=1)], Coverage())

    @property
    def verdict(self) -> Verdict | None:
        return self.judgement.verdict

    @property
    def causes(self) -> tuple[str, ...]:
        return self.judgement.causes

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.judgement.warnings

    def summary(self, sample_map: SampleMap | None = None, limit: int = 50) -> dict[str, Any]:
        """The result as strict JSON, in which an infinite t is 1e308."""
        summary = self.judgement.to_json() | self.figures()
        return summary | {"leaks": self.leaks(sample_map, limit) or summary["leaks"][:limit]}


def bench_fault(size: str, leaks_after: bool) -> Doubt:
    """A leak in the computation still stands. One in the idle gap alone does not."""
    return Doubt(
        DoubtKind.BENCH_FAULT,
        Blocks.NO_LEAK if leaks_after else Blocks.LEAK,
        "a fault of the bench: the classes differ in the idle gap before the computation "
        f"({size}), so differences after it may not be the target's. Check the supply, "
        "its decoupling and the probe's ground",
    )
