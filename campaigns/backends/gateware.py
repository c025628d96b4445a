"""A campaign on an FPGA target, in the RTL simulator."""

from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.targets import Target, check_length
from ladderlab.simulation.rtl.source import SimulatedGateware
from ladderlab.targets.fpga.design import design_of


def simulate_gateware(plan: Plan, progress: Progress) -> Target:
    """The campaign's core, in the RTL simulator."""
    campaign, options = plan.campaign, plan.campaign.fpga
    design = design_of(campaign.scheme, campaign.target, options, progress.note)
    if not campaign.operations:
        cycles = sum(p.schedule.period for p in design.triggered(plan.protection, plan.window))
        check_length(campaign, cycles)
    source = SimulatedGateware(
        design,
        plan.protection,
        plan.window,
        operations=campaign.kept_operations(plan.name),
        units=options.units if options else None,
        leakage=campaign.leakage,
        scope=campaign.scope,
        seed=plan.noise_seed,
        notify=progress.note,
    )
    return Target(source, design.facts | {"model": source.description}, source.caveats)
