"""A design's core in the simulator, on a bus with no board between."""

import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from amaranth import Cat, Elaboratable, Module, Signal

from ladderlab import TargetError
from ladderlab.curves.settings import Protection
from ladderlab.simulation.rtl.compiler import compile_model, rtlil_of
from ladderlab.simulation.rtl.simulator import Simulator
from ladderlab.targets.computation import Computation
from ladderlab.targets.fpga.client import Client, Run
from ladderlab.targets.fpga.design import WHOLE, Design
from ladderlab.targets.fpga.gateware.core import Core
from ladderlab.targets.fpga.registers import READ_LATENCY

WRITE, FRAME_ERROR = 1 << 24, 1 << 25  # above the address and the data
BUSY, TRIGGER = 1 << 8, 1 << 9  # above the data read
START_LATENCY = 6  # cycles from the write of GO to the program's first
OVERHEAD = 16  # cycles: more than a core is busy beyond its program


class _Pins(Elaboratable):  # type: ignore[misc]
    def __init__(self, design: Design) -> None:
        self.pins_in, self.pins_out = Signal(32, name="bus_in"), Signal(32, name="bus_out")
        self._core = Core(design)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.cores = core = self._core
        m.d.comb += Cat(core.address, core.write_data, core.write, core.frame_error).eq(
            self.pins_in
        )
        m.d.comb += self.pins_out.eq(Cat(core.read_data, core.busy, core.trigger))
        return m


def model_of(design: Design, notify: Callable[[str], None] | None = None) -> Path:
    def announce() -> None:
        if notify:
            notify(f"Compiling the RTL of {design.name}, once")

    key = f"{design.digest.hex()} {inspect.getsource(_Pins)} {inspect.getsource(rtlil_of)}"
    return compile_model(key, lambda: rtlil_of(_Pins(design)), notify=announce)


class SimulatedCore:
    """A core in the simulator. It is its client's `Link`, and moves one byte a cycle."""

    def __init__(self, design: Design, model: Path) -> None:
        self.simulator = Simulator(model)
        self.client = Client(self, design)

    def write(self, register: int, data: bytes) -> None:
        addresses = np.arange(register << 8, (register << 8) + len(data))
        self.simulator.drive(WRITE | np.frombuffer(data, np.uint8).astype(int) << 16 | addresses)

    def read(self, register: int, size: int) -> bytes:
        addresses = np.zeros(size + READ_LATENCY, np.uint32)
        addresses[:size] = np.arange(register << 8, (register << 8) + size)
        return self.simulator.drive(addresses)[READ_LATENCY:].astype(np.uint8).tobytes()

    def wait(self, cycles: int) -> None:
        """Run until the core is idle. By its schedule, that takes at most `cycles`."""
        if self.simulator.hold(0, cycles + OVERHEAD, until=(BUSY, 0)) == cycles + OVERHEAD:
            raise TargetError(f"the core is still busy after its {cycles:,} cycles")


def compute(
    design: Design,
    protection: Protection,
    job: Computation,
    runs: Sequence[Run],
    threads: int = 1,
    notify: Callable[[str], None] | None = None,
) -> list[tuple[bytes, int]]:
    """Each run's output, and the cycles that its core counted. Lanes and cores share the runs."""
    cycles, model = design.cycles(protection, WHOLE, job), model_of(design, notify)
    lanes = 1 if "redundancy" in protection else design.architecture.lanes

    def together(some: Sequence[Run]) -> list[tuple[bytes, int]]:
        core, answers = SimulatedCore(design, model), []
        client, shares = core.client, _chunks(some, lanes)
        for number, (first, *beside) in enumerate(shares):
            client.select(number)
            client.configure(protection, WHOLE, job)
            client.load(*first, *beside)
            client.start()
        for number, share in enumerate(shares):
            client.select(number)
            core.wait(cycles)
            answers += [(client.result(lane), client.cycles()) for lane in range(len(share))]
        return answers

    with ThreadPoolExecutor(threads) as pool:
        done = pool.map(together, _chunks(runs, lanes * design.variety.cores))
        return [answer for answers in done for answer in answers]


def _chunks(runs: Sequence[Run], size: int) -> list[Sequence[Run]]:
    return [runs[i : i + size] for i in range(0, len(runs), size)]
