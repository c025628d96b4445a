"""Whether joined runs are still one test. In a mixture, one run can hide another's leak."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ladderlab.tracesets.coverage import Coverage
from ladderlab.tracesets.doubts import DoubtKind
from ladderlab.tracesets.traceset import TraceSet

_OTHER_INPUTS = DoubtKind.MIXED_RUNS.cause(
    "these runs differ in their target, variant or fixed inputs, so their leaks can cancel: test "
    "them apart, or join runs of one variant with the same fixed_secret and fixed_point and fresh "
    "randomness"
)


def fixed_class(traces: TraceSet) -> dict[str, Any]:
    """What all traces of a campaign's fixed class have in common, and what ran on it."""
    attributes = traces.attributes
    if not (attributes.get("coverage") and "group" in traces.columns):
        return {}
    fixed, inputs = traces.columns["group"]().reshape(-1) == 0, {}
    for name in {"secret", "point", "randomness"} & traces.columns.keys():
        values = traces.columns[name]()
        rows = values[fixed] if values.shape[:1] == fixed.shape else np.empty(0)
        if len(rows) and (rows == rows[0]).all():
            inputs[name] = rows[0].tobytes()
    campaign = attributes.get("campaign") or {}
    return inputs and {
        **inputs,
        **{key: campaign.get(key) for key in ("scheme", "target", "fpga")},
        "variant": campaign.get("variants", {}).get(attributes.get("variant")),
        "image": (attributes.get("provenance") or {}).get("image_sha256"),
    }


def joint_coverage(ours: Mapping[str, Any], theirs: Mapping[str, Any], mixed: bool) -> Coverage:
    """From two sets' attributes. It is blind if their tests differ, or their inputs are `mixed`."""
    both = Coverage.of(ours).joined(Coverage.of(theirs))
    if mixed and not any(doubt.kind is DoubtKind.MIXED_RUNS for doubt in both.doubts):
        return both.doubting(_OTHER_INPUTS)
    return both
