"""Leakage detection on stored traces: the t-test, and the χ² and bivariate tests beside it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ladderlab import InputError
from ladderlab.analysis.assessment import Assessment
from ladderlab.analysis.batches import Batches
from ladderlab.analysis.bivariate import BivariateTTest
from ladderlab.analysis.chisquare import BINS, ChiSquare, pilot_bins
from ladderlab.analysis.inputs import check_alpha, check_shape
from ladderlab.analysis.moments import MAX_TRACES
from ladderlab.analysis.png import check_png
from ladderlab.analysis.preprocessing import Pipeline, parse
from ladderlab.analysis.preprocessing.audit import Findings, audit
from ladderlab.analysis.preprocessing.pipeline import history
from ladderlab.campaigns.cluster import COPIES, Cluster, open_cluster
from ladderlab.campaigns.engine.coverage import after_window, between, relabelled
from ladderlab.campaigns.engine.shared import Shared, sharing
from ladderlab.campaigns.engine.tvla_sums import Groups, Remote, joined, sum_here, sum_there
from ladderlab.campaigns.outcome import Outcome, fault_counts, qualified
from ladderlab.campaigns.progress import Progress
from ladderlab.tracesets.arrays import check_not_turned
from ladderlab.tracesets.files import Stored, check_apart
from ladderlab.tracesets.groups import read_groups
from ladderlab.tracesets.join import common_attributes
from ladderlab.tracesets.limits import check_memory, memory_limit
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import Seekable, TraceSet

_SHORTER = "cut the traces shorter, or test fewer orders"
_LABEL_BYTES, _ROW_BYTES = 5, 13  # a trace, at the peak: for its class, and for preprocessing
_TESTS = {"chi_square": "χ² test", "bivariate": "bivariate test"}  # by their keys in a summary


def tvla(
    path: str | PathLike[str],
    random_path: str | PathLike[str] | None = None,
    *,
    groups: str | None = None,
    traces: int | None = None,
    order: int = 1,
    alpha: float = 1e-5,
    preprocess: Pipeline | Sequence[str] = (),
    chi_square: bool = False,
    bivariate: int | None = None,
    plot: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    reading: Reading | None = None,
    cluster: Cluster | str | None = None,
) -> Outcome:
    """Test one labelled file, or a file of the fixed class against one of the random class.

    `groups` names the column or side file with the labels. `traces` limits each file to its first.
    `bivariate` is that test's window. All tests share `alpha`, and give one verdict.
    `cluster` is "local" or a Dask scheduler's address.
    """
    progress = progress or Progress()
    check_alpha(alpha)
    pipeline = preprocess if isinstance(preprocess, Pipeline) else parse(preprocess)
    check_png(plot)
    names = (name for name in (path, random_path) if name is not None)
    stored = [Stored((Path(name),), reading or Reading(), traces) for name in names]
    files = [source.open() for source in stored]
    if len(stored) == 2:
        check_apart(*stored)
        check_not_turned(files[0], files[1], stored[0].reading)
    past = [entry for file in files for entry in history(file)]
    if any(entry.get("split") for entry in (*past, *(step.options for step in pipeline.steps))):
        raise InputError("the steps of one trace are not independent traces: test without split")
    tests = _Tests(order, alpha, chi_square, bivariate, pipeline, past, traces)
    tests.check_size(files)
    source, labels = _labelled(files, groups, traces)
    with open_cluster(cluster, progress) as workers:
        if workers is None:
            outcome = tests.run(source, labels, progress)
        else:
            with sharing(workers, stored) as shared:
                outcome = tests.run_on(workers, shared, source, labels, progress)
    if counted := [f for f in files if "fault_names" in f.attributes and "faults" in f.columns]:
        outcome.summary["faults"] = fault_counts(*counted, limit=traces)
    if plot is not None:
        from ladderlab.campaigns.report.page import (
            plot_ttest,  # matplotlib takes longer than most tests
        )

        plot_ttest(source.path.name, outcome, Path(plot))
    return outcome


@dataclass(frozen=True)
class _Tests:
    """Which tests to run on what, wherever that is done."""

    order: int
    alpha: float
    chi_square: bool
    window: int | None
    pipeline: Pipeline
    past: Sequence[Mapping[str, Any]]
    limit: int | None

    @property
    def _cut(self) -> Pipeline:
        """What the raw traces, which are tested too, have had of the steps."""
        return Pipeline(tuple(step for step in self.pipeline.steps if step.name == "window"))

    def check_size(self, files: Sequence[TraceSet]) -> None:
        """Refuse what cannot fit, from the headers alone."""
        count = sum(min(self.limit or file.traces, file.traces) for file in files)
        if count > MAX_TRACES:
            raise InputError(f"a test takes at most {MAX_TRACES:,} traces, not {count:,}")
        labels = count * (_LABEL_BYTES + _ROW_BYTES * bool(self.pipeline))
        check_memory(f"labelling {count:,} traces", labels, "test fewer with --traces")
        one = replace(files[0], traces=1, columns={})
        self._memory(self._cut.apply(one), labels, others=False)
        self._memory(self.pipeline.tracewise.apply(one), labels, others=True)

    def _memory(self, traces: TraceSet, held: int, others: bool) -> int:
        """The bytes of the sums, if they fit beside those `held`."""
        samples = traces.samples
        check_shape(samples, self.order)
        needed = Assessment.memory(samples, self.order, traces.dtype)
        check_memory(f"testing {samples:,} samples a trace", held + needed, _SHORTER)
        room = memory_limit() - held
        if others and self.chi_square:
            ChiSquare.check_memory(samples, BINS, room - needed)
            needed += ChiSquare.memory(samples)
        if others and self.window is not None:
            BivariateTTest.check_memory(samples, self.window, room - needed)
            needed += BivariateTTest.memory(samples, self.window)
        return needed

    def run_on(
        self, cluster: Cluster, shared: Shared, source: TraceSet, labels: Groups, progress: Progress
    ) -> Outcome:
        if self.pipeline != self.pipeline.tracewise:
            progress.note("this preprocessing learns from all traces, so one worker tests them")
            return cluster.call(self._run_alone, shared, source.attributes, labels)
        remote = Remote(shared, self.limit, self.pipeline, isinstance(source.read, Seekable))
        return self.run(source, labels, progress, (cluster, remote))

    def _run_alone(self, shared: Shared, attributes: Mapping[str, Any], labels: Groups) -> Outcome:
        with shared.opened() as files:
            self.check_size(files)
            source = replace(joined(files, self.limit), attributes=attributes)
            return self.run(source, labels, Progress())

    def run(
        self,
        source: TraceSet,
        labels: Groups,
        progress: Progress,
        there: tuple[Cluster, Remote] | None = None,
    ) -> Outcome:
        altered = self.pipeline != self._cut
        share = self.alpha / (1 + self.chi_square + (self.window is not None) + altered)
        findings, raw = Findings(), None
        if not self.pipeline:
            outcome, others = self._test(source, labels, share, progress, there, "t-test")
            if not (others or self.past):
                return outcome
            _qualify(findings, self.past, ())
            return _combined(outcome, others, raw, findings, self.alpha)
        made = self.pipeline.apply(source, progress.note)
        outcome, others = self._test(made, labels[made.rows], share, progress, there, "t-test")
        plain = replace(self, chi_square=False, window=None)
        if altered:
            findings = audit(made, labels, share / 2)
            there = there and (there[0], replace(there[1], pipeline=self._cut))
            raw = plain._test(made.raw, labels, share / 2, progress, there, "raw t-test")[0]
        if (gap := source.idle_gap) != made.raw.idle_gap:  # a window must not hide a faulty bench
            idle = parse([f"window:0,{gap}"])
            there = there and (there[0], replace(there[1], pipeline=idle))
            tested = plain._test(idle.apply(source), labels, share, progress, there, "idle gap")[0]
            findings.causes += tested.bench_faults
        _qualify(findings, self.past, made.record)
        outcome = _combined(outcome, others, raw, findings, self.alpha)
        outcome.summary["preprocessing"] = {"steps": list(made.record), **findings.facts}
        return outcome

    def _test(
        self,
        traces: TraceSet,
        labels: Groups,
        alpha: float,
        progress: Progress,
        there: tuple[Cluster, Remote] | None,
        task: str,
    ) -> tuple[Outcome, dict[str, Any]]:
        """The t-test's outcome and the other tests' summaries, each at `alpha`, in one reading."""
        samples, dtype, rails = traces.samples, traces.dtype, traces.rails
        needed = self._memory(traces, 0, others=True)
        if there:
            there[0].check_memory(COPIES * needed, f"testing {samples:,} samples", _SHORTER)
        makers: dict[str, Callable[[], Any]] = {}
        if self.window is not None:
            makers["bivariate"] = partial(
                BivariateTTest, samples, self.window, dtype, rails, needed
            )
        if self.chi_square:
            if there:
                bins = there[0].call(there[1].bins, traces.traces, samples)
            else:
                bins = pilot_bins(Batches(traces))
            makers["chi_square"] = partial(ChiSquare, bins, dtype, rails, needed)
        tests = {name: make() for name, make in makers.items()}
        assessment = Assessment(labels, samples, dtype, self.order, alpha, rails)
        if there:
            counts = sum_there(*there, traces, labels, assessment, makers, tests)
        else:
            counts = sum_here(traces, labels, assessment, self.order, tests)
        with closing(counts):
            for done in counts:
                progress.advance(task, done, len(labels))
        # A virtual bench is simulated too, but it counts faults because it can have them.
        exact = bool(traces.attributes.get("simulated")) and "fault_names" not in traces.attributes
        result, places = assessment.result(exact), traces.sample_map
        cut = self._cut or any(entry["step"].startswith("window") for entry in self.past)
        attributes = after_window(traces) if cut else traces.attributes
        outcome = Outcome(qualified(result.summary(places), attributes), result, places)
        others = {name: test.result(alpha, exact).summary(places) for name, test in tests.items()}
        return outcome, others


def _qualify(
    findings: Findings, past: Sequence[Mapping[str, Any]], record: Sequence[Mapping[str, Any]]
) -> None:
    """Say what windows left out, and what was done to the traces before they were stored."""
    done = []
    for entry in past:
        if not entry["step"].startswith("window") and entry["step"] not in done:
            done.append(entry["step"])
    if done:
        findings.causes.append(
            f"these traces were stored after {', '.join(done)}, which can hide a leak or a fault: "
            "test the raw file with --preprocess"
        )
    if any(entry.get("cuts_idle_gap") for entry in past):
        findings.warnings.append(
            "these traces were stored without their whole idle gap, so a fault of the bench may "
            "not show: test the raw file with --preprocess"
        )
    for entry in (*past, *record):
        if entry["step"].startswith("window"):
            findings.warnings.append(
                f"only samples {entry['start']:,} to {entry['stop'] - 1:,} of {entry['of']:,} "
                "were tested"
            )


def _combined(
    main: Outcome, others: Mapping[str, Any], raw: Outcome | None, findings: Findings, alpha: float
) -> Outcome:
    """One verdict: a leak if any test shows one, and "no-leak" only if all of them say so."""
    shown = {"t-test": ""} if main.verdict == "leak" else {}
    causes, warnings = list(main.summary["causes"]), list(main.summary["warnings"])
    parts = {f"in the {_TESTS[name]}": summary for name, summary in others.items()}
    if raw is not None:
        parts["in the raw traces"] = raw.summary
        findings.facts["raw"] = {key: raw.summary[key] for key in ("verdict", "max_t", "threshold")}
        if raw.verdict == "leak" and not shown:
            main = raw
            shown["raw"] = "preprocessing hides this leak: t and the samples are the raw traces'"
    said = {*causes, *warnings}
    for where, summary in parts.items():
        causes += [f"{where}, {text}" for text in summary["causes"] if text not in said]
        warnings += [f"{where}, {text}" for text in summary["warnings"] if text not in said]
    for name, summary in others.items():
        if summary["verdict"] == "leak":
            shown[name] = (
                "" if shown else f"the {_TESTS[name]} shows this leak; the t-test does not"
            )
    shown |= findings.leaks
    causes, warnings = [*findings.causes, *causes], [*findings.warnings, *warnings]
    assert main.ttest is not None
    result = replace(
        main.ttest,
        verdict="leak" if shown else "inconclusive" if causes else "no-leak",
        causes=() if shown else tuple(causes),
        warnings=(*filter(None, shown.values()), *(causes if shown else ()), *warnings),
        alpha=alpha,
    )
    summary = main.summary | result.summary(main.sample_map) | {"shown_by": list(shown), **others}
    for other in others.values():
        summary["leaks"] = summary["leaks"] or other["leaks"]
    return Outcome(summary, result, main.sample_map)


def _labelled(
    files: Sequence[TraceSet], groups: str | None, limit: int | None
) -> tuple[TraceSet, Groups]:
    """The traces to test as one set, without its columns, and their classes."""
    for file in files:
        if limit is not None and not 0 < limit <= file.traces:
            raise InputError(f"cannot take {limit:,} traces: {file.path} has {file.traces:,}")
    if len(files) == 1:
        labels = read_groups(files[0], groups, limit)
        attributes = relabelled(files[0], labels)
    elif groups is not None:
        raise InputError("--groups labels one file; of two files, the first is the fixed class")
    else:
        attributes = between(files[0], files[1], common_attributes(*files), limit)
        labels = np.repeat(np.array([0, 1], np.uint8), [limit or file.traces for file in files])
        if rails := files[0].rails or files[1].rails:
            attributes["rails"] = rails
    return replace(joined(files, limit), attributes=attributes), labels
