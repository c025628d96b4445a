"""The options of every command that reads stored traces."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

from typer import Option

from ladderlab.tracesets.reading import Reading


def _reading(
    channel: Annotated[
        str | None,
        Option(metavar="N", help="Which channel or array: the instrument's number, or a name."),
    ] = None,
    layout: Annotated[
        str | None,
        Option(
            metavar="rows|columns", help="Whether each row or each column of a table is a trace."
        ),
    ] = None,
    decimal: Annotated[
        str | None,
        Option(metavar=".|,", help="The decimal mark, where a text file leaves it open."),
    ] = None,
    volts: Annotated[
        bool, Option("--volts", help="Convert codes to volts, for files that differ in scale.")
    ] = False,
    columns: Annotated[
        list[str] | None,
        Option(
            "--column",
            metavar="NAME=COLUMN|FILE",
            help="Add a column, such as point=data[0:32] or point=inputs.npy. Repeatable.",
        ),
    ] = None,
) -> Reading:
    return Reading(channel, layout, decimal, volts, tuple(columns or ()))


def reads_traces(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees these options in place of the command's parameter `reading`."""
    options = signature(_reading).parameters
    own = [each for each in signature(command).parameters.values() if each.name != "reading"]

    @wraps(command)
    def expanded(**given: Any) -> None:
        command(reading=_reading(**{name: given.pop(name) for name in options}), **given)

    shown = [*own, *(each.replace(kind=Parameter.KEYWORD_ONLY) for each in options.values())]
    vars(expanded)["__signature__"] = signature(command).replace(parameters=shown)
    expanded.__annotations__ = {each.name: each.annotation for each in shown}
    return expanded
