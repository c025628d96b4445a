"""An iCE40 bitstream is built, and the netlist that it was made of computes on its pins."""

import hashlib
import json
from graphlib import TopologicalSorter
from random import Random

import numpy as np
import pytest
from numba import njit

pytest.importorskip("amaranth")

from ladderlab.acquisition.boards.fpga.operation import client_of
from ladderlab.acquisition.boards.fpga.ss2 import Ss2Link
from ladderlab.acquisition.virtual.fpga import pins as fpga_pins
from ladderlab.curves.settings import Protection, Window
from ladderlab.targets.fpga.boards.build import build, load_design
from ladderlab.targets.fpga.boards.catalogue import FPGA_BOARDS, GAP
from ladderlab.targets.fpga.boards.export import export
from ladderlab.targets.fpga.boards.ice40_timing import fmax_mhz
from ladderlab.targets.fpga.tools import yosys

ICE40 = FPGA_BOARDS["cw312-ice40"]
# Each gate's inputs, and its truth table with the first input as the lowest bit.
GATES = {
    "$_NOT_": ("A", 0b01),
    "$_AND_": ("AB", 0b1000),
    "$_OR_": ("AB", 0b1110),
    "$_XOR_": ("AB", 0b0110),
    "$_XNOR_": ("AB", 0b1001),
    "$_MUX_": ("ABS", 0b11001010),
}
ZERO, ONE = 0, 1  # nets; Yosys numbers the others from 2


@njit
def simulate(rx, net, dirty, memory, gates, fanout, starts, flops, slices, pins):
    """Gates are in topological order. Each slice is one data bit of a RAM."""
    outputs = np.empty(len(rx), np.uint32)
    changes = np.empty((1 + len(flops) + len(slices), 2), np.int64)

    def assign(wire, value):
        if net[wire] != value:
            net[wire] = value
            for gate in fanout[starts[wire] : starts[wire + 1]]:
                dirty[gate] = True

    for cycle in range(len(rx)):
        assign(pins[0], rx[cycle])
        for i in range(len(gates)):
            if dirty[i]:
                dirty[i], g = False, gates[i]
                row = net[g[0]] | net[g[1]] << 1 | net[g[2]] << 2 | net[g[3]] << 3
                assign(g[4], g[5] >> row & 1)
        outputs[cycle] = net[pins[1]] | net[pins[2]] << 2
        count = 0
        for d, q in flops:
            if net[d] != net[q]:
                changes[count, 0], changes[count, 1], count = q, net[d], count + 1
        for i in range(len(slices)):
            reads, writes, spoils = net[slices[i, 3]], net[slices[i, 4]], net[slices[i, 5]]
            if reads or writes or spoils:
                at = slices[i, 0]
                for bit in range(14):
                    at += net[slices[i, 6 + bit]] << bit
                if reads or spoils:
                    value = memory[at] if reads else at * 40_503 + cycle >> 3 & 1
                    changes[count, 0], changes[count, 1], count = slices[i, 2], value, count + 1
                if writes:
                    memory[at] = net[slices[i, 1]]
        for wire, value in changes[:count]:
            assign(wire, value)
    return outputs


class Netlist:
    """In the Simulator's place. Flip-flops, carries and DSPs follow Yosys's models of them."""

    def __init__(self, path, folder):
        (folder / "top.json").write_bytes(path.read_bytes())
        yosys(
            "read_json top.json; techmap -autoproc -D BLACKBOX -map +/ice40/cells_sim.v "
            "t:SB_MAC16 t:SB_DFF* t:SB_CARRY; opt_expr; opt_dff; opt_clean; techmap; dffunmap; "
            "opt_expr; opt_clean; write_json gates.json",
            folder,
        )
        top = json.loads((folder / "gates.json").read_bytes())["modules"]["top"]
        self.nets = 1 + max(b for n in top["netnames"].values() for b in self.wires(n["bits"]))
        self.gates, self.slices, self.memory, flops = {}, [], [], []
        for cell in top["cells"].values():
            kind, parameters = cell["type"], cell["parameters"]
            port = {name: self.wires(bits) for name, bits in cell["connections"].items()}
            if kind == "SB_LUT4":
                inputs = [port[f"I{i}"][0] for i in range(4)]
                self.gate(inputs, int(parameters["LUT_INIT"], 2), port["O"][0])
            elif kind in GATES:
                self.gate([port[p][0] for p in GATES[kind][0]], GATES[kind][1], port["Y"][0])
            elif kind == "$_DFF_P_":
                flops.append(port["D"] + port["Q"])
            elif kind != "$scopeinfo":
                {"SB_RAM40_4K": self.block_ram, "SB_SPRAM256KA": self.spram}[kind](port, parameters)
        order = TopologicalSorter({out: gate[:4] for out, gate in self.gates.items()})
        gates = np.array([self.gates[n] for n in order.static_order() if n in self.gates], np.int32)
        inputs = gates[:, :4].ravel()
        by_net = np.argsort(inputs, kind="stable")
        net = np.zeros(self.nets, np.int32)
        net[ONE] = 1
        self.state = (
            *(net, np.ones(len(gates), bool), np.concatenate(self.memory), gates),
            *(by_net // 4, np.searchsorted(inputs[by_net], np.arange(self.nets + 1))),
            *(np.array(flops), np.array(self.slices)),
            np.array([top["ports"][name]["bits"][0] for name in ("rx", "trigger", "tx")]),
        )

    @staticmethod
    def wires(bits):
        return [bit if isinstance(bit, int) else int(bit == "1") for bit in bits]

    def gate(self, inputs, table, output=None):
        if output is None:
            output, self.nets = self.nets, self.nets + 1
        self.gates[output] = [*inputs, *[ZERO] * (4 - len(inputs)), output, table]
        return output

    def slice(self, start, address, source=ZERO, sink=ZERO, reads=ZERO, writes=ZERO, spoils=ZERO):
        address = [*address, *[ZERO] * (14 - len(address))]
        self.slices.append([start, source, sink, reads, writes, spoils, *address])

    def allot(self, contents):
        self.memory.append(contents.astype(np.uint8))
        return sum(map(len, self.memory[:-1]))

    def block_ram(self, port, parameters):
        text = "".join(parameters.get(f"INIT_{i:X}", "0" * 256)[::-1] for i in range(16))
        words = (np.frombuffer(text.encode(), np.uint8) == ord("1")).reshape(256, 16)
        start, reads = self.allot(words.T.ravel()), self.gate(port["RE"] + port["RCLKE"], 0b1000)

        def pins(side):  # a narrow port has one pin for several columns
            mode = int(parameters[f"{side}_MODE"], 2)
            for column in range(0, 16, 1 << mode):
                address = port[f"{side[0]}ADDR"][: 8 + mode]
                yield column + (0, 0, 1, 3)[mode], mode, (start + 256 * column, address)

        for pin, _, place in pins("READ"):
            self.slice(*place, sink=port["RDATA"][pin], reads=reads)
        for pin, mode, place in pins("WRITE"):
            enables = [*port["WE"], *port["WCLKE"], ZERO if mode else port["MASK"][pin]]
            self.slice(*place, source=port["WDATA"][pin], writes=self.gate(enables, 0b1000))

    def spram(self, port, parameters):
        """It starts with noise in it, and its output after a write is not defined."""
        assert port["STANDBY"] + port["SLEEP"] + port["POWEROFF"] == [ZERO, ZERO, ONE]
        control = port["CHIPSELECT"] + port["WREN"]
        reads, spoils = self.gate(control, 0b0010), self.gate(control, 0b1000)
        for pin in range(16):
            writes = self.gate([spoils, port["MASKWREN"][pin // 4]], 0b1000)
            start = self.allot(np.random.default_rng(len(self.memory)).integers(0, 2, 1 << 14))
            data = port["DATAIN"][pin], port["DATAOUT"][pin]
            self.slice(start, port["ADDRESS"], *data, reads, writes, spoils)

    def drive(self, pins, toggles):
        return simulate(pins.astype(np.int32) & 1, *self.state)

    def hold(self, pins, cycles, until, outputs, toggles):
        outputs[:] = self.drive(np.full(cycles, pins), toggles)
        return cycles


class NetlistPins(fpga_pins.SerialPins):
    def run(self, seconds=1e-4):  # no pin says when it is at rest
        super().run(seconds)


@pytest.fixture(
    params=[
        pytest.param("kummer", marks=pytest.mark.whole),
        pytest.param("x25519", marks=pytest.mark.slow),
        pytest.param("sidh-p751-bob", marks=pytest.mark.slow),
    ]
)
def design(request):
    return load_design(request.param, "fpga-tiny")


def test_a_tiny_core_becomes_an_ice40_bitstream(design, tmp_path):
    built = export(design, ICE40, tmp_path)
    assert json.loads((tmp_path / "build.json").read_text()) == built
    image = (tmp_path / built["image"]).read_bytes()
    assert b"\x7e\xaa\x99\x7e" in image[:64]
    assert len(image) == 104_090  # as every bitstream of a UP5K
    assert built["sha256"] == hashlib.sha256(image).hexdigest()
    assert built["dsp"] == design.dsp <= 8
    assert 1000 < built["luts"] <= 5280

    folder = build(design, ICE40).folder
    clocks = json.loads((folder / "report.json").read_bytes())["fmax"]
    reported = min(clock["achieved"] for clock in clocks.values())
    cells = json.loads((folder / "top.json").read_bytes())["modules"]["top"]["cells"]
    sdf = (folder / "top.sdf").read_text()
    assert fmax_mhz(sdf, cells, dsp_ps=None) == pytest.approx(reported, rel=0.01)
    assert 7.3728 < built["fmax_mhz"] <= round(reported, 2)


def test_the_bitstreams_netlist_computes_a_ladder_step(design, tmp_path, monkeypatch):
    monkeypatch.setattr(fpga_pins, "Simulator", lambda path: Netlist(path, tmp_path))
    pins = NetlistPins(build(design, ICE40).folder / "top.json", ICE40.clock_hz, ICE40.bit_cycles)
    client, highs = client_of(Ss2Link(pins), design), []
    pins.on_pulse = lambda high, toggles: highs.append(high)
    scheme, rng, window = design.scheme, Random(1), Window("ladder", 1, 2)
    protection = Protection(frozenset({"rpc", "scrambling", "masked-swap"}), "address")
    secret, point = scheme.sample_secret(rng), scheme.sample_points(rng, 1)[0]
    randomness = scheme.sample_randomness(rng, protection, fpga=True)
    client.identify()
    client.configure(protection, window)
    client.load(secret, point, randomness)
    client.start()
    cycles = design.cycles(protection, window)
    pins.idle(cycles + cycles // 8 + 10_000)
    assert not client.busy()
    bits = scheme.ladder_bits(secret, point, randomness, protection)[: window.last]
    assert scheme.agrees(client.result(), scheme.expected(point, bits, window))
    assert highs == [GAP + len(design.sample_map(protection, window)) + 1]
