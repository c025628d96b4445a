"""The export command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ladderlab.cli.commands import AsJson, FirstTraces, TraceFile
from ladderlab.cli.reading import reads_traces
from ladderlab.tracesets.reading import Reading


@reads_traces
def command(
    reading: Reading,
    file: TraceFile,
    out: Annotated[Path, Option(metavar="FILE", help="The new .trs, .npz, .cwp or .zip file.")],
    traces: FirstTraces = None,
    as_json: AsJson = False,
) -> None:
    """Write traces for Riscure Inspector, NumPy or ChipWhisperer.

    The name gives the format; .cwp and .zip are ChipWhisperer projects. Like the trace file, the
    new one holds the secrets that the traces were made with.

    \b
    Examples:
      ladderlab export runs/sidh-rpc/randomized.ets --out randomized.trs
      ladderlab export run.ets --out project.cwp
    """
    from ladderlab.campaigns.convert import export_traces, lines
    from ladderlab.cli import console

    with console.progress() as progress:
        done = export_traces(file, out, traces=traces, reading=reading, progress=progress)
    console.print_result(done, lines(done), as_json)
