"""What a plan's traces say of themselves, in a file or in memory."""

from collections import Counter
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.targets import Target
from ladderlab.tracesets.coverage import Coverage
from ladderlab.tracesets.source import FAULTS, Instrument
from ladderlab.tracesets.traceset import TraceSet


def trace_attributes(plan: Plan, target: Target, coverage: Coverage) -> dict[str, Any]:
    """JSON values, as docs/files.md lists them."""
    campaign, source = plan.campaign, target.source
    attributes: dict[str, Any] = {
        "ladderlab": version("ladderlab"),
        "variant": plan.name,
        "seed": campaign.seed,
        "campaign": campaign.identity(),
        "simulated": source.simulated,
        "provenance": dict(source.provenance),
        **source.format.attributes(),
        **target.facts,
    }
    if campaign.scheme:
        attributes["scheme"] = campaign.scheme
        if campaign.test in ("point", "attack"):
            attributes["public_key"] = plan.scheme.public_key(plan.secret).hex()
    if isinstance(source, Instrument):
        attributes["fault_names"] = " ".join(FAULTS)
    return coverage.put_in(attributes)


def is_exact(attributes: Mapping[str, Any]) -> bool:
    """Whether the traces passed through no instrument, not even a virtual bench's."""
    return bool(attributes.get("simulated")) and "fault_names" not in attributes


def fault_counts(*files: TraceSet, limit: int | None = None) -> dict[str, Any]:
    """The summary's `faults`, if a bench counted any kind in the first so many traces of each."""
    counted = [f for f in files if "fault_names" in f.attributes and "faults" in f.columns]
    total = Counter[str]()
    for file in counted:
        counts = file.columns["faults"]()[:limit].sum(axis=0, dtype=np.int64).tolist()
        total.update(dict(zip(file.attributes["fault_names"].split(), counts, strict=True)))
    return {"faults": dict(total)} if counted else {}
