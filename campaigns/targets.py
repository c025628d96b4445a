"""Turning a campaign's target into a source of traces. bench.py does so for a bench."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ladderlab.analysis import Assessment
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.spec.campaign import Campaign
from ladderlab.curves.settings import Window
from ladderlab.targets.fpga import require_tools
from ladderlab.targets.fpga.catalogue import FPGAS
from ladderlab.tracesets.limits import check_memory
from ladderlab.tracesets.source import TraceSource

SHORTER_WINDOW = "test fewer steps, or keep only some operations of the ladder"
_LONG_WINDOW = 16  # steps


@dataclass(frozen=True)
class Target:
    """A source, and what the trace file says of it beside its provenance."""

    source: TraceSource
    facts: Mapping[str, Any] = field(default_factory=dict)
    caveats: Sequence[str] = ()  # to be read with its verdict


Connect = Callable[[Plan, Progress], Target]


def check_length(
    campaign: Campaign, samples: int, dtype: DTypeLike = np.int16, remedy: str = SHORTER_WINDOW
) -> None:
    """Refuse traces that are too long for the campaign's t-test, if it has one."""
    if campaign.test != "attack":
        needed = Assessment.memory(samples, campaign.order, dtype)
        check_memory(f"testing {samples:,} samples a trace", needed, remedy)


def simulate(plan: Plan, progress: Progress) -> Target:
    """The campaign's firmware in the emulator, or its gateware in the RTL simulator."""
    if plan.campaign.target in FPGAS:
        require_tools()
        from ladderlab.campaigns.backends.gateware import simulate_gateware

        return simulate_gateware(plan, progress)
    # Loaded here, so that a campaign with another source does not wait for the emulator.
    from ladderlab.simulation.firmware.source import SimulatedFirmware
    from ladderlab.targets.firmware.build import build_image

    campaign = plan.campaign
    image = build_image(plan.scheme, campaign.target, notify=progress.note)

    def source(window: Window) -> TraceSource:
        return SimulatedFirmware(
            image,
            plan.scheme,
            plan.protection,
            window,
            operations=campaign.kept_operations(plan.name),
            leakage=campaign.leakage,
            scope=campaign.scope,
            seed=plan.noise_seed,
            pilot=plan.pilot,
            check_length=(lambda samples: None)
            if campaign.operations
            else partial(check_length, campaign),
        )

    steps = plan.window.last - plan.window.first
    if plan.window.region == "ladder" and steps > _LONG_WINDOW:
        # Ladder steps are equally long, so one shows whether all fit, without mapping them all.
        check_length(campaign, steps * source(Window("ladder", 0, 1)).format.samples)
    facts = {
        "word_bits": image.word_bits,
        "montgomery_factor": hex(image.montgomery_factor),
        "model": campaign.describe_models(),
    }
    return Target(source(plan.window), facts)
