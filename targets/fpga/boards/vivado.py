"""A 7-series board's constraints and build script, and running the user's Vivado on them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from ladderlab import TargetError
from ladderlab.targets.fpga.boards.catalogue import FpgaBoard
from ladderlab.targets.fpga.boards.figures import DoesNotFit, Figures, check_timing, usage
from ladderlab.targets.fpga.boards.synthesis import VERILOG
from ladderlab.targets.fpga.tools import captured

SCRIPT, CONSTRAINTS = "build.tcl", "top.xdc"
ARGUMENTS = ("-mode", "batch", "-nojournal", "-log", "vivado.log", "-source", SCRIPT)
COMMAND = " ".join(["vivado", *ARGUMENTS])

# The bus's figures are those of ChipWhisperer's cw305.xdc, whose authors call its 2 ns a guess.
_CW305_TIMING = """\
create_clock -name usb_clk -period 10.000 [get_ports usb_clk]
create_clock -name pll_clk1 -period {period:.3f} [get_ports pll_clk1]
create_clock -name tio_clkin -period {period:.3f} [get_ports tio_clkin]
set_clock_groups -asynchronous -group usb_clk -group pll_clk1 -group tio_clkin
set_input_delay -clock usb_clk 2.000 [get_ports {{usb_addr[*] usb_data[*]}}]
set_input_delay -clock usb_clk 2.000 [get_ports {{usb_rdn usb_wrn usb_cen}}]
set_false_path -from [get_ports {{usb_trigger dip_clock dip_clock_out}}]
"""
_SERIAL_TIMING = """\
create_clock -name clk -period {period:.3f} [get_ports clk]
set_false_path -from [get_ports rx]
set_property PULLUP true [get_ports rx]
"""
_SCRIPT = """\
# In this folder: {command}
file delete {image} figures.json
read_verilog {verilog}
read_xdc {constraints}
synth_design -top top -part {part}
opt_design
place_design
route_design
report_utilization -file utilization.txt
report_timing_summary -file timing.txt

proc slack {{args}} {{ return [get_property SLACK [get_timing_paths {{*}}$args]] }}
set core [slack -setup -to [get_clocks {clock}]]
set worst [expr {{min([slack -setup], [slack -hold])}}]
set file [open figures.json w]
puts $file "{{\\"core_slack\\": $core, \\"worst_slack\\": $worst}}"
close $file
if {{$worst < 0}} {{
    puts "ERROR: timing is missed by [expr {{-$worst}}] ns, so no bitstream is written"
    exit 1
}}
write_bitstream -force {image}
"""


def find() -> str | None:
    return shutil.which("vivado")


def constraints(board: FpgaBoard) -> str:
    lines = [
        "set_property CFGBVS VCCO [current_design]",
        "set_property CONFIG_VOLTAGE 3.3 [current_design]",
        "set_property BITSTREAM.GENERAL.COMPRESS TRUE [current_design]",
    ]
    for port, balls in board.balls.items():
        for bit, ball in enumerate(bus := balls.split()):
            name = f"{{{port}[{bit}]}}" if len(bus) > 1 else port
            pin = f"{{PACKAGE_PIN {ball} IOSTANDARD LVCMOS33}}"
            lines.append(f"set_property -dict {pin} [get_ports {name}]")
    timing = _SERIAL_TIMING if board.bit_cycles else _CW305_TIMING
    return "\n".join([*lines, timing.format(period=1e9 / board.clock_hz)])


def write_project(board: FpgaBoard, folder: Path, image: str) -> None:
    script = _SCRIPT.format(
        command=COMMAND,
        image=image,
        verilog=VERILOG,
        constraints=CONSTRAINTS,
        part=board.part,
        clock="clk" if board.bit_cycles else "pll_clk1",
    )
    (folder / SCRIPT).write_text(script, encoding="utf-8")
    (folder / CONSTRAINTS).write_text(constraints(board), encoding="utf-8")


def implement(
    program: str, name: str, board: FpgaBoard, figures: Figures, folder: Path, image: str
) -> Figures:
    """The counts stay Yosys's. Vivado's own are in utilization.txt."""
    done = captured([program, *ARGUMENTS], folder)
    if (folder / "figures.json").exists():
        slacks = json.loads((folder / "figures.json").read_bytes())
        figures = replace(figures, fmax_mhz=1e3 / (1e9 / board.clock_hz - slacks["core_slack"]))
        check_timing(name, board, figures)
        if slacks["worst_slack"] < 0:
            raise DoesNotFit(
                f"{name} misses timing on the {board.name} by {-slacks['worst_slack']:g} ns, on "
                f"its bus or in a hold time. It takes {usage(figures.used, board.capacity)}"
            )
    if done.returncode or not (folder / image).exists():
        errors = [line for line in done.stdout.splitlines() if line.startswith("ERROR")]
        raise TargetError(
            f"Vivado failed on {name}, which takes {usage(figures.used, board.capacity)} by "
            f"{figures.counted_by}: {' '.join(errors) or done.stdout[-1000:]}"
        )
    return figures
