"""What a variant's traces can speak for, and why they could not show a leak."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.spec.campaign import Campaign
from ladderlab.campaigns.spec.reader import validated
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
_UNKNOWN_SECRETS = (
    "these traces do not name one campaign, so their secrets may have the same bits in these "
    "steps: give one run's own file as the fixed class"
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
    if not (covered := attributes.pop("coverage", None)):
        return attributes
    stored = read_groups(traces, "group", len(labels)) if "group" in traces.columns else None
    if stored is not None and np.count_nonzero(labels != stored) in (0, len(labels)):
        return attributes | {"coverage": covered}
    if covered["test"] == "attack" and "secret" in traces.columns:
        secrets = traces.columns["secret"]()[: len(labels)]
        if len(np.unique(secrets[labels == 0], axis=0)) == 1:
            return attributes | _of_secrets(attributes, covered, secrets)
    return attributes


def between(
    fixed: TraceSet, random: TraceSet, common: Mapping[str, Any], limit: int | None = None
) -> dict[str, Any]:
    """The attributes that two files have in `common`, for a test of one against the other."""
    attributes, columns = dict(common), fixed.columns.keys() & random.columns.keys()
    if not (covered := attributes.pop("coverage", None)):
        return attributes
    # Each file's own test is this one only if they are its two stored classes.
    if covered["blind_spots"] or (covered["test"] != "attack" and "group" in columns):
        attributes["coverage"] = covered
    if covered["test"] == "attack" and "secret" in columns:
        secrets = np.concatenate([file.columns["secret"]()[:limit] for file in (fixed, random)])
        named = fixed if "campaign" in fixed.attributes else random
        attributes |= _of_secrets(named.attributes, covered, secrets)
    return attributes


def _of_secrets(
    attributes: Mapping[str, Any], covered: Mapping[str, Any], secrets: NDArray[np.uint8]
) -> dict[str, Any]:
    """The attribute `coverage` for an attack's traces in classes by secret, if those differ."""
    distinct = [row.tobytes() for row in np.unique(secrets, axis=0)[:64]]
    if len(distinct) < 2:
        return {}
    spots = [*covered.get("blind_spots", ())]
    try:
        ladder = covered["region"] == "ladder"
        if ladder and not _plan_of(attributes, covered["steps"]).tells_apart(distinct):
            spots.append(_ALIKE_SECRETS)
    except (InputError, KeyError):
        spots.append(_UNKNOWN_SECRETS)
    return {"coverage": {**covered, "by_secret": True, "blind_spots": spots}}


def after_window(traces: TraceSet) -> Mapping[str, Any]:
    """The attributes of cut traces, with what holds for the steps that are left."""
    attributes, placed = traces.attributes, traces.sample_map is not None
    covered = attributes.get("coverage") or {}
    by_secret = covered.get("test") == "secret" or covered.get("by_secret")
    if not by_secret or covered.get("region") != "ladder":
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
