"""Yosys's mapping of a design to one family's cells."""

import json
import shutil
from pathlib import Path

from ladderlab.targets.fpga.boards.catalogue import Family
from ladderlab.targets.fpga.boards.figures import Figures
from ladderlab.targets.fpga.tools import yosys

RTLIL, VERILOG, NETLIST = "top.il", "top.v", "top.json"
# A single-port register file. SPRAM has no initial contents, and Yosys never prefers it unasked.
_TO_SPRAM = 'setattr -set ram_style "huge" m:ram_copy*; delete t:$meminit_v2 r:MEMID=*ram_copy* %i'
# Yosys 0.71 reorders a block RAM's contents by XORs, through which the undefined bits of a narrow
# ROM wipe out real ones. So they are made 0 first.
_DEFINE_ROMS = (
    "memory_libmap -lib +/ice40/brams.txt -lib +/ice40/spram.txt; "
    "setundef -zero -params t:$__ICE40_RAM4K_"
)
# Straight to a carry chain. Yosys's own way takes minutes at SIDH's widths.
_LONG_COMPARISONS = "proc; alumacc t:$lt r:A_WIDTH>=256 %i"
_ICE40 = "synth_ice40 -dsp -spram -top top"
_ECP5 = "synth_ecp5 -nowidelut -top top"
SELECTIONS = Path(__file__).with_name("ecp5_selections.v")
_SCRIPTS: dict[Family, str] = {
    "ice40": (
        f"read_rtlil {RTLIL}; {_TO_SPRAM}; {_ICE40} -run :map_ram; {_DEFINE_ROMS}; "
        f"{_ICE40} -run map_ram: -json {NETLIST}"
    ),
    "ecp5": (
        f"read_rtlil {RTLIL}; {_ECP5} -run :map_gates; techmap -map {SELECTIONS.name} t:$pmux; "
        f"{_ECP5} -run map_gates: -json {NETLIST}"
    ),
    # Counted from the Verilog that Vivado gets, which shows that it can be read.
    "xc7": (
        f"read_rtlil {RTLIL}; proc -nomux -norom; memory_collect; "
        f"write_verilog -norename {VERILOG}; "
        f"design -reset; read_verilog {VERILOG}; {_LONG_COMPARISONS}; "
        "synth_xilinx -flatten -top top"
    ),
}
# What a cell whose name starts so takes, of which resource. The first match counts.
_COSTS: dict[str, tuple[str, int]] = {
    "SB_LUT4": ("luts", 1),
    "SB_DFF": ("flip_flops", 1),
    "SB_MAC16": ("dsp", 1),
    "SB_RAM40": ("block_rams", 1),
    "SB_SPRAM": ("sprams", 1),
    "CCU2C": ("luts", 2),
    "TRELLIS_DPR16X4": ("luts", 6),
    "TRELLIS_FF": ("flip_flops", 1),
    "MULT18X18D": ("dsp", 1),
    "DP16KD": ("block_rams", 1),
    "PDPW16KD": ("block_rams", 1),
    "LUT": ("luts", 1),
    "SRL": ("luts", 1),
    "RAMB18": ("block_rams", 1),
    "RAMB36": ("block_rams", 2),
    **dict.fromkeys(("RAM32X1S", "RAM64X1S"), ("luts", 1)),
    **dict.fromkeys(("RAM32X1D", "RAM64X1D", "RAM128X1S"), ("luts", 2)),
    **dict.fromkeys(("RAM32M", "RAM64M", "RAM128X1D", "RAM256X1S"), ("luts", 4)),
    "FD": ("flip_flops", 1),
    "DSP48": ("dsp", 1),
}


def synthesize(family: Family, folder: Path) -> Figures:
    """From RTLIL in `folder` to NETLIST, or to VERILOG for a 7-series part."""
    if family == "ecp5":
        shutil.copy(SELECTIONS, folder)
    log = yosys(f"{_SCRIPTS[family]}; tee -q -o cells.json stat -json", folder)
    (folder / "yosys.log").write_text(log, encoding="utf-8")
    counts = json.loads((folder / "cells.json").read_bytes())["design"]["num_cells_by_type"]
    cells = {name: count for name, count in counts.items() if name != "$scopeinfo"}
    used = dict.fromkeys(("luts", "flip_flops", "dsp", "block_rams"), 0)
    for name, count in cells.items():
        if cost := next((cost for start, cost in _COSTS.items() if name.startswith(start)), None):
            used[cost[0]] = used.get(cost[0], 0) + cost[1] * count
    return Figures(used, "Yosys's count", cells)
