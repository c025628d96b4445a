"""The virtual instruments of one bench file, wired together."""

from contextlib import ExitStack, closing
from functools import cached_property
from secrets import randbits
from typing import Any

from ladderlab.acquisition.boards.fpga.ports import FpgaPort
from ladderlab.acquisition.config import ADDRESS_KEYS, BenchConfig, VirtualConfig
from ladderlab.acquisition.stages.config import StageConfig
from ladderlab.acquisition.virtual import probe
from ladderlab.acquisition.virtual.board import VirtualBoard, VirtualPort
from ladderlab.acquisition.virtual.fpga.board import (
    VirtualCw305Port,
    VirtualFpga,
    VirtualSerialFpga,
)
from ladderlab.acquisition.virtual.fpga.cw305 import Cw305Device
from ladderlab.acquisition.virtual.scopes import virtual_scope
from ladderlab.acquisition.virtual.stages.machine import VirtualStage
from ladderlab.acquisition.virtual.stages.stage import virtual_stage
from ladderlab.acquisition.virtual.usb import SERIAL_NUMBER, on_usb
from ladderlab.acquisition.virtual.wiring import Cables, Faults
from ladderlab.targets.fpga.boards.catalogue import FpgaBoard


class VirtualBench(ExitStack):
    """Each twin starts when it is first asked for, and all stop on exit."""

    def __init__(self, config: BenchConfig, model: VirtualConfig) -> None:
        super().__init__()
        self._config, self.model = config, model
        seed = randbits(63) if model.seed is None else model.seed
        self.cables, self.faults = Cables(), Faults(config.faults.model_dump(), seed)
        self.stage: VirtualStage | None = None
        self._fpgas: dict[str, VirtualFpga] = {}

    def _coupling(self) -> float:
        return probe.coupling(self.model, self.stage.position if self.stage else None)

    @cached_property
    def board(self) -> VirtualBoard:
        baud = self._config.board.baud
        board = VirtualBoard(self.model, self.cables, self.faults, self._coupling, baud)
        return self.enter_context(closing(board))

    def port(self) -> VirtualPort:
        port = VirtualPort(self.board, resets=self._config.board.reset != "none")
        return self.enter_context(closing(port))

    def fpga(self, board: FpgaBoard) -> VirtualFpga:
        twin = VirtualFpga(board, self.model, self.cables, self.faults, self._coupling)
        return self._fpgas.setdefault(board.name, twin)

    def fpga_port(self, board: FpgaBoard, header_clock: bool) -> FpgaPort:
        twin, config = self.fpga(board), self._config.board
        if board.bit_cycles:
            return VirtualSerialFpga(twin, config.baud, config.timeout)
        self.enter_context(on_usb(Cw305Device(twin, header_clock)))
        port = VirtualCw305Port(twin, SERIAL_NUMBER, header_clock, config.timeout)
        return self.enter_context(closing(port))

    @cached_property
    def scope_table(self) -> dict[str, Any]:
        wanted = self._config.scope
        model = {"model": wanted["series"]} if wanted["driver"] == "picoscope" else {}
        twin = virtual_scope(wanted["driver"], self.cables, self.faults, **model)
        keys = {key: value for key, value in wanted.items() if key not in ADDRESS_KEYS}
        return self.enter_context(twin) | keys

    @cached_property
    def stage_config(self) -> StageConfig | None:
        if (wanted := self._config.stage) is None:
            return None
        twin = virtual_stage(wanted.driver, faults=self.faults, up=wanted.up)
        self.stage = self.enter_context(twin)
        return wanted.model_copy(update={"port": self.stage.url})
