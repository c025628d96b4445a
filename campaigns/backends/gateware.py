"""Our FPGA cores, in the RTL simulator."""

from dataclasses import dataclass

from ladderlab.campaigns.engine.backend import Backend, check_length
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.spec.campaign import Campaign, Variant
from ladderlab.campaigns.targets import Target
from ladderlab.targets.fpga import require_tools
from ladderlab.targets.fpga.catalogue import variety_of


@dataclass
class GatewareBackend(Backend):
    campaign: Campaign

    def lacks(self, variant: Variant) -> list[str]:
        campaign = self.campaign
        return variety_of(campaign.scheme, campaign.target, campaign.fpga).lacks(variant.protection)

    def open(self, plan: Plan, progress: Progress) -> Target:
        require_tools()
        from ladderlab.simulation.rtl.source import SimulatedGateware
        from ladderlab.targets.fpga.design import design_of
        from ladderlab.targets.fpga.timeline import cycles

        campaign, options = plan.campaign, plan.campaign.fpga
        design = design_of(campaign.scheme, campaign.target, options, progress.note)
        if not campaign.operations:
            check_length(campaign, cycles(design.triggered(plan.protection, plan.window)))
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
