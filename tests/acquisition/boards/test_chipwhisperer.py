"""A board behind the real chipwhisperer library's UART, reset pin and programmers."""

from contextlib import closing
from functools import cache
from random import Random

import pytest

from ladderlab import InputError, TargetError
from ladderlab.acquisition.boards.chipwhisperer import CaptureDevice
from ladderlab.acquisition.virtual.scopes.chipwhisperer import plug_in
from ladderlab.acquisition.virtual.wiring import Cables, Faults
from ladderlab.curves import scheme_named
from ladderlab.curves.settings import Protection, Window
from ladderlab.simulation.boards import EmulatedBoard
from ladderlab.targets.firmware.board_image import build_for_board
from ladderlab.targets.firmware.boards import board_named
from ladderlab.targets.firmware.client import Client
from ladderlab.targets.firmware.flash import to_hex
from ladderlab.targets.firmware.settings import pack_settings
from ladderlab.targets.firmware.simpleserial import BadReply, Link, LinkError, Rejected, Silence

from .attached import AttachedBoard

pytest.importorskip("chipwhisperer")

F3 = "cw308-stm32f3"
X25519 = scheme_named("x25519")


@cache
def image_for(name):
    return build_for_board(X25519, board_named(name))


def connected(model="husky", **options):
    return plug_in(Cables(), Faults(), model, AttachedBoard(**options))


@pytest.mark.whole
@pytest.mark.parametrize("model", ["lite", "husky"])
def test_a_key_exchange_runs_through_the_uart_and_a_reset_clears_the_board(model):
    board, rng = EmulatedBoard.of(image_for(F3)), Random(1)
    with connected(model=model, target=board), closing(CaptureDevice()) as device:
        client = Client(device.serial(230_400))
        client.configure(pack_settings(X25519, Protection(), Window("ladder", 0, 2), stop=False))
        secret, point = X25519.sample_secret(rng), X25519.base_point
        assert client.exchange(secret, point, b"", 1) == X25519.shared_secret(secret, point)
        device.reset_target()
        with pytest.raises(Rejected, match="no settings"):
            client.exchange(secret, point, b"", 1)


@pytest.mark.parametrize(("clock_hz", "baud"), [(7_372_800, 115_200), (10e6, 230_400)])
def test_a_wrong_baud_rate_or_clock_is_silence(clock_hz, baud):
    with (
        connected(target=EmulatedBoard.of(image_for(F3))),
        closing(CaptureDevice(clock_hz=clock_hz)) as device,
        pytest.raises(Silence),
    ):
        Link(device.serial(baud), timeout=0.01).synchronize()


def test_an_overrun_and_a_pulled_cable_are_link_errors():
    board = EmulatedBoard.of(image_for(F3))
    with connected(target=board) as usb, closing(CaptureDevice()) as device:
        link = Link(device.serial(230_400))
        assert link.ask("E", data=bytes(150)) == bytes(150)
        with pytest.raises(BadReply, match="200-byte serial buffer overran"):
            link.ask("E", data=bytes(240))
        usb.plugged = False
        for _ in range(2):
            with pytest.raises(LinkError):
                link.ask("E", data=b"a")
        usb.plugged, usb.header.baud = True, 0
        assert link.ask("E", data=b"b") == b"b"


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("lite", F3),
        pytest.param("pro", "cw308-stm32f4", marks=pytest.mark.whole),
        pytest.param("husky", "cw312-sam4s", marks=pytest.mark.whole),
    ],
)
def test_a_blank_board_boots_what_was_flashed(tmp_path, capsys, model, name):
    image, path = image_for(name), tmp_path / "image.hex"
    path.write_text(image.hex)
    with (
        connected(model=model, board=name, boot=lambda text: EmulatedBoard(image.board, text)),
        closing(CaptureDevice()) as device,
    ):
        client = Client(device.serial(image.board.baud), 0.01)
        with pytest.raises(Silence):
            client.link.synchronize()
        device.flash(path, name)
        client.verify("x25519", name, image.sha256)
    assert not capsys.readouterr().out


def test_nothing_is_erased_for_the_wrong_board_or_file(tmp_path):
    path = tmp_path / "image.hex"
    path.write_text(to_hex([(0x0800_0000, bytes(8))]))
    with connected(board="cw308-stm32f4") as usb, closing(CaptureDevice()) as device:
        usb.header.flash[:4] = b"kept"
        for file, name, words in [
            (path, F3, "STM32F40xxx/41xxx, not a cw308-stm32f3"),
            (path, "cw312-sam4s", "not for the cw312-sam4s"),
            (path, "frdm-k64f", "pyocd load"),
            (tmp_path / "absent.hex", F3, "cannot read"),
            (tmp_path / "image.elf", F3, r"\*.hex"),
        ]:
            with pytest.raises(InputError, match=words):
                device.flash(file, name)
        assert usb.header.flash[:4] == b"kept"


def test_flashing_without_a_board_says_what_to_check(tmp_path):
    path = tmp_path / "image.hex"
    path.write_text(to_hex([(0x0800_0000, bytes(8))]))
    with (
        connected(),
        closing(CaptureDevice()) as device,
        pytest.raises(TargetError, match="20-pin cable"),
    ):
        device.flash(path, F3)
