"""A function of the user's own ELF file, in the emulator."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ladderlab.analysis.result import TTestResult, json_number
from ladderlab.analysis.verdict import Coverage, Doubt, DoubtKind, Evidence, Leak
from ladderlab.campaigns.backends.elf.coverage import coverage
from ladderlab.campaigns.backends.elf.leaks import (
    Attribution,
    add_power,
    find_timing,
    name_registers,
)
from ladderlab.campaigns.backends.elf.listing import listing
from ladderlab.campaigns.backends.elf.locator import Locator
from ladderlab.campaigns.backends.elf.plan import ElfPlan
from ladderlab.campaigns.backends.elf.unmasked import add_unmasked
from ladderlab.campaigns.engine.backend import Backend, Listing
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.release import code_digest
from ladderlab.campaigns.spec.campaign import Campaign
from ladderlab.campaigns.targets import Target, TracePart
from ladderlab.campaigns.wording import diagnostic
from ladderlab.simulation.cpu.labels import POINT, RANDOMNESS, SECRET
from ladderlab.simulation.elf.paused import PausedRuns
from ladderlab.simulation.elf.source import OwnFirmware
from ladderlab.simulation.elf.survey import SPARES
from ladderlab.targets.firmware.elf import MAX_FILE_BYTES, Elf

_ANNOUNCED = 5
_TIMED = "these traces are aligned by instruction, which hides the timing leak that their run found"
_MISSED = "the fixed-against-random test misses the leaks that a specific t-test found in this run"


@dataclass
class _Opened:
    """One variant, and what is known so far of where it leaks."""

    plan: ElfPlan
    source: OwnFirmware
    locator: Locator
    found: Attribution
    result: TTestResult | None = None


def _open(plan: Plan) -> _Opened:
    assert isinstance(plan, ElfPlan)
    campaign, locator = plan.campaign, Locator(Elf(plan.table.path))
    source = OwnFirmware(
        locator.elf,
        plan.call,
        leakage=campaign.leakage,
        scope=campaign.scope,
        seed=plan.noise_seed,
        pilot=plan.pilot,
        spares=plan.like_pilot(SPARES, SECRET | POINT | RANDOMNESS, "spares"),
        check=plan.check,
        excused=lambda finding: bool(locator.allowing(plan.table.allow, finding)),
    )
    return _Opened(plan, source, locator, find_timing(source, locator, plan))


def _open_part(samples: range, plan: Plan, progress: Progress) -> Target:
    return Target(_open(plan).source.part(samples))


@dataclass
class ElfBackend(Backend):
    campaign: Campaign
    _opened: dict[str, _Opened] = field(default_factory=dict)  # by variant

    def __reduce__(self) -> tuple[Any, ...]:
        return ElfBackend, (self.campaign,)  # a cluster's worker opens its own

    def plan(self, variant: str) -> Plan:
        return ElfPlan(self.campaign, variant)

    def build(self) -> dict[str, Any]:
        assert self.campaign.firmware
        path = self.campaign.firmware.path
        readable = path.is_file() and path.stat().st_size <= MAX_FILE_BYTES
        digest = hashlib.sha256(path.read_bytes()).hexdigest() if readable else None
        # The search for timing leaks is steered by `allow`, and made by the emulator as it runs.
        emulator = code_digest(("simulation/cpu", "simulation/isa", "simulation/elf"))
        return {"elf": digest, "allow": self.campaign.firmware.allow, "emulator": emulator}

    def open(self, plan: Plan, progress: Progress) -> Target:
        self._opened[plan.name] = opened = _open(plan)
        source, paused, parts = opened.source, PausedRuns(), []
        *earlier, last = source.parts()
        if earlier and plan.campaign.test != "attack":
            # Only the last part's runs go to their end, and wrong outputs should stop all early.
            parts = [
                TracePart(p, source.part(p, paused), partial(_open_part, p))
                for p in (last, *earlier)
            ]
            for leak in opened.found.timing[:_ANNOUNCED]:  # the t-test will take a while
                progress.note(f"{plan.name}: {diagnostic(leak)}")
            progress.note(
                f"{plan.name}: the t-test has {source.format.samples:,} samples a trace. It is "
                "quicker with firmware.window, which does not narrow the search for timing leaks"
            )
        facts = {"model": plan.campaign.describe_models()}
        return Target(source, facts, parts=parts, skipped=source.findings.skipped)

    def coverage(self, plan: Plan, target: Target) -> Coverage:
        opened = self._opened[plan.name]
        return coverage(opened.plan, opened.source, opened.locator, opened.found)

    def explain(self, plan: Plan, target: Target, found: list[Evidence]) -> list[Evidence]:
        """The t-test's leaks by source line, with the timing leaks and the specific test's."""
        opened = self._opened[plan.name]
        source, locator = opened.source, opened.locator
        opened.found = lines = find_timing(source, locator, opened.plan)
        timing = tuple(Leak("timing", leak) for leak in lines.timing)
        explained = [Evidence(timing, test="timing")] if timing else []
        for each in found:
            if isinstance(result := each.result, TTestResult):
                opened.result = result
                add_power(lines, result, source, plan, locator)
                add_unmasked(lines, result, source, opened.plan, locator)
                name_registers(lines.power, source)
                each = replace(each, leaks=tuple(Leak("power", leak) for leak in lines.power))
                if lines.only_specific:
                    missed = DoubtKind.UNSEEN_LEAK.warning(f"{_MISSED}: the plots show the first")
                    each = replace(each, test="specific", doubts=(*each.doubts, missed))
            explained.append(each)
        return explained

    def unseen(self, plan: Plan, target: Target) -> list[Doubt]:
        found = self._opened[plan.name].found
        texts = {_TIMED: bool(found.timing), _MISSED: found.only_specific}
        return [DoubtKind.UNSEEN_LEAK.cause(text) for text, holds in texts.items() if holds]

    def details(self, plan: Plan) -> tuple[dict[str, Any], Listing]:
        opened = self._opened[plan.name]
        found, result = opened.found, opened.result
        facts: dict[str, Any] = {
            "variations": found.variations,
            "unmasked": found.unmasked,
            "statements": found.statements,
        }
        if result and found.power:  # the specific test's leaks count too
            facts["leaking_samples"] = sum(leak["samples"] for leak in found.power)
            facts["max_t"] = max(json_number(result.max_t), *(abs(x["t"]) for x in found.power))
        return facts, listing(found, result, opened.source.sample_map, opened.locator)
