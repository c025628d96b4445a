"""Reaching, flashing and timing a board."""

import os
from itertools import pairwise
from random import Random

import numpy as np
import pytest

from ladderlab import InputError, TargetError
from ladderlab.acquisition.bench import Bench
from ladderlab.acquisition.boards.firmware import FirmwareOperation, configure, cycles_of
from ladderlab.acquisition.boards.ports import SerialPort, Unplugged
from ladderlab.acquisition.boards.timing import IDLE_CYCLES
from ladderlab.acquisition.config import BenchConfig, BoardConfig, VirtualConfig
from ladderlab.acquisition.virtual.board import VirtualBoard
from ladderlab.acquisition.virtual.probe import ProbePulse, coupling
from ladderlab.acquisition.virtual.scopes import virtual_scope
from ladderlab.acquisition.virtual.wiring import Cables, Faults
from ladderlab.curves import scheme_named
from ladderlab.curves.settings import Protection, Window
from ladderlab.simulation.boards import EmulatedBoard
from ladderlab.simulation.cpu.engine import Probe, Weights
from ladderlab.simulation.cpu.lanes import rows
from ladderlab.simulation.cpu.machine import NO_PROBE
from ladderlab.targets.firmware.board_image import build_for_board
from ladderlab.targets.firmware.boards import BOARDS
from ladderlab.targets.firmware.client import Client

X25519, RPC = scheme_named("x25519"), Protection(frozenset({"rpc"}))
F3 = BOARDS["cw308-stm32f3"]
MARKS = {F3.name: (), "msp430fr5994": pytest.mark.whole}
every_board = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=MARKS.get(name, pytest.mark.slow)) for name in BOARDS]
)


def draw(seed, protection=RPC):
    rng = Random(seed)
    point = X25519.sample_points(rng, 1)[0]
    return X25519.sample_secret(rng), point, X25519.sample_randomness(rng, protection)


@every_board
@pytest.mark.parametrize("window", [Window("ladder", 1, 2), Window("setup")])
def test_a_record_holds_the_window_and_otherwise_nothing_of_the_inputs(name, window):
    image, cables, pulses = build_for_board(X25519, BOARDS[name]), Cables(), []
    operation, cables.scope = (
        FirmwareOperation(image, Protection(), window, draw(0, Protection())),
        pulses.append,
    )
    timing, board = operation.timing(), VirtualBoard(VirtualConfig(), cables, Faults())
    board.flash(image)
    port = SerialPort(board.url, 9600)
    try:
        client = Client(port, 30)
        client.verify("x25519", name, image.sha256)
        configure(client, operation.settings, timing.tail_units(0.2))
        for seed in 1, 2:
            client.exchange(*draw(seed, Protection()), 30)
    finally:
        port.close()
        board.close()
    differ = np.flatnonzero(pulses[0].levels != pulses[1].levels)
    assert round(pulses[0].seconds * image.board.clock_hz) == timing.pulse
    assert differ[0] > IDLE_CYCLES
    # The first instructions after the edge overwrite what the window left in the registers.
    later = differ[differ > timing.pulse + 40]
    assert not len(later) or later[0] > 1.2 * timing.record_cycles(0.2)
    spans = operation.sample_map(timing.record_cycles(0.2), 1.0).spans
    assert [span.region for span in (*spans[:3], spans[-1])] == [
        "idle",
        "margin",
        window.region,
        "margin",
    ]
    assert spans[2].start <= differ[0] < spans[-1].start
    assert all(a.start < b.start for a, b in pairwise(spans))


@every_board
def test_the_instructions_cycles_add_up_to_the_emulators(name):
    image = build_for_board(X25519, BOARDS[name])
    board, edges = EmulatedBoard.of(image), []
    machine, client = board.machine, Client(board)
    probe = Probe(rows(40_000), np.zeros(40_000, np.uint32), Weights(0, 0, 0, 0, 0, 0))

    def trigger(high):
        machine.probe = probe if high else NO_PROBE
        edges.append(int(machine.cursor["cycles"]))

    board.on_trigger = trigger
    configure(client, FirmwareOperation(image, RPC, Window(), draw(0)).settings, 0)
    client.exchange(*draw(0), 10)
    path = probe.sites[: machine.cursor["samples"]]
    assert cycles_of(machine.program, path).sum() == edges[1] - edges[0]


def test_a_board_with_another_image_is_refused_with_the_commands_that_flash_it():
    board = VirtualBoard(VirtualConfig(), Cables(), Faults())
    right = build_for_board(X25519, F3)
    config = BoardConfig(name=F3.name, port=board.url, timeout=0.2)
    try:
        with Bench(BenchConfig("lab", config, {"driver": "lecroy"})) as bench:
            with pytest.raises(TargetError, match=r"does not answer.*\n  ladderlab build x25519"):
                bench.install(right)
            board.flash(right)
            bench.client.link.timeout = 30
            bench.install(right)
            with pytest.raises(TargetError, match=r"(?s)not kummer .*kummer-cw308-stm32f3.hex"):
                bench.install(build_for_board(scheme_named("kummer"), F3))
    finally:
        board.close()


@pytest.mark.whole
def test_a_chipwhisperer_flashes_a_blank_board_once():
    pytest.importorskip("chipwhisperer")
    image, notes = build_for_board(X25519, F3), []
    options = {"board": F3.name, "boot": lambda text: EmulatedBoard(F3, text)}
    with virtual_scope("chipwhisperer", Cables(), Faults(), **options) as table:
        board = BoardConfig(name=F3.name, port="chipwhisperer", timeout=0.1)
        for scope in table, {"driver": "lecroy"}:  # as the scope, then beside another
            with Bench(BenchConfig("lab", board, scope)) as bench:
                bench.install(image, notes.append)
                assert bench.client.image_hash() == image.sha256
    assert notes == ["Flashed x25519 to the cw308-stm32f3"]


def test_a_port_that_is_not_there(tmp_path):
    with pytest.raises(InputError, match="ladderlab doctor"):
        SerialPort(str(tmp_path / "ttyACM0"), 115_200)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_device_that_goes_and_comes_back(tmp_path):
    def plug():
        ours, theirs = os.openpty()
        device.unlink(missing_ok=True)
        device.symlink_to(os.ttyname(theirs))
        os.close(theirs)
        return ours

    device = tmp_path / "ttyACM0"
    cable, port = plug(), SerialPort(str(device), 115_200)
    device.unlink()
    os.close(cable)
    for _ in range(2):
        with pytest.raises(Unplugged):
            port.read(1)
    cable = plug()
    port.write(b"back")
    assert os.read(cable, 4) == b"back"
    port.close()
    os.close(cable)


def test_the_probe_has_one_pole_at_any_sample_rate():
    model = VirtualConfig(noise=0.0, jitter=0.0, bandwidth=1e5)
    pulse = ProbePulse(1e-4, np.full(100, 50, np.float32), 10.0, 1e6, 1.0, 0.0, model, 0)
    for rate in 3e5, 7e6:
        times = np.arange(int(5e-5 * rate)) / rate - 1e-5
        step = 40e-3 * (1 - np.exp(-2 * np.pi * 1e5 * np.maximum(times, 0)))
        volts = pulse.volts(-1e-5, rate, len(times))
        np.testing.assert_allclose(volts - volts[0], step, atol=1e-6)


def test_the_signal_is_strongest_low_over_the_hot_spot():
    model = VirtualConfig(hot_spot=[1.0, 2.0], spot_size=0.5)
    assert coupling(model, (1, 2, 0)) == 1 > coupling(model, (1, 2, 1))
    assert coupling(model, (1.5, 2, 0)) == pytest.approx(np.exp(-0.5))
