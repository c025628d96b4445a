import json
from importlib.resources import files

import jinja2
import numpy as np
import pytest
from typer.testing import CliRunner

from ladderlab import InputError
from ladderlab.analysis import phrases
from ladderlab.analysis.attacks import Options, attack, score
from ladderlab.campaigns import attack as attacking
from ladderlab.campaigns import load, run
from ladderlab.campaigns.spec.bench_file import shipped_benches
from ladderlab.cli.main import app
from ladderlab.tracesets.files import open_traces


def command(*arguments):
    return CliRunner().invoke(app, ["attack", *map(str, arguments)], catch_exceptions=False).stdout


def test_attacks_leave_a_campaign_the_same():
    plain = load("x25519-cpa", attacks=[])
    assert load("x25519-cpa", preprocess=["align"]).identity() == plain.identity()
    assert not {"attacks", "preprocess", "points"} & set(load("x25519-rpc").identity())
    assert load("x25519-cpa", points="zero-value").identity() != plain.identity()


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("x25519-cpa", {"attacks": ["cap"]}, "Did you mean 'cpa'"),
        ("x25519-cpa", {"preprocess": ["aline"]}, "Did you mean 'align'"),
        ("x25519-cpa", {"test": "secret"}, "one secret"),
        ("x25519-cpa", {"region": "finish"}, "ladder region"),
        ("x25519-cpa", {"steps": [3, 9]}, "start at 0"),
        ("x25519-rpc", {"points": "zero-value"}, 'needs test = "attack"'),
        ("x25519-zero-value", {"points": "zero-value"}, "validation refuses"),
        ("kummer-zero-value", {"points": "zero-value"}, "no single"),
    ],
)
def test_bad_keys_are_refused(name, keys, message):
    with pytest.raises(InputError, match=message):
        load(name, **keys)


@pytest.mark.whole
def test_a_variant_is_attacked_and_reported(emulated, tmp_path):
    campaign, file = emulated("x25519", 16, 24, "rpc")
    profiles = []

    def capture(other):
        profiles.append(other)
        return run(other, tmp_path, keep=True).folder

    campaign = campaign.model_copy(update={"attacks": ["cpa", "template", "zero-value"]})
    done = attacking.run_attacks(campaign, "v", file, capture=capture)
    results = json.loads(json.dumps(done.summaries, allow_nan=False))
    successes = {method: summary["score"]["success"] for method, summary in results.items()}
    assert successes == {"cpa": False, "template": True, "zero-value": True}
    secrets = [open_traces(f).columns["secret"]() for f in (tmp_path / "v.ets", file)]
    assert len(np.unique(np.vstack(secrets), axis=0)) == profiles[0].traces + 1

    template = files("ladderlab.campaigns.report").joinpath("attacks.html.jinja").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(
        template
    )
    images = {"v": dict.fromkeys(done.figures, "figure.png")}
    html = page.render(attacks={"v": results}, attack_images=images, phrases=phrases)
    assert (html.count("<img"), html.count("failed, no key")) == (3, 1)


def test_one_refusal_does_not_end_the_campaign(emulated):
    campaign, file = emulated("x25519", 2, 8, operations=("swap",))
    campaign = campaign.model_copy(update={"attacks": ["cpa", "dpa"]})
    done = attacking.run_attacks(campaign, "v", file, capture=None)
    assert [summary["status"] for summary in done.summaries.values()] == ["refused"] * 2
    assert "lacks a field operation" in phrases.describe(done.summaries["dpa"])[0][1]


def test_the_command_prints_a_checked_key(emulated):
    _, file = emulated("x25519", "all", 40)
    printed = json.loads(command("cpa", file, "--json"))
    assert min(printed["confidence"]) > 0.99
    assert printed["secret"] == open_traces(file).columns["secret"]()[0].tobytes().hex()
    assert (set(printed["swaps"]), printed["simulated"]) == ({"0", "1"}, True)


def test_the_command_prints_no_key_after_a_failure(emulated, tmp_path):
    _, file = emulated("x25519", 8, 60, "rpc", operations=None)
    printed = json.loads(command("cpa", file, "--json"))
    text = command("cpa", file, "--plot", tmp_path / "cpa.png")
    assert printed.keys().isdisjoint({"secret", "bits"})
    assert "failed, no key" in text
    assert printed["swaps"] not in text
    assert (tmp_path / "cpa.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_names_what_bare_samples_lack(tmp_path):
    np.save(file := tmp_path / "bare.npy", np.zeros((10, 50)))
    for more, message in (
        ([], "'scheme'"),
        (["--scheme", "x25519", "--word-bits", 32], "'point'"),
        (["--score"], "'secret'"),
        (["--plot", file], r"\.png"),
    ):
        with pytest.raises(InputError, match=message):
            command("cpa", file, *more)


@pytest.mark.whole
def test_cpa_on_the_virtual_bench_aligns_the_traces(tmp_path):
    text = shipped_benches()["virtual"].read_text("utf-8")
    assert "jitter = 2e-9" in text
    bench = tmp_path / "jittery.toml"  # σ of 25 samples
    bench.write_text(text.replace("jitter = 2e-9", "seed = 1\njitter = 1e-6"), "utf-8")
    keys = {"traces": 60, "steps": [0, 8], "attacks": [], "variants": {"v": {}}}
    file = run(load("x25519-cpa", **keys), tmp_path / "run", bench=bench).folder / "v.ets"
    found = attack("cpa", file)
    assert score(found, file).success
    assert found.summary()["preprocessing"][-1]["steps"][0] == "align"
    assert score(attack("cpa", file, Options(preprocess=["align"])), file).success
