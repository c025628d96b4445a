"""The explore command."""

from typing import Annotated

from typer import Argument

from ladderlab.cli.commands import AsJson, PlotFile


def command(
    families: Annotated[
        list[str] | None,
        Argument(metavar="FAMILY", help="x25519, kummer, or a SIDH prime such as p751."),
    ] = None,
    plot: PlotFile = None,
    as_json: AsJson = False,
) -> None:
    """Sweep the FPGA configurations through the scheduler, beside the papers' figures.

    Nothing is simulated or synthesised. By default it sweeps x25519, kummer and p751, which takes
    some minutes the first time. The plot shows cycles against DSPs.

    \b
    Examples:
      ladderlab explore x25519
      ladderlab explore kummer p503 --plot space.png
    """
    from ladderlab.analysis.png import check_png, save_png
    from ladderlab.cli import console
    from ladderlab.targets.fpga import require_tools

    check_png(plot)
    require_tools()
    from ladderlab.campaigns.explore import explore

    points = list(explore(families or ["x25519", "kummer", "p751"], console.note))
    if as_json:
        console.print_json([point.summary() for point in points])
    else:
        rows = [("Core", f"{'DSPs':>5}  {'Cycles':>10}  {'Bound':>10}  Published")]
        for p in points:
            name = ", ".join([p.variety.name, *sorted(p.protection.countermeasures)])
            paper = f"{p.paper.cycles:,} with {p.paper.dsp} DSPs" if p.paper else ""
            rows.append((name, f"{p.dsp:5}  {p.cycles:10,}  {p.bound:10,}  {paper}"))
        console.print_rows(rows)
    if plot:
        from ladderlab.campaigns.explore.plot import design_space

        save_png(design_space(points), plot)
