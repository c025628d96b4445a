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
      .ets .h5 .hdf5          scared, ASCAD, lascar, pyecsca and other HDF5
      .cwp .zip .db           ChipWhisperer projects and ot-sca
      .trc .000 .wfm .isf     LeCroy, Tektronix and Rigol; ELMO
      .bin                    Keysight, Rigol, Rohde & Schwarz and Siglent
      folders                 of any of these, ChipWhisperer 7's and SMAesH's
      .csv .tsv .txt .dat     those makers', PicoScope's and Siglent's exports, and plain tables
      .npy .npz .mat          NumPy and MATLAB
      bare samples            with --dtype and --samples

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
