"""What lets a wide core be routed on an ECP5, and the fast Kummer core's bitstream."""

import json
import shutil

import pytest

pytest.importorskip("amaranth")

from ladderlab.targets.fpga.boards import lattice
from ladderlab.targets.fpga.boards.build import load_design
from ladderlab.targets.fpga.boards.catalogue import FPGA_BOARDS
from ladderlab.targets.fpga.boards.ecp5_spacers import spacer_sites
from ladderlab.targets.fpga.boards.export import export
from ladderlab.targets.fpga.boards.synthesis import RTLIL, SELECTIONS, synthesize
from ladderlab.targets.fpga.tools import yosys

ULX3S = FPGA_BOARDS["ulx3s"]
PREAMBLE = b"\xff\xff\xbd\xb3"
IDCODE = bytes.fromhex("41113043")  # of an LFE5U-85F


def selection(choices):
    cases = "".join(f"{i}: y = d[{32 * i}+:32]; " for i in range(choices))
    return f"""
        module gold{choices} (input [4:0] s, input [{32 * choices + 31}:0] d, output reg [31:0] y);
            always @* case (s) {cases} default: y = d[{32 * choices}+:32]; endcase
        endmodule
    """


@pytest.mark.whole
@pytest.mark.parametrize("choices", [3, 4, 6, 8, 10, 17, 26])
def test_a_mapped_selection_is_proved_equal_to_its_source(choices, tmp_path):
    (tmp_path / "gold.v").write_text(selection(choices))
    shutil.copy(SELECTIONS, tmp_path)
    log = yosys(
        f"read_verilog gold.v; proc; opt; copy gold{choices} gate; "
        f"techmap -map {SELECTIONS.name} gate; select -assert-min 32 gate/t:PFUMX; "
        "techmap -map +/ecp5/cells_sim.v gate/t:LUT4 gate/t:PFUMX gate/t:L6MUX21; opt_clean; "
        f"miter -equiv -flatten -make_assert gold{choices} gate miter; "
        "sat -verify -prove-asserts miter",
        tmp_path,
    )
    assert "no model found: SUCCESS" in log


@pytest.mark.whole
def test_yosys_has_stack_enough_for_the_longest_carry_chain(tmp_path):
    (tmp_path / "top.v").write_text(
        "module top (input [1532:0] a, output y); "
        f"assign y = a < 1533'd{pow(3, 9999, 2**1533)}; endmodule"
    )
    yosys(f"read_verilog top.v; write_rtlil {RTLIL}", tmp_path)
    assert synthesize("ecp5", tmp_path).cells["CCU2C"] > 700


@pytest.mark.parametrize("luts", [10_000, 30_000, 35_000, 50_000, 80_000])
def test_spacers_leave_the_placer_room(luts):
    sites, capacity = spacer_sites(luts), ULX3S.capacity["luts"]
    assert len(set(sites)) == len(sites)
    assert bool(sites) == (luts < 40_000)
    assert not sites or luts <= 0.6 * (capacity - len(sites))


@pytest.mark.slow
def test_spacers_are_placed_and_not_counted(tmp_path, monkeypatch):
    (tmp_path / "top.v").write_text(
        "module top (input clk, rx, output tx, trigger); reg [15:0] n = 0;"
        "always @(posedge clk) n <= n + rx; assign {tx, trigger} = n[15:14]; endmodule"
    )
    yosys(f"read_verilog top.v; write_rtlil {RTLIL}", tmp_path)
    monkeypatch.setattr(lattice, "_CROWDED", 0)
    figures = lattice.implement("it", ULX3S, synthesize("ecp5", tmp_path), tmp_path, "it.bit")
    placed = json.loads((tmp_path / "report.json").read_bytes())["utilization"]["TRELLIS_COMB"]
    assert 16 <= figures.used["luts"] < 40
    assert placed["used"] > 30_000


@pytest.mark.slow
def test_the_fast_kummer_core_becomes_an_ecp5_bitstream(tmp_path):
    built = export(load_design("kummer", "fpga-fast"), ULX3S, tmp_path)
    head = (tmp_path / built["image"]).read_bytes()[:256]
    assert PREAMBLE in head
    assert IDCODE in head
    assert built["fmax_mhz"] >= 25
    assert 20_000 < built["luts"] < 40_000
