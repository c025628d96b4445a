"""A verdict with all that qualifies it: where the traces came from and what they cover."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab.analysis import TTestResult
from ladderlab.analysis.welch import CLASSIC_THRESHOLD
from ladderlab.campaigns.display import outcome_card, results_cards
from ladderlab.campaigns.spec.campaign import Campaign
from ladderlab.tracesets.samplemap import ONLY_IDLE, SampleMap
from ladderlab.tracesets.traceset import TraceSet

_BENCH_FAULT = (
    "a fault of the bench: the classes differ in the idle gap before the computation "
    "(|t| up to {peak:.1f}), so differences after it may not be the target's. Check the supply, "
    "its decoupling and the probe's ground"
)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one variant, or one file, showed. Making one withdraws a verdict that cannot stand."""

    summary: dict[str, Any]  # its object in results.json
    ttest: TTestResult | None = None  # None after a timing leak, and for the attack test
    sample_map: SampleMap | None = field(default=None, repr=False)
    trace: NDArray[Any] | None = field(default=None, repr=False)  # the first one, raw
    trace_map: SampleMap | None = field(default=None, repr=False)  # which is its own
    listing: Sequence[Mapping[str, Any]] = field(default=(), repr=False)  # of a user's firmware

    def __post_init__(self) -> None:
        if self.ttest is None:
            return
        doubts, leaks = _doubts(self.summary, self.ttest, self.sample_map)
        said = *self.ttest.causes, *self.ttest.warnings
        if not (doubts := [doubt for doubt in doubts if doubt not in said]):
            return
        if leaks:
            result = replace(self.ttest, warnings=(*doubts, *self.ttest.warnings))
        else:
            causes = *doubts, *self.ttest.causes
            nowhere = np.zeros_like(self.ttest.leaking)
            result = replace(self.ttest, verdict="inconclusive", causes=causes, leaking=nowhere)
        object.__setattr__(self, "ttest", result)
        object.__setattr__(self, "summary", self.summary | result.summary(self.sample_map))

    @property
    def verdict(self) -> str | None:
        verdict: str | None = self.summary["verdict"]
        return verdict

    @property
    def bench_faults(self) -> list[str]:
        """What the idle gap showed, if anything."""
        said = *self.summary["causes"], *self.summary["warnings"]
        return [text for text in said if text.startswith(_BENCH_FAULT.partition(":")[0])]

    def _repr_html_(self) -> str:
        return outcome_card(self)


def _doubts(
    summary: Mapping[str, Any], result: TTestResult, sample_map: SampleMap | None
) -> tuple[list[str], bool]:
    """What rules out "no-leak" beyond the t-test's own checks, and whether a leak still stands."""
    leaks = result.verdict == "leak"
    doubts = [] if leaks else [*(summary.get("coverage") or {}).get("blind_spots", ())]
    if sample_map is None:
        return doubts, leaks
    if not leaks and sample_map.misses_computation:
        doubts.append(ONLY_IDLE)
    if end := sample_map.idle_gap:
        t = np.nan_to_num(result.t[:, :end], posinf=1e100, neginf=-1e100)
        # A mean of t has a variance of at most 1, however the samples correlate. It finds an
        # offset that is too faint for any one of the gap's few samples.
        if result.leaking[:, :end].any() or abs(t[0].mean()) > CLASSIC_THRESHOLD:
            doubts.append(_BENCH_FAULT.format(peak=min(np.abs(t).max(), 1e6)))
            leaks = leaks and bool(result.leaking[:, end:].any())
    return [*dict.fromkeys(doubts)], leaks


@dataclass(frozen=True, eq=False)
class Results:
    """A finished campaign."""

    campaign: Campaign
    folder: Path
    variants: dict[str, Outcome]

    @property
    def unmet(self) -> list[str]:
        """The variants whose verdict is not the one that they `expect`."""
        return [
            name
            for name, variant in self.campaign.variants.items()
            if variant.expect not in (None, self.variants[name].verdict)
        ]

    def _repr_html_(self) -> str:
        return results_cards(self)


def qualified(summary: Mapping[str, Any], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A summary, with what the traces' attributes say of them. None stands for not known."""
    simulated = attributes.get("simulated")
    return {
        **summary,
        "simulated": bool(simulated),
        "origin": "unknown" if simulated is None else "simulated" if simulated else "measured",
        "model": attributes.get("model"),
        "coverage": attributes.get("coverage"),
        "provenance": attributes.get("provenance"),
    }


def fault_counts(*files: TraceSet, limit: int | None = None) -> dict[str, int]:
    """What a bench counted while it captured these traces, or the first so many of each file."""
    total = Counter[str]()
    for file in files:
        counts = file.columns["faults"]()[:limit].sum(axis=0, dtype=np.int64).tolist()
        total.update(dict(zip(file.attributes["fault_names"].split(), counts, strict=True)))
    return dict(total)


def untested(traces: int, samples: int) -> dict[str, Any]:
    """The summary of traces that had no t-test."""
    blank = dict.fromkeys(("verdict", "max_t", "threshold"))
    return blank | {"traces": traces, "samples": samples, "leaks": []}
