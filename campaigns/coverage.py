"""What a variant's traces can speak for, and why they could not show a leak."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.campaigns.inputs import Plan
from ladderlab.campaigns.model import Campaign
from ladderlab.campaigns.reader import validated
from ladderlab.targets.fpga.catalogue import FPGAS
from ladderlab.tracesets.groups import read_groups
from ladderlab.tracesets.traceset import TraceSet

NULL_TEST = "both classes are random: this checks the method, not the target"
_SAME_BITS = (
    "these steps work on the same scalar bits whatever the secret is (clamping or blinding "
    "decides them), so they cannot show whether its bits leak: test later steps"
)
_SAME_SWAPS = "these steps swap alike for every secret, so the swap itself goes untested"
_ALIKE_SECRETS = (
    "in these steps the files' secrets have the same bits or the same swaps, so a leak of those "
    "cannot show: test other steps, or more"
)
_UNKNOWN_BITS = (
    "these traces do not name one campaign, so the window may hold only steps that clamping or "
    "blinding decides: test them whole"
)
_UNKNOWN_STEPS = (
    "these traces have no sample map, so the window may hold only their first steps, which "
    "clamping or blinding decides: test them whole"
)


def blind_settings(plan: Plan) -> list[str]:
    """Why no window could show a leak, even of unprotected code."""
    campaign, spots = plan.campaign, []
    judged = campaign.test == "secret" and campaign.scheme and plan.point
    if reason := judged and plan.scheme.rejection(plan.point):
        spots.append(f"fixed_point is not valid ({reason}), so the secret may have no effect on it")
    weights = campaign.leakage.weights()
    if not any(weight for term, weight in weights.items() if term != "bus_address"):
        spots.append("the leakage model counts addresses alone, and sees no data")
    return spots


def _of_steps(plan: Plan) -> tuple[list[str], list[str]]:
    """The caveats and the blind spots that depend on the window's steps."""
    if plan.campaign.test != "secret" or plan.window.region != "ladder":
        return [], []
    caveats = [] if plan.swaps_vary() else [_SAME_SWAPS]
    return caveats, [] if plan.secret_reaches_window() else [_SAME_BITS]


def coverage(
    plan: Plan, caveats: Sequence[str] = (), approximate_map: bool = False
) -> dict[str, Any]:
    """As it is stored with the traces."""
    campaign, window = plan.campaign, plan.window
    steps, (of_steps, spots) = plan.scheme.steps(plan.protection), _of_steps(plan)
    caveats = [*caveats, *[NULL_TEST] * (campaign.test == "null"), *of_steps]
    if "redundancy" in plan.protection and campaign.target not in FPGAS:  # those interleave both
        caveats.append("no region holds redundancy's second computation, or its comparison")
    return {
        "test": campaign.test,
        "region": window.region,
        "steps": [window.first, window.last],
        "steps_in_region": steps[window.region],
        "operations": campaign.kept_operations(plan.name),
        "regions_not_tested": [region for region in steps if region != window.region],
        "caveats": caveats,
        "blind_spots": spots + blind_settings(plan),
        "approximate_map": approximate_map,
    }


def _plan_of(attributes: Mapping[str, Any], steps: Sequence[int]) -> Plan:
    """The plan that made stored traces, for other steps. Raises InputError or KeyError."""
    campaign = validated(Campaign, {**attributes["campaign"], "steps": steps})
    return Plan(campaign, attributes["variant"])


def relabelled(traces: TraceSet, labels: NDArray[np.uint8]) -> dict[str, Any]:
    """The attributes for a test of these classes. A coverage is that of the stored ones."""
    attributes = dict(traces.attributes)
    if "coverage" in attributes:
        stored = read_groups(traces, "group", len(labels)) if "group" in traces.columns else None
        if stored is None or 0 < np.count_nonzero(labels != stored) < len(labels):
            del attributes["coverage"]
    return attributes


def between(
    fixed: TraceSet, random: TraceSet, common: Mapping[str, Any], limit: int | None = None
) -> dict[str, Any]:
    """The attributes that two files have in `common`, for a test of one against the other."""
    attributes = dict(common)
    covered = attributes.pop("coverage", None) or {}  # each file's own test is not this one
    if covered.get("test") == "attack" and "secret" in fixed.columns.keys() & random.columns.keys():
        rows = np.concatenate([file.columns["secret"]()[:limit] for file in (fixed, random)])
        if len(secrets := [row.tobytes() for row in np.unique(rows, axis=0)[:64]]) > 1:
            named = fixed if "campaign" in fixed.attributes else random
            blind = [*covered["blind_spots"], *_of_secrets(named.attributes, covered, secrets)]
            return attributes | {"coverage": {**covered, "test": "secrets", "blind_spots": blind}}
    return attributes | ({"coverage": covered} if covered.get("blind_spots") else {})


def _of_secrets(
    attributes: Mapping[str, Any], covered: Mapping[str, Any], secrets: Sequence[bytes]
) -> list[str]:
    """Why the covered steps could not tell these secrets apart."""
    if covered["region"] != "ladder":
        return []
    try:
        return (
            [] if _plan_of(attributes, covered["steps"]).tells_apart(secrets) else [_ALIKE_SECRETS]
        )
    except (InputError, KeyError):
        return [_UNKNOWN_BITS]


def after_window(traces: TraceSet) -> Mapping[str, Any]:
    """The attributes of cut traces, with what holds for the steps that are left."""
    attributes, placed = traces.attributes, traces.sample_map is not None
    covered = attributes.get("coverage") or {}
    if covered.get("test") not in ("secret", "secrets") or covered.get("region") != "ladder":
        return attributes
    try:
        first, last = covered["steps"]
        steps = [first, last if placed else first + 1]  # the first step sees the fewest bits
        caveats, spots = _of_steps(_plan_of(attributes, steps))
        if not placed:
            caveats, spots = [], [_UNKNOWN_STEPS] * bool(spots)
    except (InputError, KeyError):  # as in a file that joins several runs
        caveats, spots = [], [_UNKNOWN_BITS]
    more = {"caveats": caveats, "blind_spots": spots}
    merged = {key: [*dict.fromkeys([*covered.get(key, ()), *texts])] for key, texts in more.items()}
    return {**attributes, "coverage": {**covered, **merged}}
