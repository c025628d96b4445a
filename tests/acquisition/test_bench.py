"""A bench makes sure that its board runs the right image."""

import pytest

from ladderlab import TargetError
from ladderlab.acquisition.bench import Bench
from ladderlab.acquisition.config import BenchConfig, BoardConfig, VirtualConfig
from ladderlab.acquisition.virtual.board import VirtualBoard
from ladderlab.acquisition.virtual.scopes import virtual_scope
from ladderlab.acquisition.virtual.wiring import Cables, Faults
from ladderlab.curves import scheme_named
from ladderlab.simulation.boards import EmulatedBoard
from ladderlab.targets.firmware.board_image import build_for_board
from ladderlab.targets.firmware.boards import BOARDS

from .boards.attached import AttachedBoard

X25519, F3 = scheme_named("x25519"), BOARDS["cw308-stm32f3"]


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
    blank = AttachedBoard(board=F3.name, boot=lambda text: EmulatedBoard(F3, text))
    with virtual_scope("chipwhisperer", Cables(), Faults(), header=blank) as table:
        board = BoardConfig(name=F3.name, port="chipwhisperer", timeout=0.1)
        for scope in table, {"driver": "lecroy"}:  # as the scope, then beside another
            with Bench(BenchConfig("lab", board, scope)) as bench:
                bench.install(image, notes.append)
                assert bench.client.image_hash() == image.sha256
    assert notes == ["Flashed x25519 to the cw308-stm32f3"]
