"""The build command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ladderlab.cli.commands import AsJson, CoreSettings, SchemeName


def command(
    scheme: SchemeName,
    board: Annotated[
        str,
        Option("--board", metavar="BOARD", help="See 'ladderlab list'; xc7 only counts cells."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The output folder.")],
    target: Annotated[
        str | None,
        Option("--on", metavar="TARGET", help="By default the board's CPU, or fpga-tiny."),
    ] = None,
    core: CoreSettings = None,
    as_json: AsJson = False,
) -> None:
    """Build a board's firmware, bitstream or Vivado project, and build.json.

    The images run in simulation. None has run on a physical board.

    \b
    Examples:
      ladderlab build x25519 --on cortex-m4 --board cw308-stm32f3 --out build/f3
      ladderlab build sidh-p751-alice --on msp430 --board msp430fr5994 --out build/launchpad
      ladderlab build kummer --on fpga-tiny --board cw312-ice40 --out build/ice40
      ladderlab build x25519 --on fpga-compact --core cores=2 --board cw305 --out build/cw305
    """
    from ladderlab.campaigns.build import build
    from ladderlab.cli import console

    built = build(scheme, target, board, out, core or (), console.note)
    console.print_result(built.record, built.lines, as_json)
    if built.page and not as_json:
        console.note(f"No image has run on a physical board yet: see docs/{built.page}.md.")
