import json
from pathlib import Path

import pytest

from ladderlab.campaigns.explore import points as explore


def test_schedule_prints_the_step_as_a_table_and_as_json(cli):
    command = "schedule", "x25519", "--on", "fpga-fast", "--with", "rpc"
    step, done = json.loads(cli(*command, "--json").out), cli(*command)
    assert done.status == 0
    assert 0 < step["lower_bound"] <= step["cycles"] <= 41  # the thesis's Table 4.1
    assert f"a step every {step['cycles']} cycles" in done.out


def test_explore_lists_each_core_beside_its_paper_and_plots(cli):
    done = cli("explore", "x25519", "--json", "--plot", "space.png")
    assert done.status == 0
    points = json.loads(done.out)
    assert all(point["lower_bound"] <= point["cycles"] for point in points)
    assert (points[0]["dsp"], points[0]["paper"]) == (8, None)
    assert Path("space.png").read_bytes().startswith(b"\x89PNG")
    assert "10,465 with 175 DSPs" in cli("explore", "x25519").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explore", "--plot", "missing/space.png"], "a folder that exists"),
        (["explore", "--plot", "space.toml"], "name a .png file"),
        (["explore", "x25519", "kumer"], "Did you mean 'kummer'"),
        (["schedule", "x25519", "--on", "cortex-m4"], "fpga-fast"),
        (["schedule", "x25519", "--with", "rcp"], "Did you mean 'rpc'"),
    ],
)
def test_bad_input_is_refused_before_the_sweep(cli, monkeypatch, arguments, message):
    monkeypatch.setattr(explore, "point_of", lambda *_: pytest.fail("the sweep began"))
    done = cli(*arguments)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err
