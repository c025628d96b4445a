"""The import command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ladderlab.cli.commands import AsJson, FirstTraces, Groups, NewTraceFile
from ladderlab.cli.reading import reads_traces
from ladderlab.tracesets.reading import Reading


@reads_traces
def command(
    reading: Reading,
    sources: Annotated[
        list[Path],
        Argument(metavar="SOURCE", help="Files, folders or patterns, left as they are."),
    ],
    out: NewTraceFile,
    random: Annotated[
        list[Path] | None,
        Option(metavar="SOURCE", help="The random class; SOURCE is then the fixed class."),
    ] = None,
    groups: Groups = None,
    traces: FirstTraces = None,
    as_json: AsJson = False,
) -> None:
    """Turn other tools' traces into one trace file.

    \b
    It reads, as tvla, attack and info do:
      .trs                    Riscure
      .ets .h5 .hdf5          scared, ASCAD and other HDF5
      .cwp .zip               ChipWhisperer projects
      .trc .wfm .isf .bin     LeCroy, Tektronix, Keysight and Rigol
      .csv .tsv .txt .dat     those makers', PicoScope's and Siglent's exports, and plain tables
      .npy .npz .mat          NumPy and MATLAB

    \b
    Examples:
      ladderlab import captures/ --groups labels.csv --out run.ets
      ladderlab import fixed/ --random random/ --channel 2 --out run.ets
      ladderlab import set.trs --groups "data[0]" --column "point=data[1:33]" --out run.ets
    """
    from ladderlab.campaigns.convert import import_traces, lines
    from ladderlab.cli import console

    with console.progress() as progress:
        done = import_traces(
            sources,
            out,
            random=random or (),
            groups=groups,
            traces=traces,
            reading=reading,
            progress=progress,
        )
    console.print_result(done, lines(done), as_json)
