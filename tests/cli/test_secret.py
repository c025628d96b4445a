"""A user's `fixed_secret` is in nothing that gets passed around."""

import hashlib
import html
import json
import re
from pathlib import Path

import pytest

from ladderlab.campaigns import load, run
from ladderlab.campaigns.report.compare import compare
from ladderlab.tracesets import open_traces

SECRET = "70076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c6a"  # clamped
FINGERPRINT = "sha256:" + hashlib.sha256(bytes.fromhex(SECRET)).hexdigest()[:16]


def passed_around(results):
    names = "report.html", "results.json", "junit.xml"
    files = [(results.folder / name).read_text("utf-8") for name in names]
    return "".join([*files, repr(results), results._repr_html_()])


def test_results_show_a_fingerprint_and_the_report_still_repeats_the_run(cli):
    campaign = load("null", test="point", traces=64, fixed_secret=SECRET, variants={"a": {}})
    results, file = run(campaign, "run", keep=True), Path("run/a.ets")
    shown = passed_around(results) + cli("info", file).out + open_traces(file)._repr_html_()
    assert SECRET[:16] not in shown

    new = json.loads(Path("run/results.json").read_text())
    assert new["campaign"]["fixed_secret"] == FINGERPRINT
    for secret, same in (SECRET.upper(), True), ("42" * 32, False):
        old = new | {"campaign": new["campaign"] | {"fixed_secret": secret}}
        Path("old.json").write_text(json.dumps(old))
        objections = str(compare("old.json", "run")["weaker"])
        assert ("fixed_secret" not in objections, secret[:16] in objections) == (same, False)

    page = html.unescape(Path("run/report.html").read_text("utf-8"))
    assert "Put the secret back" in page
    Path("again.toml").write_text(re.search("<pre>(.*)</pre>", page, re.DOTALL)[1], "utf-8")
    assert "is only a fingerprint" in cli("run", "again.toml").err
    assert load("again.toml", [f"fixed_secret={SECRET}"]) == campaign


@pytest.mark.parametrize("value", [f"0x{SECRET}", f'["{SECRET}"]', f'"{SECRET}0"', f'"{SECRET}00"'])
def test_a_refusal_does_not_repeat_the_secret(cli, value):
    Path("a.toml").write_text(f'scheme = "x25519"\nfixed_secret = {value}')
    refused = cli("run", "a.toml")
    assert refused.status == 2
    assert not re.search("[0-9a-f]{8}", refused.err)


@pytest.mark.whole
@pytest.mark.parametrize(("steps", "secret"), [("all", FINGERPRINT), ([0, 24], None)])
def test_an_attack_does_not_spell_out_the_secret(tmp_path, steps, secret):
    keys = {"traces": 100, "steps": steps, "attacks": ["cpa"], "variants": {"a": {}}}
    results = run(load("x25519-cpa", fixed_secret=SECRET, **keys), tmp_path)
    attack, shown = results.variants["a"].summary["attacks"]["cpa"], passed_around(results)
    assert (attack.get("secret"), attack["score"]["success"]) == (secret, True)
    assert SECRET[:16] not in shown
    assert not re.search("(?=0*1)[01]{24}", re.sub('base64,[^"]*', "", shown))
    assert not (tmp_path / "a.cpa.png").exists()
