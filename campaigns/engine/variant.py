"""One variant of a run: capturing the traces that it still lacks, and judging them all."""

import gc
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab.analysis.assessment import Assessment
from ladderlab.analysis.loop import Executor, Feed, accumulate
from ladderlab.analysis.preprocessing import parse
from ladderlab.analysis.verdict import Coverage, Evidence, Leak
from ladderlab.analysis.verdict.judged import Places
from ladderlab.campaigns.cluster import Cluster
from ladderlab.campaigns.engine.attributes import fault_counts, is_exact, trace_attributes
from ladderlab.campaigns.engine.backend import Backend, Connect
from ladderlab.campaigns.engine.capture import Gathering, RunStore, SourceFeed, spaced
from ladderlab.campaigns.engine.checked import capture_checked
from ladderlab.campaigns.engine.detection import Detection, Found, Tests
from ladderlab.campaigns.engine.folder import Folder, read_json, write_json
from ladderlab.campaigns.engine.parts import joined, load_part, save_part
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.engine.resume import Changes, changes, deciding, origin_of, refuse
from ladderlab.campaigns.engine.spread import spread
from ladderlab.campaigns.outcome import Outcome, conclude
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.release import code_digest
from ladderlab.campaigns.targets import Target
from ladderlab.tracesets.files import Stored
from ladderlab.tracesets.formats.ets import attributes_of, read_ets, write_coverage
from ladderlab.tracesets.formats.npy import read_array
from ladderlab.tracesets.source import FAULTS, Instrument, TimingLeak, TraceSource
from ladderlab.tracesets.writer import TraceWriter, part_path

REPORT_BYTES = 4 << 20  # for each variant, generously
_WATCH_SHARE = 0.05  # of the time, at most, for the running max |t|


class VariantRun:
    def __init__(
        self,
        backend: Backend,
        plan: Plan,
        target: Target,
        folder: Folder,
        keep: bool,
        cluster: Cluster | None,
    ) -> None:
        campaign, source = plan.campaign, target.source
        self.backend, self.plan, self.folder, self.cluster = backend, plan, folder, cluster
        self.campaign, self.name, self.source = campaign, plan.name, source
        self.file, self.begun = folder.traces(self.name), folder.origins().get(self.name)
        self.instrument = isinstance(source, Instrument)
        self.unique = self.instrument or not source.simulated  # no seed brings them back
        # Today's set-up says nothing of traces that were all measured before.
        self.target = replace(target, caveats=()) if self.unique and self.file.exists() else target
        self.tested = campaign.test != "attack"
        steps = parse(campaign.preprocess)
        self.tests = Tests(
            campaign.order, campaign.alpha, campaign.chi_square, campaign.bivariate, steps
        )
        read_again = campaign.attacks or campaign.preprocess or self.tests.further
        unfinished = part_path(self.file).exists()
        self.keep = bool(keep or unfinished or read_again or not self.tested or self.unique)
        self.widths = plan.widths | ({"faults": len(FAULTS)} if self.instrument else {})
        self.attributes = trace_attributes(plan, target, self._stored_coverage())
        self.origin = self.attributes | origin_of(plan, source) | (backend.build() or {})
        self.origin["code"] = code_digest()

    def _coverage(self) -> Coverage:
        today = self.backend.coverage(self.plan, self.target)
        if not (self.unique and self.begun):
            return today
        # What was amiss with the set-up still holds for the traces that it measured.
        return replace(today, doubts=Coverage.of(self.begun).doubts).doubting(*today.doubts)

    def _stored_coverage(self) -> Coverage:
        return self._coverage().doubting(*self.backend.unseen(self.plan, self.target))

    def changes(self) -> Changes:
        """What keeps the folder's traces of this variant from being continued."""
        if self.begun is None:
            return {}
        changed = changes(deciding(self.begun), deciding(self.origin))
        example = self.folder.example(self.name)
        if changed or self.unique or not (self._other_code and example.exists()):
            return changed
        # No setting shows a change in the simulator itself, but its first trace does.
        with suppress(TimingLeak):
            again = capture_checked(self.plan, self.source, self.plan.draw(0, 1)[1])[0]
            if np.array_equal(again, read_array(example), equal_nan=True):
                return {}
        return {"the simulator": (f"that of {self.begun['ladderlab']}", "one with other traces")}

    @property
    def _other_code(self) -> bool:
        return self.begun is not None and self.begun.get("code") != code_digest()

    def forget_old_rules(self) -> None:
        """Other code may have summed less than today's rules need, and has judged by its own."""
        if self._other_code:
            self.folder.forget_parts(self.name)
            if self.file.exists():
                self.folder.checkpoint(self.name).unlink(missing_ok=True)

    def memory_needed(self) -> int:
        """For the t-test's sums. Refuses further tests that do not fit."""
        form = self.source.format
        if self.tests.further and not self.tests.pipeline:
            self.tests.memory(form.samples, form.dtype)
        samples = max((len(part.samples) for part in self.target.parts), default=form.samples)
        return Assessment.memory(samples, self.campaign.order, form.dtype) if self.tested else 0

    def disk_needed(self) -> int:
        form = self.source.format
        trace = form.samples * form.dtype.itemsize
        needed = REPORT_BYTES + trace
        if not self.folder.checkpoint(self.name).exists():
            needed += self.memory_needed()
        if self.target.parts:
            needed += 9 * self.campaign.order * form.samples  # each part's t, and where it leaks
        if self.keep and not self.file.exists():
            needed += self.campaign.traces * (trace + sum(self.widths.values()) + 1)
            if part_path(self.file).exists():  # it has its full length, but may be sparse
                status = part_path(self.file).stat()
                needed -= 512 * getattr(status, "st_blocks", status.st_size // 512)
        return needed

    def run(self, threads: int, progress: Progress) -> Outcome:
        plan, target, source = self.plan, self.target, self.source
        if isinstance(source, Gathering):
            if (notes := self.folder.state(self.name, "findings.json")).exists():
                source.gather(read_json(notes))
            source.on_finding = partial(write_json, notes)
        record, trace = self.folder.timing_leak(self.name), None
        if not record.exists():
            try:
                found, trace = self._detect(threads, progress), self._example()
            except TimingLeak as leak:
                write_json(record, leak.place)
                if not self.unique:
                    part_path(self.file).unlink(missing_ok=True)
        if trace is None:
            timing = Evidence((Leak("timing", read_json(record)),), test="timing")
            found = Found([timing], {}, {"traces": 0, "samples": source.format.samples})
        evidence = self.backend.explain(plan, target, found.evidence)
        details, listing = self.backend.details(plan)
        facts = found.facts | details | {"expect": plan.variant.expect}
        if self.file.exists():
            self._add_doubts(self.file)  # the runs may have shown more than was known before
            facts |= fault_counts(read_ets(self.file)) if self.instrument else {}
        attributes = found.attributes or self._coverage().put_in(self.attributes)
        outcome = conclude(evidence, attributes, self.campaign.alpha, facts)
        places = outcome.sample_map or source.sample_map
        return replace(
            outcome, sample_map=places, trace=trace, trace_map=source.sample_map, listing=listing
        )

    def _example(self) -> NDArray[Any]:
        """The first trace."""
        if (whole := self.folder.example(self.name)).exists():
            return read_array(whole)
        parts = (self.folder.part(self.name, i) for i in range(len(self.target.parts)))
        return np.concatenate([read_array(part.example(self.name)) for part in parts])

    def _detect(self, threads: int, progress: Progress) -> Found:
        """The attributes are left empty unless preprocessing has changed them."""
        tests, target, evidence = self.tests, self.target, []
        # After preprocessing, the t-test of a bench's raw traces is only for watching.
        summed = self.tested and not target.parts and (self.instrument or not tests.pipeline)
        assessment = self._assessment(self.source) if summed else None
        if assessment or self.keep:
            self._complete(assessment, threads, progress)
        if not self.tested:
            return Found(
                [], {}, {"traces": self.campaign.traces, "samples": self.source.format.samples}
            )
        places = Places(self.source.sample_map, is_exact(self.attributes), target.skipped)
        if target.parts:
            evidence = [self._test_parts(places, threads, progress)]
        elif assessment and not tests.pipeline:
            evidence = [assessment.evidence(tests.share, places)]
        if not (tests.pipeline or tests.further):
            return Found(evidence, {}, {})
        stored = read_ets(self.file)
        stored = replace(stored, attributes=self._coverage().put_in(stored.attributes))
        tests.check_size([stored], None)
        files, labels = [Stored((self.file,))], self.plan.groups()
        detection = Detection(tests, files, labels, ttest=not evidence, skipped=target.skipped)
        found = detection.run(stored, self.cluster, progress)
        return Found(evidence + found.evidence, {}, {}) if evidence else found

    def _assessment(self, source: TraceSource) -> Assessment:
        form, order = source.format, self.campaign.order
        return Assessment(self.plan.groups(), form.samples, form.dtype, order, rails=form.rails)

    def _add_doubts(self, file: Path) -> None:
        """So that `tvla` of the file knows all that this run knows."""
        today, known = self._stored_coverage(), Coverage.of(attributes_of(file))
        if {(d.text, d.blocks) for d in today.doubts} - {(d.text, d.blocks) for d in known.doubts}:
            write_coverage(file, today)

    def _complete(self, assessment: Assessment | None, threads: int, progress: Progress) -> None:
        """Bring the sums, the trace file or both to the planned count."""
        total, whole = self.campaign.traces, self.file.exists()
        writing, checkpoint = self.keep and not whole, self.folder.checkpoint(self.name)
        for file in filter(Path.exists, (self.file, part_path(self.file))):
            changed = changes(deciding(attributes_of(file)), deciding(self.attributes))
            refuse(changed, f"{file} is not this run's file", "Move it away")
            if not whole:
                self._add_doubts(file)
        if assessment and checkpoint.exists() and not writing:
            assessment.restore(checkpoint)
        if not writing and (assessment is None or assessment.count == total):
            progress.note(f"{self.name} was finished earlier")
            return
        with ExitStack() as stack:
            feed = stack.enter_context(SourceFeed(self.plan, self.source))
            if whole:
                progress.note(f"{self.name} was finished earlier, and its file is read again")
                feed.file, feed.stored = self.file, total
            elif writing:
                layout = total, self.source.format, self.widths, self.attributes
                writer = stack.enter_context(
                    TraceWriter(self.file, *layout, self.source.sample_map)
                )
                feed.writer, feed.file, feed.stored = writer, part_path(self.file), writer.finished
            if not whole and (done := max(assessment.count if assessment else 0, feed.stored)):
                progress.note(f"{self.name} resumes after {done:,} traces")
            advance = _Watch(feed, assessment, progress).advance
            self._accumulate(feed, assessment, self.folder, self.backend.open, threads, advance)
            if feed.writer:
                feed.writer.finish()

    def _accumulate(
        self,
        feed: SourceFeed,
        assessment: Assessment | None,
        folder: Folder,
        connect: Connect,
        threads: int,
        advance: Callable[[int], None],
    ) -> None:
        start = assessment.count if assessment else feed.stored
        with ExitStack() as stack:
            place: tuple[Feed, Executor] = feed, feed.executor(threads)
            if self.cluster:
                place = stack.enter_context(
                    spread(feed, connect, self.cluster, folder, bool(assessment))
                )
            advance(start)
            accumulate(
                place[0],
                [assessment] if assessment else [],
                executor=place[1],
                store=RunStore(feed, assessment, folder),
                rows=range(start, feed.traces),
                marks=spaced(assessment.milestones, feed.source.batch_size) if assessment else (),
                advance=advance,
            )

    def _test_parts(self, places: Places, threads: int, progress: Progress) -> Evidence:
        """Each part with all the runs, so that memory does not grow with the traces' length."""
        parts, total, files = self.target.parts, self.campaign.traces, {}
        in_time = sorted(part.samples.start for part in parts)

        def advance(finished: int, count: int) -> None:
            progress.advance(self.name, (finished * total + count) // len(parts), total)

        for finished, (samples, source, connect) in enumerate(parts):
            folder = self.folder.part(self.name, in_time.index(samples.start))
            files[samples] = file = folder.state(self.name, "t.npz")
            alpha = self.tests.share * len(samples) / self.source.format.samples
            if file.exists() and load_part(file).alpha == alpha:
                continue
            sums, checkpoint = self._assessment(source), folder.checkpoint(self.name)
            if checkpoint.exists():
                sums.restore(checkpoint)
            feed = SourceFeed(self.plan, source)
            self._accumulate(feed, sums, folder, connect, threads, partial(advance, finished))
            skipped = (
                None if places.skipped is None else places.skipped[samples.start : samples.stop]
            )
            save_part(
                sums.examined(alpha, Places(None, places.exact, skipped, samples.start)), file
            )
            checkpoint.unlink()
            del sums
            gc.collect()  # the threads leave cycles that hold the sums
        return joined(files, self.source.sample_map, self.tests.share)


class _Watch:
    """Tells how a capture stands. On a bench, that includes its faults and max |t| so far."""

    def __init__(self, feed: SourceFeed, assessment: Assessment | None, progress: Progress) -> None:
        self._feed, self._assessment, self._progress = feed, assessment, progress
        self._max_t: float | None = None
        self._next_look = 0.0
        feed.on_recorded = self._look
        if feed.writer and isinstance(feed.source, Instrument):
            feed.faults += feed.writer.read_column("faults").sum(axis=0, dtype=np.int64)

    def _look(self) -> None:
        if self._assessment and (began := monotonic()) >= self._next_look:
            self._max_t = self._assessment.max_t()
            self._next_look = began + (monotonic() - began) / _WATCH_SHARE

    def advance(self, done: int) -> None:
        feed = self._feed
        if feed.writer and isinstance(feed.source, Instrument):
            done = max(done, feed.stored)  # below that, the sums are catching up
            faults = dict(zip(FAULTS, feed.faults.tolist(), strict=True))
            self._progress.watch(feed.plan.name, self._max_t, faults)
        self._progress.advance(feed.plan.name, done, feed.traces)
