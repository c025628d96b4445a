"""One variant of a run: what is left to do of it, and doing that."""

from contextlib import ExitStack
from importlib.metadata import version
from typing import Any

from ladderlab import InputError
from ladderlab.analysis import Assessment
from ladderlab.campaigns.cluster import Cluster
from ladderlab.campaigns.engine.capture import Capture
from ladderlab.campaigns.engine.capture_spread import SpreadCapture
from ladderlab.campaigns.engine.coverage import coverage
from ladderlab.campaigns.engine.folder import Folder, read_json, write_json
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.outcome import Outcome, fault_counts, qualified, untested
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.targets import Connect, Target, simulate
from ladderlab.campaigns.tvla import tvla
from ladderlab.tracesets.formats.ets import read_ets
from ladderlab.tracesets.formats.npy import read_array
from ladderlab.tracesets.source import FAULTS, Instrument, TimingLeak
from ladderlab.tracesets.writer import TraceWriter, part_path

REPORT_BYTES = 4 << 20  # for each variant, generously


class Job:
    def __init__(
        self,
        plan: Plan,
        target: Target,
        folder: Folder,
        keep: bool,
        workers: Cluster | None = None,
        connect: Connect = simulate,
    ) -> None:
        self.workers, self.connect = workers, connect
        self.plan, self.source, self.folder = plan, target.source, folder
        self.campaign, self.name = plan.campaign, plan.name
        self.tested = self.campaign.test != "attack"
        self.file, self.checkpoint = folder.traces(self.name), folder.checkpoint(self.name)
        begun = part_path(self.file).exists()
        self.instrument = isinstance(self.source, Instrument)
        self.unique = self.instrument or not self.source.simulated  # no seed brings them back
        read_again = bool(self.campaign.attacks or self.campaign.preprocess)
        self.keep = keep or begun or read_again or not self.tested or self.unique
        self.widths = plan.widths | ({"faults": len(FAULTS)} if self.instrument else {})
        form = self.source.format
        memory = Assessment.memory(form.samples, self.campaign.order, form.dtype)
        self.sums_size = memory if self.tested else 0
        self.attributes: dict[str, Any] = {
            "ladderlab": version("ladderlab"),
            "scheme": self.campaign.scheme,
            "variant": self.name,
            "seed": self.campaign.seed,
            "campaign": self.campaign.identity(),
            "coverage": self._coverage(target),
            "simulated": self.source.simulated,
            "provenance": dict(self.source.provenance),
            **target.facts,
        }
        if not self.campaign.scheme:
            del self.attributes["scheme"]
        if self.instrument:
            self.attributes["fault_names"] = " ".join(FAULTS)
        # Drawing now also refuses a fixed point that the sampler cannot start from.
        self.origin = self.attributes | {"inputs": plan.digest(), "format": repr(form)}

    def _coverage(self, target: Target) -> dict[str, Any]:
        covered = coverage(self.plan, target.caveats, approximate_map=self.instrument)
        if set(earlier := self.folder.caveats(self.name)) >= set(covered["caveats"]):
            covered["caveats"] = earlier  # they still hold for the traces so far
        return covered

    def disk_needed(self) -> int:
        form = self.source.format
        trace = form.samples * form.dtype.itemsize
        needed = REPORT_BYTES + trace + (0 if self.checkpoint.exists() else self.sums_size)
        if self.keep and not self.file.exists():
            needed += self.campaign.traces * (trace + sum(self.widths.values()) + 1)
            if part_path(self.file).exists():  # it has its full length, but may be sparse
                status = part_path(self.file).stat()
                needed -= 512 * getattr(status, "st_blocks", status.st_size // 512)
        return needed

    def run(self, threads: int, progress: Progress) -> Outcome:
        form, sample_map = self.source.format, self.source.sample_map
        record = self.folder.timing_leak(self.name)
        if not record.exists():
            try:
                assessment = self._complete(threads, progress, self.tested)
            except TimingLeak as leak:
                write_json(record, leak.place)
                if not self.unique:
                    part_path(self.file).unlink(missing_ok=True)
            else:
                return self._judge(assessment, progress)
        found = {"verdict": "leak", "leaks": [read_json(record) | {"kind": "timing"}]}
        return Outcome(self._qualified(untested(0, form.samples) | found), None, sample_map)

    def _judge(self, assessment: Assessment | None, progress: Progress) -> Outcome:
        campaign, sample_map = self.campaign, self.source.sample_map
        if assessment is None:
            result, summary = None, untested(campaign.traces, self.source.format.samples)
        elif campaign.preprocess:
            keys: dict[str, Any] = campaign.model_dump(include={"order", "alpha", "preprocess"})
            judged = tvla(self.file, progress=progress, cluster=self.workers, **keys)
            result, summary = judged.ttest, judged.summary
            sample_map = judged.sample_map or sample_map
        else:
            result = assessment.result(exact=not self.unique)
            summary = result.summary(sample_map)
        if self.instrument:
            summary["faults"] = fault_counts(read_ets(self.file))
        example = read_array(self.folder.example(self.name)), self.source.sample_map
        return Outcome(self._qualified(summary), result, sample_map, *example)

    def _qualified(self, summary: dict[str, Any]) -> dict[str, Any]:
        # A coverage that the summary has already is the narrower one, of a preprocessing window.
        return qualified(summary, self.attributes) | summary | {"expect": self.plan.variant.expect}

    def _complete(self, threads: int, progress: Progress, tested: bool) -> Assessment | None:
        campaign, form = self.campaign, self.source.format
        writing = self.keep and not self.file.exists()
        assessment = None
        if tested:
            assessment = Assessment(
                self.plan.groups(),
                form.samples,
                form.dtype,
                campaign.order,
                campaign.alpha,
                form.rails,
            )
            if self.checkpoint.exists() and not writing:
                assessment.restore(self.checkpoint)
        if self.file.exists():
            stored = read_ets(self.file).attributes
            if any(stored.get(key) != self.attributes[key] for key in ("campaign", "variant")):
                raise InputError(f"{self.file} is not this campaign's: move it away")
        if not writing and (assessment is None or assessment.count == campaign.traces):
            progress.note(f"{self.name} was finished earlier")
            return assessment
        if not writing and self.unique:  # new traces would not be the file's
            raise InputError(f"{self.checkpoint} is gone: judge {self.file} with ladderlab tvla")
        with ExitStack() as stack:
            writer = stack.enter_context(self._writer()) if writing else None
            parts = self.plan, self.source, assessment, writer, self.folder
            spread = self.workers and SpreadCapture(*parts, self.workers, self.connect)
            capture = spread or Capture(*parts)
            if done := max(capture.start, capture.stored):
                progress.note(f"{self.name} resumes after {done:,} traces")

            def advance(done: int) -> None:
                if self.instrument:
                    done = max(done, capture.stored)  # below that, the sums are catching up
                    faults = dict(zip(FAULTS, capture.faults.tolist(), strict=True))
                    progress.watch(self.name, capture.max_t, faults)
                progress.advance(self.name, done, campaign.traces)

            capture.run(threads, advance)
            if writer:
                writer.finish()
        return assessment

    def _writer(self) -> TraceWriter:
        attributes = dict(self.attributes)
        if self.campaign.scheme and self.campaign.test in ("point", "attack"):
            attributes["public_key"] = self.plan.scheme.public_key(self.plan.secret).hex()
        source = self.source
        return TraceWriter(
            self.file,
            self.campaign.traces,
            source.format,
            self.widths,
            attributes,
            source.sample_map,
        )
