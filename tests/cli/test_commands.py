import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ladderlab.cli.main import app
from ladderlab.tracesets import limits


def test_run_then_info_and_tvla_on_real_firmware(cli):
    command = "run", "x25519-rpc", "--set", "traces=500", "--keep"
    done = cli(*command)
    assert done.status == 0
    assert "unprotected: leak (simulated" in done.out
    assert "randomized: no leak detected (simulated" in done.out
    assert "500 of 500" in done.err
    variants = json.loads(Path("runs/x25519-rpc/results.json").read_text())["variants"]
    assert {"step", "operation", "function", "file", "line"} < set(
        variants["unprotected"]["leaks"][0]
    )

    file = "runs/x25519-rpc/randomized.ets"
    facts = json.loads(cli("info", file, "--json").out)
    assert (facts["traces"], facts["scheme"], facts["word_bits"]) == (500, "x25519", 32)
    assert facts["provenance"]["image_sha256"] in cli("info", file).out
    again = json.loads(cli("tvla", file, "--json").out)
    for key in ("verdict", "max_t", "threshold", "simulated", "coverage"):
        assert again[key] == variants["randomized"][key]

    unmet = cli(*command, "--set", "variants.unprotected.expect=no-leak")
    assert unmet.status == 1
    assert "unprotected: expected no-leak, but the verdict is leak" in unmet.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["kummer-rpc"],
        ["null"],
        ["x25519-rpc", "--set", "steps=[253,255]", "--set", "operations=['t6','X2']"],
    ],
    ids=["kummer", "null", "last-steps"],
)
def test_shipped_campaigns_meet_their_expectations(cli, monkeypatch, arguments):
    monkeypatch.setattr("ladderlab.campaigns.runner.write_report", lambda *_: None)
    assert cli("run", *arguments, "--set", "traces=252").status == 0


def test_a_window_too_long_for_the_memory_is_refused(cli, monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 10**9)
    done = cli("run", "sidh-rpc", "--set", "steps=all")
    assert done.status == 2
    assert "test fewer steps" in done.err


def test_tvla_on_another_tools_files_claims_no_origin(cli):
    rng = np.random.default_rng(1)
    for name in ("[bold]f.npy", "r.npy"):
        np.save(name, rng.normal(size=(200, 20)))
    done = cli("tvla", "[bold]f.npy", "r.npy", "--plot", "t.png")
    assert done.status == 0
    assert done.out.startswith("[bold]f.npy: no leak detected")
    for words in ("20 stored samples", "Not tested", "Cohen's d", "does not say whether"):
        assert words in done.out
    assert Path("t.png").read_bytes().startswith(b"\x89PNG")


def test_json_is_strict_even_for_an_infinite_t(cli):
    groups = np.arange(400) % 2
    np.savez("a.npz", traces=np.c_[groups, np.full(400, np.nan)], groups=groups)
    summary = json.loads(cli("tvla", "a.npz", "--json").out, parse_constant=pytest.fail)
    assert (summary["verdict"], summary["max_t"]) == ("leak", 1e308)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "sidh-rcp"], "Did you mean 'sidh-rpc'"),
        (["run", "null", "--set", "[/red]=1"], "unknown key '[/red]'"),
        (["run", "null", "--out", "a.npy"], "is a file"),
        (["run", "null", "--out", "a.npy/below"], "a.npy"),
        (["tvla", "missing.ets"], "does not exist"),
        (["tvla", "a.npy"], "--groups"),
        (["tvla", "a.npy", "--plot", "a.npy"], "name a .png file"),
        (["info", "*.trc"], "matches no file"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, arguments, message):
    np.save("a.npy", np.ones((4, 4)))
    done = cli(*arguments)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err
    assert [path.name for path in Path().iterdir()] == ["a.npy"]


def test_list(cli):
    names = json.loads(cli("list", "--json").out)
    assert set(names["campaigns"]) >= {"sidh-rpc", "x25519-rpc", "kummer-rpc", "null"}
    text = cli("list").out
    assert all(name in text for entries in names.values() for name in entries)


def test_help_has_examples_and_loads_nothing_heavy():
    program = "from ladderlab.cli.main import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", program, "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "ladderlab run sidh-rpc" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "numba", "matplotlib", "pydantic"))


@pytest.mark.parametrize("name", [command.name for command in app.registered_commands])
def test_every_command_shows_examples_of_its_own_options(cli, name):
    text = cli(name, "--help").out
    examples = re.findall(rf"^ +ladderlab {name}\b.*", text.partition("Examples:")[2], re.M)
    assert examples
    options = text.rpartition("Options:")[2].split()
    assert set(re.findall(r"--[a-z-]+", " ".join(examples))) <= set(options)


def test_a_crash_has_a_status_that_no_verdict_has(cli, monkeypatch):
    monkeypatch.setattr("ladderlab.cli.main.app", lambda **_: 1 / 0)
    crashed = cli("list")
    assert crashed.status == 3
    assert "ZeroDivisionError" in crashed.err
