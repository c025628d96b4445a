"""Traces of points that an attack chooses, from the source that the campaign uses."""

from collections.abc import Sequence
from pathlib import Path

from ladderlab.campaigns.engine.checked import capture_checked
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.spec.campaign import Campaign
from ladderlab.campaigns.targets import Connect, simulate
from ladderlab.tracesets.traceset import TraceSet


class ChosenPoints:
    """An `Options.oracle` for one variant. The attack gets traces and points back, and no more."""

    def __init__(self, campaign: Campaign, variant: str, connect: Connect = simulate) -> None:
        self._campaign, self._variant, self._connect = campaign, variant, connect
        self._runs = 0

    def __call__(self, points: Sequence[bytes], first: int, last: int) -> TraceSet | None:
        plan = Plan(self._campaign.model_copy(update={"steps": [first, last]}), self._variant)
        # A refused run has no trace, and a source takes it for a fault. So the reference answers
        # for the target here; the firmware's tests hold the two to the same refusals.
        if "validation" in plan.protection and any(map(plan.scheme.rejection, set(points))):
            return None
        target, inputs = self._connect(plan, Progress()), plan.chosen(self._runs, points)
        self._runs += len(points)
        traces = capture_checked(plan, target.source, inputs)
        attributes = {
            "scheme": plan.scheme.name,
            "protection": plan.variant.model_dump(include={"countermeasures", "swap"}),
            "simulated": target.source.simulated,
            "rails": target.source.format.rails,
            **target.facts,
        }
        return TraceSet(
            Path("chosen points"),
            "memory",
            len(traces),
            traces.shape[1],
            traces.dtype,
            lambda rows: (traces[i : i + rows] for i in range(0, len(traces), rows)),
            {"point": lambda: inputs.point},
            attributes,
            target.source.sample_map,
        )
