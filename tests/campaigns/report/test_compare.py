"""Runs on our own targets. own/test_reruns.py compares those of a user's firmware."""

import json

import pytest

from ladderlab.campaigns import load, run
from ladderlab.campaigns.report.compare import compare, regressed


@pytest.fixture
def against(tmp_path, fake, no_report):
    """Compares a run without a leak to itself, after a change to its results."""
    campaign = load("null", test="point", traces=200, variants={"a": {"countermeasures": ["rpc"]}})
    run(campaign, tmp_path, connect=fake())

    def changed(settings=(), summary=()):
        results = json.loads((tmp_path / "results.json").read_text())
        results["campaign"].update(settings)
        results["variants"]["a"].update(summary)
        (tmp_path / "after.json").write_text(json.dumps(results))
        return compare(tmp_path, tmp_path / "after.json")

    return changed


def test_a_new_leak_without_a_place_is_a_regression(against):
    assert not regressed(against())
    assert regressed(against(summary={"verdict": "leak", "shown_by": ["shifts"]}))


def test_counting_fewer_units_is_the_weaker_test(against):
    (objection,) = against({"fpga": {"units": ["adder"]}})["weaker"]
    assert "fpga.units was all" in objection
