"""Scans of the virtual die, whose hot spot the scan is not told."""

import io
import json
import math
import subprocess
import sys
from contextlib import contextmanager

import matplotlib.image
import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.acquisition.bench import Bench
from ladderlab.acquisition.stages.stage import LostPosition
from ladderlab.campaigns import load
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.scan.grid import Grid
from ladderlab.campaigns.scan.plot import heat_map
from ladderlab.campaigns.scan.scanning import open_scan, teach
from ladderlab.campaigns.spec.bench_file import bench_from, load_bench
from ladderlab.curves import scheme_named
from ladderlab.targets.firmware.board_image import build_for_board
from ladderlab.targets.firmware.boards import BOARDS

pytest.importorskip("pyvisa")

SCOPE = {"driver": "lecroy", "sample_rate": 25e6, "range": 0.08}
STAGE = {"driver": "grbl", "up": "+z", "x": [-3, 3], "y": [-3, 3], "settle_seconds": 0}
CAMPAIGN = load("x25519-rpc", steps=[1, 2])


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("LADDERLAB_STATE", str(tmp_path / "state"))


def virtual(driver="grbl", **model):
    tables = {"board": {"timeout": 20}, "scope": SCOPE, "stage": STAGE | {"driver": driver}}
    return bench_from(tables | {"virtual": {"seed": 1, **model}})


@contextmanager
def real_bench_file(path, **model):
    """A file with no [virtual] table, whose addresses are those of twins."""
    with Bench(virtual(**model)) as bench:
        twins, board = bench.virtual, BOARDS["cw308-stm32f3"]
        twins.board.flash(build_for_board(scheme_named("x25519"), board))
        tables = {
            "board": {"name": board.name, "port": twins.board.url, "timeout": 20},
            "scope": twins.scope_table,
            "stage": twins.stage_config.model_dump() | {"boot_seconds": 20},
        }
        lines = (
            f"{name}.{key} = {json.dumps(value)}\n"
            for name, table in tables.items()
            for key, value in table.items()
        )
        path.write_text("".join(lines), encoding="utf-8")
        yield twins


class StopAt(Progress):
    def __init__(self, count, action):
        self.count, self.action = count, action

    def advance(self, task, done, total):
        if done == self.count:
            self.action()


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.whole
@pytest.mark.parametrize(("driver", "spot"), [("grbl", [1.8, -0.3]), ("marlin", [-0.2, 2.1])])
def test_the_scan_finds_the_hot_spot_and_parks_on_it(tmp_path, driver, spot):
    bench, options = virtual(driver, hot_spot=spot), {"x": (-2, 2), "y": (-2, 2), "traces": 60}
    with open_scan(CAMPAIGN, bench, tmp_path, grid="3x3", **options) as scan:
        found = scan.run(park=True)
        twin = scan.bench.virtual.stage
    nearest = min(scan.grid.tour(), key=lambda point: math.dist(point, spot))
    assert (found["best"]["x"], found["best"]["y"]) == nearest
    assert twin.position == pytest.approx((*nearest, 0), abs=0.005)
    assert min(stroke.end.z for stroke in twin.path) > -1e-6
    far = [p for p in found["points"] if math.dist((p["x"], p["y"]), spot) > 3.5]
    assert far
    assert not any(point["stands_out"] for point in far)
    assert found == json.loads((tmp_path / "scan.json").read_text())
    assert (found["complete"], found["simulated"]) == (True, True)
    assert "verdict" not in json.dumps(found)
    assert any("edge" in warning for warning in found["warnings"])
    assert matplotlib.image.imread(tmp_path / "scan.png").std() > 0


@pytest.mark.whole
def test_ctrl_c_leaves_a_map_and_the_scan_resumes_but_parks_on_no_noise(tmp_path):
    bench, options = virtual(gain=0.0), {"grid": "2x1", "traces": 20}
    with open_scan(CAMPAIGN, bench, tmp_path, **options) as scan:
        with pytest.raises(KeyboardInterrupt):
            scan.run(StopAt(40, interrupt))
        assert scan.bench.virtual.stage.position == pytest.approx((3, 0, 0))
    first = json.loads((tmp_path / "scan.json").read_text())
    assert (len(first["points"]), first["complete"]) == (1, False)
    assert (tmp_path / "scan.png").exists()

    for campaign, changed, name in (
        (CAMPAIGN, {"grid": "3x1"}, "grid.x"),
        (CAMPAIGN, {"variant": "randomized"}, "campaign.variants"),
        (load("x25519-rpc"), {}, "campaign.steps"),
    ):
        with pytest.raises(InputError, match=f"another scan, which differs in {name}"):
            open_scan(campaign, bench, tmp_path, **options | changed).__enter__()

    with open_scan(CAMPAIGN, bench, tmp_path, **options) as scan:
        found = scan.run(park=True)
        twin = scan.bench.virtual.stage
    assert found["points"][0] == first["points"][0]
    assert (found["complete"], found["best"]) == (True, None)
    assert min(stroke.end.x for stroke in twin.path) > -0.005
    assert twin.position == pytest.approx((0, 0, 0), abs=0.005)


@pytest.mark.whole
def test_a_killed_scan_resumes_in_a_new_process_once_the_probe_is_vouched_for(tmp_path):
    file, results = tmp_path / "lab.toml", tmp_path / "out" / "scan.json"
    program = [sys.executable, "-c", "from ladderlab.cli.main import main; main()", "scan"]
    arguments = ["x25519-rpc", "--set", "steps=[1,2]", "--bench", file, "--out", results.parent]
    command = [*program, *arguments, "--grid", "3x1", "--traces", "60", "--park"]
    quiet = {"stdin": subprocess.DEVNULL, "text": True}
    with real_bench_file(file, hot_spot=[3.0, 0.0]) as twins:
        teach(load_bench(file))
        deliver = twins.cables.scope

        def kill_at_the_second_point(pulse):
            if results.exists():
                child.kill()
                child.wait()
            deliver(pulse)

        twins.cables.scope = kill_at_the_second_point
        child = subprocess.Popen([*command, "--unmoved"], **quiet)
        assert child.wait(600) not in (0, 2)
        twins.cables.scope = deliver
        before, strokes = json.loads(results.read_text())["points"], len(twins.stage.path)

        refused = subprocess.run(command, capture_output=True, **quiet)
        assert (refused.returncode, len(twins.stage.path)) == (2, strokes)
        assert "--unmoved" in refused.stderr

        resumed = subprocess.run([*command, "--unmoved"], capture_output=True, **quiet)
        assert resumed.returncode == 0, resumed.stderr
        assert "x = 3, y = 0 mm" in resumed.stdout
        assert twins.stage.position == pytest.approx((3, 0, 0), abs=0.005)
    points = json.loads(results.read_text())["points"]
    assert (len(before), points[:1], [p["x"] for p in points]) == (1, before, [-3, 0, 3])


@pytest.mark.whole
def test_a_point_taken_as_the_stage_failed_is_dropped_and_origins_are_not_mixed(tmp_path):
    options = {"grid": "2x1", "traces": 20, "unmoved": lambda place: True}
    with real_bench_file(tmp_path / "lab.toml") as twins:
        bench, out = load_bench(tmp_path / "lab.toml"), tmp_path / "out"
        teach(bench)
        with open_scan(CAMPAIGN, bench, out, **options) as scan, pytest.raises(LostPosition):
            scan.run(StopAt(40, twins.stage.power_cycle))
        assert len(json.loads((out / "scan.json").read_text())["points"]) == 1
        with pytest.raises(LostPosition):
            open_scan(CAMPAIGN, bench, out, **options).__enter__()
        twins.stage.push(x=-3)
        teach(bench)
        with pytest.raises(InputError, match="--same-origin"):
            open_scan(CAMPAIGN, bench, out, **options).__enter__()
        with open_scan(CAMPAIGN, bench, out, same_origin=True, **options) as scan:
            assert scan.run()["complete"]
        assert max(abs(stroke.end.x) for stroke in twins.stage.path) < 3.005


@pytest.mark.whole
def test_clipping_and_a_biased_bench_are_flagged(tmp_path):
    bench = virtual(class_offset=40.0, gain=3.0, hot_spot=[0.0, 0.0])
    with open_scan(CAMPAIGN, bench, tmp_path, grid="1", traces=60) as scan:
        clipping, bias = scan.run()["warnings"]
    assert "clip" in clipping
    assert "fault of the bench" in bias


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grid": "101x100"}, "1 to 10,000 points"),
        ({"grid": "0"}, "1 to 10,000 points"),
        ({"grid": "3 by 3"}, "COLUMNSxROWS"),
        ({"grid": "700x1"}, "under 0.01 mm apart"),
        ({"x": (-4, 0)}, "within the box"),
        ({"y": (1, math.nan)}, "within the box"),
        ({"traces": 3}, "--traces takes 20"),
        ({"variant": "randomised"}, "Did you mean 'randomized'"),
    ],
)
def test_bad_options_are_refused_before_anything_is_touched(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        open_scan(CAMPAIGN, virtual(), tmp_path / "out", **options).__enter__()
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_scanned_is_refused(tmp_path):
    with pytest.raises(InputError, match="no classes"):
        open_scan(load("null"), virtual(), tmp_path).__enter__()
    with pytest.raises(InputError, match=r"no \[stage\]"):
        open_scan(CAMPAIGN, bench_from({"virtual": {}, "scope": SCOPE}), tmp_path).__enter__()
    for name in "scan.png", "scan.json":
        (tmp_path / name).write_text("[]")
        with pytest.raises(InputError, match="another folder"):
            open_scan(CAMPAIGN, virtual(), tmp_path).__enter__()
        assert (tmp_path / name).read_text() == "[]"


def test_the_tour_goes_back_and_forth():
    grid = Grid.over(virtual().stage, "3x2", (0, 1), None)
    assert grid.tour() == [(0, -3), (0.5, -3), (1, -3), (1, 3), (0.5, 3), (0, 3)]


def test_the_map_puts_each_point_in_its_cell():
    point = {"x": 2.0, "y": -1.0, "max_t": 1e308, "stands_out": True, "faults": {}}
    scan = {"grid": {"x": [0.0, 1.0, 2.0], "y": [-1.0, 1.0]}, "points": [point], "best": point}
    scan |= {"complete": False, "simulated": False, "campaign": {"traces": 20}}
    figure = heat_map(scan | {"name": r"$\oops$", "variant": "a"})
    figure.savefig(io.BytesIO(), format="png")
    mesh = figure.axes[0].collections[0]
    (row, column), *others = np.argwhere(~np.ma.getmaskarray(mesh.get_array()).reshape(2, 3))
    corners = mesh.get_coordinates()[row : row + 2, column : column + 2]
    assert (corners.mean(axis=(0, 1)).tolist(), others) == ([2, -1], [])
