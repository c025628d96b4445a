"""A variant of a [firmware] campaign: from its ELF to a verdict with source lines."""

import gc
import hashlib
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ladderlab.analysis import Assessment, TTestResult
from ladderlab.campaigns.backends.elf.coverage import coverage
from ladderlab.campaigns.backends.elf.leaks import (
    Attribution,
    add_power,
    find_timing,
    name_registers,
)
from ladderlab.campaigns.backends.elf.listing import listing
from ladderlab.campaigns.backends.elf.places import Places
from ladderlab.campaigns.backends.elf.plan import OwnPlan
from ladderlab.campaigns.backends.elf.unmasked import add_unmasked
from ladderlab.campaigns.cluster import Cluster
from ladderlab.campaigns.engine.capture import Capture
from ladderlab.campaigns.engine.capture_spread import SpreadCapture
from ladderlab.campaigns.engine.folder import Folder, read_json, write_json
from ladderlab.campaigns.engine.parts import joined, save_part
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.engine.variant import Job
from ladderlab.campaigns.outcome import Outcome, untested
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.spec.campaign import Campaign
from ladderlab.campaigns.targets import Target
from ladderlab.campaigns.wording import diagnostic
from ladderlab.simulation.cpu.labels import POINT, RANDOMNESS, SECRET
from ladderlab.simulation.elf.paused import PausedRuns
from ladderlab.simulation.elf.source import OwnFirmware
from ladderlab.simulation.elf.survey import SPARES
from ladderlab.targets.firmware.elf import MAX_FILE_BYTES, Elf
from ladderlab.tracesets.formats.ets import read_ets
from ladderlab.tracesets.formats.npy import read_array

_ANNOUNCED = 5
_TIMED = "these traces are aligned by instruction, which hides the timing leak that their run found"
_MISSED = "the fixed-against-random test misses the leaks that a specific t-test found in this run"


def simulate_own(
    plan: Plan, progress: Progress, part: range | None = None, elf: Elf | None = None
) -> Target:
    """The user's function in the emulator, or a part of its samples."""
    assert isinstance(plan, OwnPlan)
    campaign, places = plan.campaign, Places(elf or Elf(plan.table.path))
    source = OwnFirmware(
        places.elf,
        plan.call,
        leakage=campaign.leakage,
        scope=campaign.scope,
        seed=plan.noise_seed,
        pilot=plan.pilot,
        spares=plan.like_pilot(SPARES, SECRET | POINT | RANDOMNESS, "spares"),
        check=plan.check,
        excused=lambda finding: bool(places.allowing(plan.table.allow, finding)),
    )
    facts = {"model": campaign.describe_models()}
    return Target(source.part(part) if part else source, facts)


def _for_file(covered: dict[str, Any], found: Attribution) -> dict[str, Any]:
    """The coverage for whoever tests the trace file without this job."""
    unseen = [_TIMED] * bool(found.timing) + [_MISSED] * found.only_specific
    return covered | {"blind_spots": covered["blind_spots"] + unseen}


def _digest(path: Path) -> str | None:
    readable = path.is_file() and path.stat().st_size <= MAX_FILE_BYTES
    return hashlib.sha256(path.read_bytes()).hexdigest() if readable else None


def own_jobs(
    campaign: Campaign, folder: Folder, keep: bool, workers: Cluster | None, progress: Progress
) -> dict[str, Job]:
    """Results of another build leave first, so that none stays in place if this one fails."""
    assert campaign.firmware
    built = {"elf": _digest(campaign.firmware.path)}
    retired = folder.retire_unless(dict.fromkeys(campaign.variants, built))
    elf = Elf(campaign.firmware.path)
    plans = [OwnPlan(campaign, name) for name in campaign.variants]
    targets = [simulate_own(plan, progress, elf=elf) for plan in plans]

    def jobs() -> dict[str, Job]:
        pairs = zip(plans, targets, strict=True)
        return {plan.name: OwnJob(plan, target, folder, keep, workers) for plan, target in pairs}

    if retired | folder.retire_unless({name: job.origin for name, job in jobs().items()}):
        moved = f"; the last results are in {folder.previous}" * folder.previous.exists()
        progress.note(f"The ELF, the campaign or ladderlab has changed, so this starts anew{moved}")
    return jobs()


class OwnJob(Job):
    """Long traces are tested a part at a time, each with all the runs, so that memory is flat."""

    def __init__(
        self, plan: OwnPlan, target: Target, folder: Folder, keep: bool, workers: Cluster | None
    ) -> None:
        assert isinstance(target.source, OwnFirmware)
        self.own_plan, self.firmware = plan, target.source
        self.places = Places(self.firmware.binding.elf)
        super().__init__(plan, target, folder, keep, workers, simulate_own)
        self.parts = self.firmware.parts()
        memory = Assessment.memory(len(self.parts[0]), self.campaign.order, np.int16)
        self.sums_size = memory if self.tested else 0
        self.origin |= {"elf": self.places.elf.sha256, "allow": plan.table.allow}

    def _coverage(self, target: Target) -> dict[str, Any]:
        found = find_timing(self.firmware, self.places, self.own_plan)
        return _for_file(coverage(self.own_plan, self.firmware, self.places, found), found)

    def disk_needed(self) -> int:
        return super().disk_needed() + 9 * self.campaign.order * self.source.format.samples

    def run(self, threads: int, progress: Progress) -> Outcome:
        record = self.folder.state(self.name, "findings.json")
        if record.exists():
            self.firmware.gather(read_json(record))
        self.firmware.on_finding = partial(write_json, record)
        if len(self.parts) > 1 and self.tested:
            self._announce(progress)
        files = {
            part: self.folder.state(self.name, f"t{i}.npz") for i, part in enumerate(self.parts)
        }
        if len(self.parts) == 1:
            if assessment := self._complete(threads, progress, self.tested):
                save_part(assessment.result(exact=True), files[self.parts[0]])
            traces = [self.folder.example(self.name)]
        else:
            if self.keep:
                self._complete(threads, progress, tested=False)
            if self.tested:
                self._test_parts(files, threads, progress)
            folders = [self.folder.part(self.name, i) for i in range(len(self.parts))]
            traces = [f.example(self.name) for f in (folders if self.tested else [self.folder])]
        skipped = self.firmware.findings.skipped
        result = joined(files, skipped, self.campaign.alpha) if self.tested else None
        return self._attribute(result, np.concatenate([read_array(path) for path in traces]))

    def _announce(self, progress: Progress) -> None:
        """A long t-test should not keep back what the survey knows already."""
        timing = find_timing(self.firmware, self.places, self.own_plan).timing
        for leak in timing[:_ANNOUNCED]:
            progress.note(f"{self.name}: {diagnostic(leak)}")
        progress.note(
            f"{self.name}: the t-test has {self.source.format.samples:,} samples a trace. It is "
            "quicker with firmware.window, which does not narrow the search for timing leaks"
        )

    def _test_parts(self, files: dict[range, Path], threads: int, progress: Progress) -> None:
        paused = PausedRuns()
        # Only the last part's runs go to their end, and wrong outputs should stop all early.
        for done, part in enumerate([self.parts[-1], *self.parts[:-1]]):
            if not files[part].exists():
                self._test_part(part, paused, files[part], done, threads, progress)
                gc.collect()  # a capture's threads leave cycles that hold its sums

    def _test_part(
        self,
        part: range,
        paused: PausedRuns,
        file: Path,
        done: int,
        threads: int,
        progress: Progress,
    ) -> None:
        campaign, source = self.campaign, self.firmware.part(part, paused)
        alpha = campaign.alpha * len(part) / self.source.format.samples
        form, folder = source.format, self.folder.part(self.name, self.parts.index(part))
        sums = Assessment(
            self.plan.groups(), form.samples, form.dtype, campaign.order, alpha, form.rails
        )
        if (checkpoint := folder.checkpoint(self.name)).exists():
            sums.restore(checkpoint)
        job = self.plan, source, sums, None, folder
        spread = self.workers and SpreadCapture(
            *job, self.workers, partial(simulate_own, part=part)
        )
        parts, total = len(self.parts), campaign.traces
        (spread or Capture(*job)).run(
            threads,
            lambda count: progress.advance(self.name, (done * total + count) // parts, total),
        )
        save_part(sums.result(exact=True), file)
        checkpoint.unlink()

    def _attribute(self, result: TTestResult | None, trace: Any) -> Outcome:
        plan, source = self.own_plan, self.firmware
        found = find_timing(source, self.places, plan)
        if result:
            add_power(found, result, source, plan, self.places)
            add_unmasked(found, result, source, plan, self.places)
            name_registers(found.power, source)
        covered = coverage(plan, source, self.places, found)
        stored = _for_file(covered, found)
        if self.file.exists() and read_ets(self.file).attributes["coverage"] != stored:
            with h5py.File(self.file, "r+") as file:  # its runs showed more than the survey did
                file.attrs["coverage"] = json.dumps(stored)
        summary = untested(self.campaign.traces, source.format.samples)
        if result:
            doubts = *covered["blind_spots"], *result.causes
            if found.timing or found.power:
                warnings = *doubts, *result.warnings
                warnings += (f"{_MISSED}: the plots show the first",) * found.only_specific
                result = replace(result, verdict="leak", causes=(), warnings=warnings)
            elif doubts:
                result = replace(result, verdict="inconclusive", causes=doubts)
            summary = replace(result, leaking=result.leaking[:, :0]).summary()  # leaks are ours
            summary["leaking_samples"] = sum(leak["samples"] for leak in found.power)
            summary["max_t"] = max([summary["max_t"], *(abs(leak["t"]) for leak in found.power)])
        summary = self._qualified(summary) | {
            "coverage": covered,
            "leaks": found.timing + found.power,
            "variations": found.variations,
            "unmasked": found.unmasked,
            "statements": found.statements,
        }
        listed = listing(found, result, source.sample_map, self.places)
        return Outcome(summary, result, source.sample_map, trace, source.sample_map, listed)
