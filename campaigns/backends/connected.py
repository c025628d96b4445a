"""One of our targets, with its traces from elsewhere: a bench, or the caller's own source."""

from ladderlab.analysis.verdict import Coverage
from ladderlab.campaigns.engine.backend import Backend, Connect
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.spec.campaign import Variant
from ladderlab.campaigns.targets import Target


class Connected(Backend):
    def __init__(self, simulated: Backend, connect: Connect) -> None:
        self.campaign, self._simulated, self._connect = simulated.campaign, simulated, connect

    def open(self, plan: Plan, progress: Progress) -> Target:
        return self._connect(plan, progress)

    def lacks(self, variant: Variant) -> list[str]:
        return self._simulated.lacks(variant)

    def coverage(self, plan: Plan, target: Target) -> Coverage:
        return self._simulated.coverage(plan, target)
