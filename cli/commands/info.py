"""The info command."""

import json

from ladderlab.cli.commands import AsJson, TraceFile
from ladderlab.cli.reading import reads_traces
from ladderlab.tracesets.reading import Reading


@reads_traces
def command(reading: Reading, file: TraceFile, as_json: AsJson = False) -> None:
    """Show what a file of traces holds.

    \b
    Examples:
      ladderlab info runs/sidh-rpc/randomized.ets
      ladderlab info captures/ --channel 2
    """
    from ladderlab.cli import console
    from ladderlab.tracesets.files import open_traces
    from ladderlab.tracesets.traceset import describe

    facts = describe(open_traces(file, None, reading))
    shown = {key: "not stated" if value is None else value for key, value in facts.items()}
    rows = ((k, v if isinstance(v, str) else json.dumps(v)) for k, v in shown.items())
    console.print_result(facts, rows, as_json)
