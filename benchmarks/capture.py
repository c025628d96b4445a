"""The capture loop against instruments that only wait: how near is it to what they allow?

    python benchmarks/capture.py [TRACES]

The board replays the emulator's answers at its baud rate, behind a USB adapter's latency. The scope
takes fixed times to arm and to send. The peer is the loop of most capture scripts: arm, run, fetch,
test and write one trace after another, on the same instruments.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from cobs import cobs
from harness import parse_arguments
from numpy.typing import NDArray

from ladderlab.acquisition.bench import Bench
from ladderlab.acquisition.boards.ports import BoardPort
from ladderlab.acquisition.boards.timing import run_of
from ladderlab.acquisition.scopes.base import Request, Scope, Setup
from ladderlab.acquisition.virtual.quick import QuickBoard
from ladderlab.analysis import TTest
from ladderlab.campaigns import load, run
from ladderlab.campaigns.backends.bench import bench_source, on_bench
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.spec.bench_file import bench_from
from ladderlab.targets.firmware.board_image import BoardImage, build_for_board
from ladderlab.targets.firmware.boards import board_named
from ladderlab.targets.firmware.simpleserial import encode_reply
from ladderlab.tracesets.source import TraceFormat

BOARD = board_named("cw308-stm32f3")
USB, RUN = 1e-3, 5e-3  # seconds for each request, and for the run with its quiet gaps
ARM, FETCH, BYTES_PER_SECOND = 30e-3, 20e-3, 50e6
SAMPLE_RATE = 100e6


class Latencies:
    total = overslept = 0.0

    def clocks(self) -> NDArray[np.float64]:
        """The wall's, the latencies', and the processor's."""
        return np.array([time.perf_counter(), self.total + self.overslept, time.process_time()])

    def wait(self, seconds: float, since: float) -> None:
        """The stand-in's own work, from `since` on, falls inside the latency.

        A sleep may last too long, which is no fault of the loop: the next ones make up for it.
        """
        self.total += seconds
        end = since + seconds - self.overslept
        if (left := end - time.perf_counter()) > 0:
            time.sleep(left)
        self.overslept = time.perf_counter() - end


class Replay(BoardPort):
    """Emulates a request only the first time that it comes in its context."""

    def __init__(self, image: BoardImage, latencies: Latencies) -> None:
        self.stream, self.latencies, self.waits = self, latencies, False
        self.timeout: float | None = 1.0
        self._board, self._unread = QuickBoard(image), b""
        self._answers: dict[bytes, bytes] = {}

    def write(self, data: bytes, /) -> None:
        began, packet = time.perf_counter(), cobs.decode(data[:-1])
        if packet[:1] == b"E":
            reply = encode_reply("r", packet[3:-1]) + encode_reply("e", b"\0")
        elif self.waits:
            reply = self._answers[data]
        else:
            self._board.write(data)
            self._board.run()
            reply = self._answers[data] = self._board.read(self._board.in_waiting)
        self._unread += reply
        if self.waits:
            line = 10 * (len(data) + len(reply)) / BOARD.baud
            self.latencies.wait(USB + line + (RUN if packet[:1] == b"X" else 0), began)

    def read(self, size: int, /) -> bytes:
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def reset(self) -> bool:
        return False

    def close(self) -> None:
        pass


class Waiting(Scope):
    def __init__(self, config: Replay) -> None:
        self.port, self.segments, self._next = config, 1, 0
        self._noise = np.random.default_rng(1).integers(-50, 50, 1 << 20, np.int8)

    def _wait(self, seconds: float, since: float) -> None:
        if self.port.waits:
            self.port.latencies.wait(seconds, since)

    def configure(self, request: Request) -> Setup:
        self._samples = int(request.after * SAMPLE_RATE) + 1
        form = TraceFormat(self._samples, np.dtype(np.int8), (-128, 127), SAMPLE_RATE, 1e-3, 0)
        return Setup(form, 0, min(self.segments, request.segments), {})

    def arm(self, count: int) -> None:
        self._count = count
        self._wait(ARM, time.perf_counter())

    def wait(self, timeout: float) -> None:
        pass

    def fetch(self) -> NDArray[Any]:
        began, self._next = time.perf_counter(), self._next + self._count
        starts = range(self._next - self._count, self._next)
        records = np.array([self._noise[at % 500_000 :][: self._samples] for at in starts])
        self._wait(FETCH + records.nbytes / BYTES_PER_SECOND, began)
        return records

    def close(self) -> None:
        pass


class Stopwatch(Progress):
    """From the first arming to the last trace's commit."""

    def __init__(self, latencies: Latencies) -> None:
        self.latencies = latencies
        self.readings: list[NDArray[np.float64]] = []

    def advance(self, task: str, done: int, total: int) -> None:
        self.readings.append(self.latencies.clocks())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", type=int, nargs="?", default=400)
    traces = parse_arguments(parser, traces=20).traces
    campaign = load("x25519-rpc", traces=traces, variants={"a": {"countermeasures": ["rpc"]}})
    plan, latencies = Plan(campaign, "a"), Latencies()
    port = Replay(build_for_board(plan.scheme, BOARD), latencies)
    scope = Waiting(port)
    tables = {
        "board": {"name": BOARD.name, "port": "replay"},
        "scope": {"driver": "lecroy", "address": "none"},
        "capture": {"check_signal": False},  # the records are noise
    }

    class Fixed(Bench):
        pass

    Fixed.scope, Fixed.port = scope, port  # type: ignore[assignment, method-assign]
    groups, inputs = plan.draw(0, traces)

    def show(name: str, seconds: float, allowed: float, busy: float) -> float:
        rates = f"{traces / seconds:5.1f} of {traces / allowed:5.1f} traces/s"
        # A busy computer lowers the share, but hardly changes the processor's time.
        work = f"{1e3 * busy / traces:.1f} ms of processor time a trace"
        print(f"{name:26} {rates}, {allowed / seconds:.1%}; {work}")
        return seconds

    with Fixed(bench_from(tables)) as bench, TemporaryDirectory() as folder:
        source = bench_source(bench, plan)
        test = TTest(source.format.samples, np.int8)
        source.capture(inputs, lambda _, tile: test.update(tile, groups))  # learns the answers
        print(f"{traces:,} traces of {source.format.samples:,} samples")
        port.waits, began = True, latencies.clocks()
        with Path(folder, "plain").open("wb") as file:
            for row in range(traces):
                scope.arm(1)
                bench.client.exchange(*run_of(inputs, row), 1)
                record = scope.fetch()[:, : source.format.samples]
                test.update(record, groups[row : row + 1])
                file.write(record.tobytes())
        plain = show("one trace after another", *latencies.clocks() - began)
        for name, scope.segments in ("ladderlab, single records", 1), ("ladderlab, sequences", 256):
            watch = Stopwatch(latencies)
            run(campaign, Path(folder, name), progress=watch, connect=on_bench(bench))
            seconds = show(name, *watch.readings[-1] - watch.readings[0])
        print(f"With sequences, {plain / seconds:.2f} times the plain loop's rate")


if __name__ == "__main__":
    main()
