"""What the virtual GRBL and Marlin share: a carriage that takes time to move, and a port."""

import math
import re
import select
import socket
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event, RLock, Thread
from typing import Any

from ladderlab.acquisition.stages.config import Point
from ladderlab.acquisition.virtual.wiring import Faults

FAULTS = ("stage_reset", "stage_limit", "stage_silent", "stage_unplugged")
BOOT_SECONDS = 0.25  # the bootloader runs this long, and input is lost meanwhile
Vector = tuple[float, ...]
Work = Generator[None, None, None]  # yields while the firmware would block


@dataclass(frozen=True)
class Stroke:
    """A straight piece of the probe's true path."""

    start: Point
    end: Point
    feed: float  # mm/min


@dataclass
class _Block:
    target: Vector
    feed: float
    fault: str | None  # strikes half-way


def words(line: str) -> list[tuple[str, float]]:
    return [(a, float(v or 0)) for a, v in re.findall(r"([A-Z])([-+]?\d*\.?\d+)?", line)]


@dataclass(eq=False, kw_only=True)
class VirtualStage(ABC):
    """`position` and `path` are the probe's true ones, from its start, with z away from the chip.

    `count` is the position that the firmware has counted, in its own machine coordinates.
    """

    faults: Faults = field(default_factory=Faults)
    speed: float = 200.0  # time runs this many times as fast for it
    resets_on_open: bool = True
    up: str = "+z"
    count: Vector = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        self.table: dict[str, Any] = {}  # the [stage] table that reaches it
        self.path: list[Stroke] = []
        self.received: list[str] = []
        self.on_move: Callable[[], None] = lambda: None  # called as each move is queued
        self.lock = RLock()
        self.held = self.silent = False
        self.blocks: deque[_Block] = deque()
        self._signs = (1, 1, 1 if self.up == "+z" else -1)
        self._true = Point(0.0, 0.0, 0.0)
        self._clock = time.monotonic()
        self._awake_at: float | None = None
        self._client: socket.socket | None = None
        self.unread = ""
        self._work: Work | None = None
        self.boot()
        self.forget()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"socket://127.0.0.1:{self._listener.getsockname()[1]}"
        self._closing = Event()
        self._thread = Thread(target=self._serve, name="virtual stage", daemon=True)
        self._thread.start()

    @abstractmethod
    def boot(self) -> None:
        """Start the firmware, as after power-up."""

    @abstractmethod
    def execute(self, line: str) -> Work: ...

    @abstractmethod
    def hit_limit(self) -> None: ...

    def realtime(self, character: str) -> bool:
        """Whether the serial interrupt took this character out of the stream."""
        return False

    def rest(self, seconds: float) -> None:  # noqa: B027
        """Called when the motors have stood still for another `seconds`."""

    @property
    def position(self) -> Point:
        with self.lock:
            self._advance()
            return self._true

    def push(self, x: float = 0, y: float = 0, z: float = 0) -> None:
        """Move the probe with no motor, as a hand or gravity does."""
        with self.lock:
            start = self._true
            self._true = Point(start.x + x, start.y + y, start.z + z)
            self.path.append(Stroke(start, self._true, math.inf))

    def power_cycle(self) -> None:
        with self.lock:
            self.forget()
            self.count, self.silent = (0.0, 0.0, 0.0), False
            self._awake_at = time.monotonic() + BOOT_SECONDS

    def forget(self) -> None:
        """Drop the queued moves and the unread input."""
        self.blocks.clear()
        self.held, self.unread, self._work = False, "", None
        self.planned: Vector = self.count

    def queue(self, target: Vector, feed: float) -> None:
        fault = next((name for name in FAULTS if self.faults.strikes(name)), None)
        if fault:
            half = tuple((a + b) / 2 for a, b in zip(self.planned, target, strict=True))
            self.blocks.append(_Block(half, feed, fault))
        self.blocks.append(_Block(target, feed, None))
        self.planned = target
        self.on_move()

    def drain(self) -> Work:
        while self.blocks:
            yield

    def say(self, text: str) -> None:
        if self._client and not self.silent:
            with suppress(OSError):
                self._client.sendall(text.encode())

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._hang_up()
        self._listener.close()

    def _advance(self) -> None:
        now = time.monotonic()
        left, self._clock = (now - self._clock) * self.speed, now
        while self.blocks and not self.held:
            block = self.blocks[0]
            needed = math.dist(self.count, block.target) / block.feed * 60
            if needed > left:
                share = left / needed
                pairs = zip(self.count, block.target, strict=True)
                self._step(tuple(a + (b - a) * share for a, b in pairs), block.feed)
                return
            left -= needed
            self._step(block.target, block.feed)
            self.blocks.popleft()
            if block.fault:
                self._strike(block.fault)
        self.rest(left)

    def _step(self, count: Vector, feed: float) -> None:
        axes = zip(self._true, self._signs, self.count, count, strict=True)
        end = Point(*(true + sign * (new - old) for true, sign, old, new in axes))
        if end != self._true:
            self.path.append(Stroke(self._true, end, feed))
        self._true, self.count = end, count

    def _strike(self, fault: str) -> None:
        if fault == "stage_reset":
            self.power_cycle()
        elif fault == "stage_limit":
            self.hit_limit()
        elif fault == "stage_silent":
            self.silent = True
        else:
            self._hang_up()

    def _hang_up(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def _serve(self) -> None:
        while not self._closing.is_set():
            moving = self.blocks and not self.held
            source = self._client or self._listener
            try:
                ready = select.select([source], [], [], 0.004 if moving else 0.05)[0]
            except (OSError, ValueError):  # a fault closed it from another thread
                continue
            with self.lock:
                self._advance()
                if self._awake_at is not None and time.monotonic() >= self._awake_at:
                    self._awake_at = None
                    self.boot()
                if ready and source is self._listener:
                    self._accept()
                elif ready and source is self._client:
                    self._receive(source)
                self._interpret()

    def _accept(self) -> None:
        self._client = self._listener.accept()[0]
        self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.resets_on_open:  # an Arduino's DTR line is wired to its reset pin
            self.power_cycle()

    def _receive(self, client: socket.socket) -> None:
        try:
            data = client.recv(4096)
        except OSError:
            data = b""
        if not data:
            self._hang_up()
        elif self._awake_at is None:
            for character in data.decode("latin-1"):
                if not self.realtime(character):
                    self.unread += character

    def _interpret(self) -> None:
        while True:
            if self._work is not None:
                if next(self._work, "done") != "done":
                    return
                self._work = None
            line, *rest = re.split("[\r\n]", self.unread, maxsplit=1)
            if not rest:
                return
            self.unread = rest[0]
            self.received.append(line)
            self._work = self.execute(line)
