"""What the χ² and bivariate tests share: the checks on the samples, and the form of a verdict."""

from dataclasses import dataclass
from typing import Any

from ladderlab.analysis.result import TTestResult, Verdict
from ladderlab.analysis.verdict import RARE, small_class


@dataclass(frozen=True, eq=False)
class Judged:
    verdict: Verdict
    causes: tuple[str, ...]  # why it is inconclusive; empty otherwise
    warnings: tuple[str, ...]  # what else is amiss
    alpha: float
    counts: tuple[int, int]  # fixed and random traces

    def summary(self, sample_map: Any = None, limit: int = 50) -> dict[str, Any]:
        texts = {"causes": list(self.causes), "warnings": list(self.warnings)}
        return {"verdict": self.verdict, **texts, "alpha": self.alpha}


def judged(leak: bool, faults: list[str], health: TTestResult, least: int) -> Judged:
    """`health` is the t-test of the same traces, and `least` the smallest class for this test."""
    faults = [*health.unsound, *faults]
    if min(health.counts) < least:
        faults.insert(0, small_class(health.counts, f"this test needs {least}"))
    rare = tuple(warning for warning in health.warnings if RARE in warning)
    if leak:
        return Judged("leak", (), (*faults, *rare), health.alpha, health.counts)
    verdict: Verdict = "inconclusive" if faults else "no-leak"
    return Judged(verdict, tuple(faults), rare, health.alpha, health.counts)
