"""The schedule command."""

from typing import Annotated

from typer import Option

from ladderlab.cli.commands import AsJson, CoreSettings, Countermeasures, SchemeName, SwapKind


def command(
    scheme: SchemeName,
    target: Annotated[str, Option("--on", metavar="TARGET", help="An FPGA core.")] = "fpga-fast",
    countermeasures: Countermeasures = None,
    swap: SwapKind = "data",
    core: CoreSettings = None,
    as_json: AsJson = False,
) -> None:
    """Print the schedule of an FPGA core's ladder step.

    Each row is a cycle in which an operation goes into a unit, or its result can be read.

    \b
    Examples:
      ladderlab schedule x25519 --on fpga-fast --with rpc
      ladderlab schedule kummer --on fpga-compact --core architecture=A3 --core width=136
    """
    from ladderlab.campaigns.compute import protection_named
    from ladderlab.cli import console
    from ladderlab.targets.fpga import require_tools
    from ladderlab.targets.fpga.catalogue import options_from

    require_tools()
    from ladderlab.targets.fpga.design import design_of
    from ladderlab.targets.fpga.listing import step_events, table

    protection = protection_named(countermeasures or (), swap, None)
    design = design_of(scheme, target, options_from(core or ()), console.note)
    step = step_events(design, protection)
    if as_json:
        console.print_json(step)
        return
    print("\n".join(table(step)))
    cycles, bound = step["cycles"], step["lower_bound"]
    print(f"\n{step['core']}: a step every {cycles:,} cycles; the lower bound is {bound:,}")
