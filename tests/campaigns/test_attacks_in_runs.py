import json

import pytest

from ladderlab.campaigns import Campaign, run
from ladderlab.campaigns.engine.plan import Plan


@pytest.mark.whole
def test_a_campaigns_attacks_reach_its_results_and_report(tmp_path):
    variants = {"plain": {}, "randomized": {"countermeasures": ["rpc"]}}
    keys = {"test": "attack", "traces": 100, "steps": "all", "attacks": ["cpa", "template"]}
    campaign = Campaign(scheme="x25519", variants=variants, **keys)
    run(campaign, tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())["variants"]
    secrets = [results[v]["attacks"][m].get("secret") for v in variants for m in campaign.attacks]
    key = Plan(campaign, "plain").secret.hex()
    assert secrets == [key, key, None, key]
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("key recovered") == 2 * 3
    assert (tmp_path / "plain.cpa.png").exists()


def test_a_campaigns_t_test_is_of_its_preprocessed_traces(tmp_path):
    campaign = Campaign(scheme="kummer", traces=200, preprocess=["decimate:4"])
    outcome = run(campaign, tmp_path).variants["unprotected"]
    assert outcome.verdict == outcome.summary["preprocessing"]["raw"]["verdict"] == "leak"
    assert outcome.summary["samples"] == pytest.approx(len(outcome.trace) / 4, rel=0.05)
    assert "decimate" in (tmp_path / "report.html").read_text(encoding="utf-8")
