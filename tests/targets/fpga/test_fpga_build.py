"""What `build` writes and refuses for FPGA boards. Vivado is a stand-in that runs the Tcl."""

import json
import re
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

pytest.importorskip("amaranth")

from amaranth import Elaboratable, Module, Signal

from ladderlab import InputError, TargetError
from ladderlab.cli.commands.build import command
from ladderlab.targets.fpga.boards import build as builder
from ladderlab.targets.fpga.boards import vivado
from ladderlab.targets.fpga.boards.catalogue import FPGA_BOARDS
from ladderlab.targets.fpga.boards.export import export
from ladderlab.targets.fpga.boards.figures import DoesNotFit, Figures
from ladderlab.targets.fpga.boards.ice40_timing import DSP_PS, fmax_mhz
from ladderlab.targets.fpga.catalogue import Variety

CW305, ICE40 = FPGA_BOARDS["cw305"], FPGA_BOARDS["cw312-ice40"]
FIGURES = Figures({"luts": 1234, "dsp": 5}, "Yosys's count", {})
TCLSH = shutil.which("tclsh")
needs_tcl = pytest.mark.skipif(
    sys.platform == "win32" or not TCLSH, reason="the stand-in is a tclsh script"
)

VIVADO = """#!{tclsh}
proc read_verilog {{file}} {{ set ::verilog [read [open $file]] }}
proc read_xdc {{file}} {{ source $file }}
proc get_ports {{ports}} {{
    foreach port $ports {{
        set name [lindex [split $port {{[}}] 0]
        if {{![regexp "(input|output|inout)\\[^;\\]* $name;" $::verilog]}} {{ error "no $port" }}
    }}
}}
proc create_clock {{- name args}} {{ set ::clocks($name) 1 }}
proc get_clocks {{name}} {{ return $::clocks($name) }}
proc get_timing_paths {{args}} {{ return [expr {{"-to" in $args ? {core} : {other}}}] }}
proc get_property {{name path}} {{ return $path }}
proc write_bitstream {{- file}} {{ set f [open $file w]; puts -nonewline $f bits; close $f }}
proc place_design {{}} {{ {placing} }}
foreach name {{
    set_property current_design set_clock_groups set_input_delay set_false_path synth_design
    opt_design route_design report_utilization report_timing_summary
}} {{ proc $name {{args}} {{}} }}
source [lindex $argv end]
"""


class Squarer(Elaboratable):
    def __init__(self, design=None):
        self.address, self.write_data, self.read_data = Signal(16), Signal(8), Signal(8)
        self.write, self.frame_error, self.busy, self.trigger = (Signal() for _ in range(4))

    def elaborate(self, platform):
        m = Module()
        m.d.sync += [
            self.read_data.eq(self.address * self.address >> 12),
            self.trigger.eq(self.write),
        ]
        return m


@pytest.fixture
def design(monkeypatch, tmp_path):
    monkeypatch.setenv("LADDERLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr("ladderlab.targets.fpga.gateware.core.Core", Squarer)
    named = SimpleNamespace(name="x25519", target="fpga-tiny")
    return SimpleNamespace(
        name="a squarer",
        scheme=named,
        variety=Variety("fpga-tiny", "kummer"),
        digest=b"2",
        dsp=1,
        readable={0x40: 4},
    )


@pytest.fixture
def stand_in(tmp_path):
    def install(core=60, other=1, placing=""):
        path = tmp_path / "bin" / "vivado"
        path.parent.mkdir(exist_ok=True)
        path.write_text(VIVADO.format(tclsh=TCLSH, core=core, other=other, placing=placing))
        path.chmod(0o755)
        return str(path)

    return install


def implement(program, board, folder):
    (folder / "top.v").write_text("".join(f"input {port};" for port in board.balls))
    vivado.write_project(board, folder, "a.bit")
    return vivado.implement(program, "it", board, FIGURES, folder, "a.bit")


@needs_tcl
@pytest.mark.parametrize("name", ["cw305", "cw312-a35"])
def test_vivado_gives_a_bitstream_and_the_clock_that_it_reached(name, stand_in, tmp_path):
    board = FPGA_BOARDS[name]
    figures = implement(stand_in(core=1e9 / board.clock_hz - 20), board, tmp_path)
    assert figures.fmax_mhz == pytest.approx(50)
    assert (tmp_path / "a.bit").read_bytes() == b"bits"


@needs_tcl
@pytest.mark.parametrize(
    ("behaviour", "error", "words"),
    [
        (
            {"core": -25, "other": -25},
            DoesNotFit,
            r"reaches 8\.00 MHz.*has 10\.00.*1,234 of 63,400",
        ),
        ({"other": -0.5}, DoesNotFit, r"by 0\.5 ns.*5 of 240 DSP"),
        ({"placing": 'puts "ERROR: too large"; exit 1'}, TargetError, "1,234 of.*too large"),
    ],
)
def test_what_vivado_cannot_do_leaves_no_bitstream(behaviour, error, words, stand_in, tmp_path):
    (tmp_path / "a.bit").write_text("from an earlier run of the script")
    with pytest.raises(error, match=words):
        implement(stand_in(**behaviour), CW305, tmp_path)
    assert not (tmp_path / "a.bit").exists()


@pytest.mark.parametrize("board", FPGA_BOARDS.values(), ids=FPGA_BOARDS)
def test_no_ball_is_used_twice(board):
    balls = " ".join(board.balls.values()).split()
    assert len(balls) == len(set(balls))


@needs_tcl
@pytest.mark.whole
def test_a_vivado_project_is_written_and_built_once_vivado_is_there(design, stand_in, tmp_path):
    out = tmp_path / "out"
    built = export(design, CW305, out)
    assert (built["image"], built["fmax_mhz"], built["dsp"]) == (None, None, 1)
    assert built["luts"] > 100
    assert set(built["files"]) == {"top.v", "top.xdc", "build.tcl", "registers.v"}
    verilog, constraints = (out / "top.v").read_text(), (out / "top.xdc").read_text()
    ports = re.search(r"module top\((.*)\);", verilog)[1].split(", ")
    assert set(ports) == set(re.findall(r"PACKAGE_PIN.*get_ports \{?(\w+)", constraints))
    assert str(tmp_path) not in verilog
    stand_in()
    built = export(design, CW305, out)
    assert (built["image"], built["fmax_mhz"]) == ("x25519-cw305.bit", 25)
    assert (out / built["image"]).read_bytes() == b"bits"
    assert json.loads((out / "build.json").read_text()) == built


@pytest.mark.whole
def test_xc7_counts_the_core_alone(design, tmp_path):
    built = export(design, None, tmp_path / "out")
    assert (built["image"], built["board"], built["dsp"], built["luts"]) == (None, "xc7", 1, 0)
    assert built["cells"]["DSP48E1"] == 1


@pytest.mark.whole
def test_a_build_that_misses_timing_fails_with_the_figures_and_writes_nothing(design, tmp_path):
    with pytest.raises(DoesNotFit, match=r"reaches \d\d\.\d\d MHz.*has 90\.00.*1 of 8 DSP"):
        export(design, replace(ICE40, clock_hz=90_000_000), tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert not list((tmp_path / "cache").rglob("*.bin"))


def test_what_does_not_fit_is_refused_with_the_figures(design, tmp_path, monkeypatch):
    used = {"luts": 6000, "dsp": 1, "block_rams": 31}
    monkeypatch.setattr(builder, "synthesize", lambda *_: replace(FIGURES, used=used))
    with pytest.raises(DoesNotFit, match=r"too few LUTs and block RAMs.*6,000 of 5,280.*31 of 30"):
        export(design, ICE40, tmp_path / "out")
    design.dsp = 49
    with pytest.raises(DoesNotFit, match="49 of 8 DSP"):
        export(design, ICE40, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_another_builds_folder_is_refused_before_any_tool_runs(design, tmp_path):
    (tmp_path / "build.json").write_text('{"scheme": "kummer", "board": "ulx3s", "files": {}}')
    with pytest.raises(InputError, match="holds a build of kummer for ulx3s"):
        export(design, ICE40, tmp_path)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("scheme", "board", "target", "core", "words"),
    [
        ("x25519", "ulx3", None, None, "Did you mean 'ulx3s'"),
        ("x25519", "cw305", "cortex-m4", None, "FPGA target 'cortex-m4'"),
        ("x25519", "frdm-k64f", "fpga-tiny", None, "board for cortex-m4, not for fpga-tiny"),
        ("x25519", "frdm-k64f", None, ["cores=2"], "--core is for FPGA targets"),
        ("sidh-p503-bob", "cw312-ice40", "fpga-tiny", None, "has no sidh-p503-bob"),
        ("x25519", "xc7", "fpga-fast", ["width=34"], "no option width"),
    ],
)
def test_a_wrong_combination_is_refused_by_name(scheme, board, target, core, words, tmp_path):
    with pytest.raises(InputError, match=words):
        command(scheme, board, tmp_path / "out", target, core)


SDF = """
(CELL
  (CELLTYPE "top") (INSTANCE )
  (INTERCONNECT a/O m\\$1_DSP/A_0 (1:1:3000) (1:1:3000))
  (INTERCONNECT m\\$1_DSP/O_0 b/I0 (1:1:4000) (1:1:4000))
(CELL
  (CELLTYPE "ICESTORM_LC") (INSTANCE a) (IOPATH CLK O (1:1:1000) (1:1:1000))
(CELL
  (CELLTYPE "ICESTORM_DSP") (INSTANCE m\\$1_DSP) (IOPATH CLK O_0 (1:1:100) (1:1:100))
  (SETUPHOLD (posedge A_0) (posedge CLK) (1:1:100) (0:0:0))
(CELL
  (CELLTYPE "ICESTORM_LC") (INSTANCE b) (SETUPHOLD (posedge I0) (posedge CLK) (1:1:500) (0:0:0))
"""


@pytest.mark.parametrize(
    ("parameters", "picoseconds"),
    [
        ({}, 4000 + DSP_PS + 4500),
        ({"B_REG": "1"}, 4000 + DSP_PS + 4500),
        ({"A_REG": "1"}, DSP_PS + 4500),
        ({"BOTOUTPUT_SELECT": "01"}, DSP_PS + 4500),
    ],
)
def test_a_path_ends_in_a_dsp_only_at_a_register(parameters, picoseconds):
    assert fmax_mhz(SDF, {"m$1": {"parameters": parameters}}) == pytest.approx(1e6 / picoseconds)
