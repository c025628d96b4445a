"""The safety rules, judged on the path that the virtual probe really took."""

import _thread
import math
import socket
import time
from contextlib import contextmanager
from random import Random
from types import SimpleNamespace

import pytest
import serial

from ladderlab import InputError
from ladderlab.acquisition.stages.config import StageConfig
from ladderlab.acquisition.stages.controller import Silent, StageError
from ladderlab.acquisition.stages.record import read_record, record_path
from ladderlab.acquisition.stages.stage import LostPosition, Stage
from ladderlab.acquisition.virtual.stages.stage import virtual_stage

both = pytest.mark.parametrize("driver", ["grbl", "marlin"])
STEP = 0.005  # mm: a step of the virtual GRBL, and a little


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("LADDERLAB_STATE", str(tmp_path))
    # pyserial pauses for 0.3 s whenever it closes a socket.
    hasty = SimpleNamespace(sleep=lambda seconds: None)
    monkeypatch.setattr("serial.urlhandler.protocol_socket.time", hasty)


def config(twin, **keys):
    boot = {"boot_seconds": 20.0 if twin.resets_on_open else 0.0}
    return StageConfig(**twin.table | boot | keys)


@contextmanager
def taught(driver, keys=None, **options):
    with virtual_stage(driver, **options) as twin, Stage(config(twin, **keys or {})) as stage:
        stage.teach()
        yield twin, stage


def assert_safe(twin):
    """The box is ±3 mm, the lift 1 mm and the descent 30 mm/min."""
    for stroke in twin.path:
        (x0, y0, z0), (x1, y1, z1) = stroke.start, stroke.end
        assert max(abs(x1), abs(y1)) <= 3 + STEP
        assert -STEP <= z1 <= 1 + STEP
        if math.dist((x0, y0), (x1, y1)) > 1e-9:
            assert min(z0, z1) >= 1 - STEP
        if z1 < z0 - 1e-9:
            assert stroke.feed <= 30
    assert not [line for line in twin.received if any(c in line for c in ("$H", "$X", "G28"))]


def assert_frozen(twin, stage):
    """Neither this process nor the next moves, whoever vouches for the probe."""
    twin.faults.rates.clear()
    moves = []
    twin.on_move = lambda: moves.append(1)
    with pytest.raises(LostPosition):
        stage.move_to(0, 0)
    stage.close()
    with Stage(stage.config) as again, pytest.raises(LostPosition, match="--teach"):
        again.recall(lambda place: True)
    assert not moves
    assert_safe(twin)


@pytest.mark.parametrize(
    ("driver", "options"),
    [
        ("grbl", {}),
        ("grbl", {"up": "-z", "settings": {10: 0, 13: 1}}),
        ("grbl", {"resets_on_open": False, "count": (-120.0, -80.0, -30.0), "settings": {20: 1}}),
        ("marlin", {"tilt": 0.05}),
        ("marlin", {"up": "-z", "resets_on_open": False, "count": (110.0, 95.5, 12.25)}),
    ],
)
def test_a_tour_reaches_each_point_safely(driver, options):
    rng = Random(1)
    points = [(-3, -3), (3, 3), *((rng.uniform(-3, 3), rng.uniform(-3, 3)) for _ in range(6))]
    with taught(driver, **options) as (twin, stage):
        assert not twin.path
        for x, y in points:
            stage.move_to(x, y)
            assert twin.position == pytest.approx((x, y, 0), abs=STEP)
        assert_safe(twin)


@both
def test_nothing_moves_untaught_or_outside_the_box(driver):
    with virtual_stage(driver) as twin, Stage(config(twin)) as stage:
        with pytest.raises(LostPosition):
            stage.move_to(1, 1)
        with pytest.raises(InputError, match="no taught origin"):
            stage.recall(lambda place: True)
        stage.teach()
        for point in (3.01, 0, 0), (0, -3.01, 0), (0, 0, -0.01), (0, 0, 2), (math.nan, 0, 0):
            with pytest.raises(InputError, match="outside the taught box"):
                stage.move_to(*point)
        assert not twin.path


@both
def test_the_next_process_goes_on_only_if_the_probe_is_vouched_for(driver):
    with taught(driver) as (twin, stage):
        stage.move_to(2, -1)
        stage.close()
        with Stage(stage.config) as again:
            assert twin.count == (0, 0, 0)  # opening the port has made the controller forget
            with pytest.raises(InputError, match=r"x = 2.00, y = -1.00.*--unmoved"):
                again.recall(lambda place: False)
            with pytest.raises(LostPosition):
                again.move_to(0, 0)
            again.recall(lambda place: True)
            again.move_to(3, 3)
        assert twin.position == pytest.approx((3, 3, 0), abs=STEP)
        assert_safe(twin)


def test_a_box_is_not_changed_without_teaching():
    with taught("grbl", resets_on_open=False) as (twin, stage):
        stage.close()
        wider = config(twin, x=[-9.0, 9.0], up="-z")
        with Stage(wider) as again, pytest.raises(InputError, match="differs in up, x"):
            again.recall(lambda place: True)


@both
def test_a_stage_that_was_switched_off_unseen_is_lost(driver):
    with taught(driver, resets_on_open=False) as (twin, stage):
        stage.move_to(1, 1)
        stage.close()
        with twin.lock:
            twin.count = twin.planned = (0.0, 0.0, 0.0)
        with Stage(stage.config) as again, pytest.raises(LostPosition, match="switched off"):
            again.recall(lambda place: True)


@both
@pytest.mark.parametrize("resets", [True, False])
def test_a_kill_during_a_move_is_survived_only_if_the_controller_saw_it_end(driver, resets):
    with taught(driver, resets_on_open=resets) as (twin, stage):
        path, left = record_path(stage.config), []
        twin.on_move = lambda: left.append(path.read_bytes())
        stage.move_to(0, 0, 1)
        stage.close()
        path.write_bytes(left[0])  # the disk as a kill at that moment leaves it
        with Stage(stage.config) as again:
            if resets:
                with pytest.raises(LostPosition, match="middle of a move"):
                    again.recall(lambda place: True)
            else:
                again.recall(lambda place: True)
                again.move_to(1, 0)
                assert twin.position == pytest.approx((1, 0, 0), abs=STEP)
        assert_safe(twin)


@both
@pytest.mark.parametrize(
    ("fault", "stroke", "cause"),
    [
        ("stage_reset", 1, "was reset"),
        ("stage_limit", 2, "ALARM:1|endstops hit"),
        ("stage_unplugged", 1, "link to the stage broke"),
        pytest.param("stage_silent", 2, "did not answer", marks=pytest.mark.whole),
    ],
)
def test_after_a_fault_nothing_moves(driver, fault, stroke, cause):
    keys = {"reply_seconds": 3.0}
    with taught(driver, keys) as (twin, stage):
        queued = []

        def strike_later():
            queued.append(1)
            twin.faults.rates[fault] = len(queued) == stroke

        twin.on_move = strike_later
        with pytest.raises(LostPosition, match=cause):
            stage.move_to(3, 3)
        assert len(queued) == stroke + 1
        assert_frozen(twin, stage)


@both
def test_a_reset_at_rest_is_noticed(driver):
    with taught(driver, {"reply_seconds": 2.0}) as (twin, stage):
        stage.move_to(-3, -3)
        twin.power_cycle()
        with pytest.raises(LostPosition):
            stage.verify()
        assert_frozen(twin, stage)


@pytest.mark.parametrize(("driver", "word"), [("grbl", "G53"), ("marlin", "G1 ")])
def test_a_reset_just_before_a_move_does_not_plunge(driver, word):
    with taught(driver, resets_on_open=False, count=(-50.0, -50.0, -30.0)) as (twin, stage):
        execute = twin.execute

        def reset_first(line):
            if word in line:
                twin.count = (0.0, 0.0, 0.0)
                twin.boot()
            return execute(line)

        twin.execute = reset_first
        with pytest.raises(LostPosition):
            stage.move_to(1, 1)
        assert not twin.path
        assert not twin.blocks


def test_a_lift_that_marlin_clips_is_not_followed_by_travel():
    with taught("marlin", limits=((-9, -9, -9), (9, 9, 0.2))) as (twin, stage):
        with pytest.raises(LostPosition, match=r"z = 0\.20 mm in place of .* z = 1\.00"):
            stage.move_to(1, 1)
        assert twin.position == pytest.approx((0, 0, 0.2))
        assert_frozen(twin, stage)


def test_marlin_runs_no_garbled_line():
    with taught("marlin") as (twin, stage):
        twin.faults.rates["stage_garbled"] = 0.25
        for x in -3, 3, -2, 2:
            stage.move_to(x, x)
        assert twin.faults.struck["stage_garbled"]
        assert twin.position == pytest.approx((2, 2, 0))
        twin.faults.rates["stage_garbled"] = 1
        with pytest.raises(LostPosition, match="garbled"):
            stage.move_to(0, 0)
        assert_safe(twin)


def test_marlins_motors_hold_the_probe_through_a_long_capture():
    with taught("marlin") as (twin, stage):
        stage.move_to(1, 1)
        twin.rest(3600)
        assert twin.position.z == pytest.approx(0)


@both
def test_ctrl_c_stops_a_move_at_once(driver):
    with taught(driver) as (twin, stage):
        stage.move_to(0, 0, 1)
        twin.speed, twin.on_move = 0.01, _thread.interrupt_main  # the travel would take 85 s
        with pytest.raises(KeyboardInterrupt):
            stage.move_to(3, 3)
        while twin.blocks and twin.position.x < 2:
            time.sleep(0.01)
        twin.speed, twin.on_move = 200, lambda: None
        assert twin.position.x < 2
        if driver == "marlin":
            assert_frozen(twin, stage)
            return
        stage.close()
        assert read_record(record_path(stage.config)).position == pytest.approx(
            twin.position, abs=STEP
        )
        with Stage(stage.config) as again:
            again.recall(lambda place: True)
            again.move_to(-1, 2)
        assert twin.position == pytest.approx((-1, 2, 0), abs=STEP)
        assert_safe(twin)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"settings": {22: 1}}, r"neither homes nor unlocks.*\$22=0"),
        ({"settings": {1: 25}}, r"\$1=255"),
        ({"startup": "F100"}, r"\$N0="),
    ],
)
def test_an_unsafe_grbl_is_refused(options, advice):
    with virtual_stage("grbl", **options) as twin:
        with pytest.raises(InputError, match=advice):
            Stage(config(twin))
        assert not twin.path
        assert_safe(twin)


@pytest.mark.parametrize(("real", "named"), [("grbl", "marlin"), ("marlin", "grbl")])
def test_the_wrong_driver_is_refused(real, named):
    with virtual_stage(real, resets_on_open=False) as twin:
        with pytest.raises(Silent, match="driver, baud"):
            Stage(config(twin, driver=named, reply_seconds=0.3))
        assert not twin.path


def test_a_mute_port_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        port = f"socket://127.0.0.1:{mute.getsockname()[1]}"
        keys = {"driver": "grbl", "up": "+z", "x": [0, 1], "y": [0, 1], "boot_seconds": 0}
        with pytest.raises(StageError, match="power"):
            Stage(StageConfig(port=port, reply_seconds=0.2, **keys))


@pytest.mark.parametrize(
    "keys",
    [{"x": [1, 2]}, {"y": [1, -1]}, {"x": [0]}, {"up": None}, {"lift": 0}, {"feed": math.inf}],
)
def test_a_bad_table_is_refused(keys):
    table = {"driver": "grbl", "port": "COM9", "up": "+z", "x": [0, 1], "y": [0, 1]}
    with pytest.raises(ValueError, match=next(iter(keys))):
        StageConfig(**table | keys)


@contextmanager
def terminal(driver, **options):
    """A user at a G-code sender, with no driver between."""
    with (
        virtual_stage(driver, resets_on_open=False, **options) as twin,
        serial.serial_for_url(twin.url, timeout=10) as port,
    ):

        def ask(line, ends=(b"ok", b"error", b"<")):
            port.write(line.encode())
            text = reply = port.readline()
            while reply and not reply.startswith(ends):
                text += (reply := port.readline())
            return text.decode()

        yield twin, ask


def test_the_virtual_grbl_has_the_traps():
    with terminal("grbl", speed=0.001, settings={22: 1}) as (twin, ask):
        assert ask("G0 X1\n") == "error:9\r\n"
        ask("$X\n")
        assert ask("G1 X1\n") == "error:22\r\n"
        assert ask("G1 X0 F60\n") == "ok\r\n"  # queued, and in work coordinates
        assert twin.planned == (-35, 0, 0)
        assert twin.position.x > -35
        assert ask("?").startswith("<Run|MPos:")
        assert "WCO" not in ask("?")
        assert ask("\x18", b"[MSG").startswith("ALARM:3")


def test_the_virtual_marlin_has_the_traps():
    with terminal("marlin", speed=0.001) as (twin, ask):
        ask("G1 X9\n")
        assert ask("M114\n").startswith("X:9.00")
        assert twin.position.x < 9
        twin.speed = 50
        ask("M400\n")
        twin.rest(121)
        assert twin.position.z < 0
        ask("G28\n")
        assert twin.position.z < -10
