"""The emulated board behind a loopback socket, with a probe on it and faults to inject."""

import socket
from collections import deque
from dataclasses import dataclass
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from ladderlab import TargetError
from ladderlab.acquisition.boards.firmware import cycles_of
from ladderlab.acquisition.boards.ports import SerialPort
from ladderlab.acquisition.boards.timing import IDLE_CYCLES
from ladderlab.acquisition.virtual.probe import ProbedBoard
from ladderlab.acquisition.virtual.quick import MOST_WRITTEN, quickest_board
from ladderlab.acquisition.virtual.server import Server
from ladderlab.simulation.boards import EmulatedBoard
from ladderlab.simulation.cpu.engine import Probe, Weights
from ladderlab.simulation.cpu.lanes import rows
from ladderlab.simulation.cpu.machine import NO_PROBE
from ladderlab.simulation.models import LeakageModel
from ladderlab.targets.firmware.board_image import BoardImage

_TILE = 2048  # instructions: the probe's buffer stays in the cache
_UNIT = 2  # the engine's weights are integers, and the model's are halves
_WEIGHTS = Weights(**{k: round(w * _UNIT) for k, w in LeakageModel().model_dump().items()})
_SLICE = 0.5  # emulated seconds between looks at whether to stop


@dataclass(eq=False)
class VirtualBoard(ProbedBoard):
    """A board that is blank until flashed."""

    baud: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._lock = Lock()
        self._probe = Probe(rows(_TILE), np.zeros(_TILE, np.uint32), _WEIGHTS)
        self._tiles: list[tuple[NDArray[np.uint32], NDArray[np.uint32]]] = []
        self._recent: deque[bytes] = deque(maxlen=64)
        self._rose = self._fell = 0  # cycles
        self._hung = self._closed = False
        self.emulated: EmulatedBoard | None = None
        self._server = Server(socket.create_server(("127.0.0.1", 0)), self._talk)
        self.url = f"socket://127.0.0.1:{self._server.port}"

    def flash(self, image: BoardImage) -> None:
        with self._lock:
            self._image, self._path = image, np.zeros(0, np.uint32)
            self.emulated = board = quickest_board(image, self.baud)
            board.on_trigger, board.machine.on_full = self._edge, self._empty_probe

    def reset(self) -> None:
        with self._lock:
            self._hung = False
            if self.emulated:
                self.emulated.reset()

    def close(self) -> None:
        self._closed = True
        self._server.close()

    def _talk(self, connection: socket.socket) -> None:
        while request := connection.recv(MOST_WRITTEN):
            with self._lock:
                reply = self._answer(self.line.carried(request))
            if self.unplugged:  # its power comes by the same cable
                self.unplugged = False
                self.reset()
                return
            connection.sendall(self.line.carried(reply))

    def _answer(self, request: bytes) -> bytes:
        board = self.emulated
        if board is None or self._hung:
            return b""
        board.write(request)
        try:
            while not (board.run(_SLICE) or self._closed):
                pass
        except TargetError:  # the firmware crashed, so a real board would hang
            self._hung = True
        if self._tiles:
            self._send_pulse(board)
        reply = board.read(board.in_waiting)
        return b"" if self._hung else reply

    def _edge(self, high: bool) -> None:
        assert self.emulated
        machine, symbols, strikes = self.emulated.machine, self._image.symbols, self.faults.strikes
        if high:
            self._rose, self._fell, machine.probe = int(machine.cursor["cycles"]), 0, self._probe
            if self.model.class_offset:  # an input that repeats belongs to the fixed class
                held = b"".join(machine.read(*symbols[n])[0] for n in ("lab_secret", "lab_point"))
                self.repeated = held in self._recent
                self._recent.append(held)
            return
        self._fell = int(machine.cursor["cycles"])
        if strikes("wrong_output"):
            state, size = symbols["slots"]
            for address in *range(state, state + size, size // 4), symbols["lab_output"].address:
                machine.write(address, machine.read(address, 1) ^ np.uint8(1))
        if strikes("serial_error"):
            self.line.spoil()
        self._hung, self.unplugged = strikes("hang"), strikes("unplug")

    def _empty_probe(self) -> None:
        assert self.emulated
        machine, probe = self.emulated.machine, self._probe
        count = int(machine.cursor["samples"])
        self._tiles.append((probe.leakage[:count, 0].copy(), probe.sites[:count].copy()))
        machine.cursor["samples"] = 0
        # Probe past the idle tail, so that a record that is too long shows the output's handling.
        if self._fell and machine.cursor["cycles"] - self._fell > self._fell - self._rose + _TILE:
            machine.probe = NO_PROBE

    def _send_pulse(self, board: EmulatedBoard) -> None:
        self._empty_probe()
        board.machine.probe = NO_PROBE
        leakage, path = map(np.concatenate, zip(*self._tiles, strict=True))
        self._tiles.clear()
        if not np.array_equal(path, self._path):  # all runs of a variant share one path
            self._path, self._cycles = path, cycles_of(board.machine.program, path)
        cycles = self._cycles
        levels = np.repeat((leakage / (_UNIT * cycles)).astype(np.float32), cycles)
        idle = float(levels[:IDLE_CYCLES].mean())
        self._emit(self._fell - self._rose, levels, idle, board.clock_hz)


class VirtualPort(SerialPort):
    """pyserial over the loopback, and a wire to the reset pin."""

    slowness = 20.0  # a loaded computer emulates much slower than a board runs

    def __init__(self, board: VirtualBoard, resets: bool = True) -> None:
        super().__init__(board.url, 115_200)
        self._board, self._resets = board, resets

    def reset(self) -> bool:
        if self._resets:
            self._board.reset()
        return self._resets
