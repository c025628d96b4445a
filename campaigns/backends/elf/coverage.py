"""What a test of a user's firmware can speak for, and why it could have missed a leak."""

from collections.abc import Iterable, Iterator

import numpy as np

from ladderlab.analysis.verdict import Coverage, DoubtKind
from ladderlab.campaigns.backends.elf.leaks import Attribution, Entry
from ladderlab.campaigns.backends.elf.locator import Locator
from ladderlab.campaigns.backends.elf.plan import ElfPlan
from ladderlab.campaigns.engine.coverage import doubts_of_settings
from ladderlab.campaigns.spec.firmware_table import EVERY
from ladderlab.campaigns.wording import source_line
from ladderlab.simulation.cpu.labels import POINT, RANDOMNESS, SECRET
from ladderlab.simulation.elf.source import OwnFirmware


def _counted(noun: str, span: range) -> str:
    return f"{noun} {span[0]:,}" if len(span) == 1 else f"{noun}s {span[0]:,} to {span[-1]:,}"


def _listed(places: Iterable[Entry]) -> str:
    lines = [*dict.fromkeys(map(source_line, places))]
    return ", ".join(lines if len(lines) <= 4 else [*lines[:4], "..."])


def _region(plan: ElfPlan, source: OwnFirmware) -> str:
    call, survey = plan.call, source.survey
    text = f"all of {call.function}"
    if call.window:
        which = _counted("call", range(survey.calls[0], survey.calls[-1] + 1))
        text = f"{which} of {source.sample_map.spans[0].region}"
    if survey.cut:
        unit = "cycle" if plan.campaign.leakage.per_cycle else "instruction"
        text = f"{_counted(unit, survey.range)} of {text.removeprefix('all of ')}"
    return text


def _ignored_inputs(plan: ElfPlan, source: OwnFirmware) -> Iterator[str]:
    call, survey, test = plan.call, source.survey, plan.campaign.test
    handled = int(np.bitwise_or.reduce(survey.follows))
    where = "the window" if call.window or survey.cut else call.function
    remedy = "choose another window" if call.window or survey.cut else "check the arguments"
    for name, label, varied in ("secret", SECRET, True), ("point", POINT, test == "point"):
        if varied and not handled & label:
            yield f"nothing in {where} changes with the {name}: {remedy}"
        if call.size("out") and call.size(name) and not survey.output_follows & label:
            yield (
                f"the output does not change with the {name}, so {call.function} may be ignoring "
                "or refusing its inputs: check the arguments"
            )


def _caveats(plan: ElfPlan, source: OwnFirmware, locator: Locator) -> Iterator[str]:
    call, survey, elf = plan.call, source.survey, locator.elf
    if not plan.campaign.scheme:
        seen = "not checked against a reference" if call.size("out") else "not looked at"
        yield f"without `scheme` the inputs are random bytes, and the results are {seen}"
    near = [source.binding.function.address, *source.binding.stubs, *source.binding.opening]
    for name, stub in call.stubs.items():
        if not (survey.stub_calls.get(name) or source.boot_calls[name]):
            yield f"the stub of {name} is never called"
        elif stub.random and not survey.stub_calls.get(name):
            yield f"{name} is called only in the set-up, which gets the same bytes for every run"
        elif stub.random:
            yield f"{name} is replaced by an ideal generator: the real one must be as good"
        else:
            yield f"{name} does nothing here, and returns {stub.returns} each time"
    windows = (call.window,) if isinstance(call.window, str) else call.window or ()
    for name in (*call.stubs, *windows):
        if elf.inlined(name, near):
            missed = "run as they are" if name in call.stubs else "lie outside the window"
            yield f"{name} also has inlined copies, which {missed}: mark it noinline"
    fresh = call.randomness_size and plan.variant.randomness == "fresh"
    if fresh and not np.bitwise_or.reduce(survey.follows) & RANDOMNESS:
        yield "none of the tested samples changes with the randomness"
    if call.peripherals:
        yield "firmware.peripherals read as 0, a generator among them too"
    used = {locator.allowing(plan.table.allow, key) for key in source.findings.labels}
    for entry in plan.table.allow:
        yield f"allow: {entry} " + (
            "is not held against it" if entry in used else "matches nothing"
        )
    if not any(site.line for site in source.sample_map.sites):
        yield "the ELF has no line numbers for this code: build it with -g"


def _partings(plan: ElfPlan, source: OwnFirmware, locator: Locator) -> tuple[str, bool] | None:
    """What runs that parted have left untested, and whether the campaign allows for it."""
    findings, sample_map = source.findings, source.sample_map
    skipped = int(np.count_nonzero(findings.skipped))
    if not (skipped or findings.strays):
        return None
    inside = findings.parted & {site.address for site in sample_map.sites}
    if findings.skipped[sample_map.span_starts()].any() or not inside:
        inside = findings.parted  # some runs were elsewhere when the window opened
    branches = [key for key in sorted(findings.varied) if key.address in inside]
    left = [key for key in branches if not locator.allowing(plan.table.allow, key)]
    lines = _listed(locator.chain(locator.deciding(key).address)[0] for key in left or branches)
    lost = [f"{skipped:,} samples that some runs skip"] if skipped else []
    if findings.strays:
        lost.append("the code that only some runs execute")
    text = f"runs part at {lines}, so the t-test leaves out {' and '.join(lost)}"
    handled = (source.survey.follows[~findings.skipped] & SECRET).any()
    return text, bool(branches and not left and handled)


def coverage(plan: ElfPlan, source: OwnFirmware, locator: Locator, found: Attribution) -> Coverage:
    """As far as the runs so far show it."""
    call, survey, skipped = plan.call, source.survey, source.findings.skipped
    doubts = [*map(DoubtKind.INPUT_IGNORED.cause, _ignored_inputs(plan, source))]
    doubts += [
        *doubts_of_settings(plan),
        *map(DoubtKind.SET_UP.warning, _caveats(plan, source, locator)),
    ]
    untested = []
    if call.window or survey.cut:
        other = ", and its other calls" if call.calls != EVERY else ""
        untested.append(f"the power of {call.function} outside the window{other}")
    if call.setup:
        untested.append(f"the set-up, {call.setup}")
    if call.stubs:
        untested.append(f"what is stubbed: {', '.join(call.stubs)}")
    if parted := _partings(plan, source, locator):
        text, allowed = parted
        if allowed or found.timing:
            doubts.append(DoubtKind.PARTED_RUNS.warning(text))
        else:
            remedy = "move the window past that branch, or accept it with allow"
            doubts.append(DoubtKind.PARTED_RUNS.cause(f"{text}: {remedy}"))
    if found.unmasked and not (found.timing or found.power):
        text = f"at {source_line(found.unmasked[0])} the {plan.campaign.test} is not masked"
        doubts.append(
            DoubtKind.UNMASKED.cause(
                f"{text}, though these traces are too few to show it: take more"
            )
        )
    if found.bare_secret:
        text = f"the secret is not masked at {_listed(found.bare_secret)}, which a test with one"
        doubts.append(DoubtKind.UNMASKED.warning(f'{text} secret cannot show: try test = "secret"'))
    return Coverage(
        plan.campaign.test,
        _region(plan, source),
        regions_not_tested=(*untested, "code that none of these inputs reaches"),
        doubts=tuple(doubts),
        function=call.function,
        call=source.binding.function.text,
        instructions=survey.instructions,
        samples_tested=len(skipped) - int(np.count_nonzero(skipped)),
        secret_samples=int(np.count_nonzero(survey.follows[~skipped] & SECRET)),
        outputs_checked=bool(plan.campaign.scheme),
    )
