"""The multiplier command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ladderlab.cli.commands import AsJson
from ladderlab.targets.fpga import require_tools


def command(
    prime: Annotated[
        str, Argument(metavar="PRIME", help="2^N-C for a small C, such as 2^127-1 or 2^255-19.")
    ],
    tile: Annotated[
        str, Option(metavar="MxN", help="The unsigned widths of a DSP's inputs.")
    ] = "24x17",
    tiling: Annotated[
        str, Option(metavar="standard|non-standard", help="A grid, or pinwheels of fewer DSPs.")
    ] = "standard",
    latency: Annotated[
        int | None, Option(metavar="CYCLES", help="More cycles than the generator's own depth.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the Verilog here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Generate a pipelined modular multiplier, and export it as Verilog.

    Prints its DSPs and cycles. It takes new operands every cycle.

    \b
    Examples:
      ladderlab multiplier "2^521-1"
      ladderlab multiplier "2^127-1" --tiling non-standard --out m127.v
      ladderlab multiplier "2^255-19" --tile 18x18 --latency 9 --out m25519.v
    """
    require_tools()

    from ladderlab.cli import console
    from ladderlab.targets.fpga.standalone import describe, multiplier_named, write_verilog

    unit = multiplier_named(prime, tile, tiling, latency)
    facts = describe(unit)
    rows = [
        ("Prime", facts["prime"]),
        ("DSPs", "{dsp} of {tile}, {tiling} tiling".format(**facts)),
        ("Adder tree", "{rows} rows in {levels} levels".format(**facts)),
        ("Cycles", "{cycles}, and a new product every cycle".format(**facts)),
    ]
    if out:
        facts |= {"module": write_verilog(unit, out), "verilog": str(out)}
        rows.append(("Verilog", f"{out}, module {facts['module']}"))
    console.print_result(facts, rows, as_json)
