"""Traces whose keys are known: a template's profile, and the truth that a score needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.analysis.attacks.options import Options
from ladderlab.analysis.attacks.view import View, as_trace_set, prepared


@dataclass(frozen=True, eq=False)
class Profile:
    """Traces of a device that the attacker controls, so here the keys are known."""

    view: View
    columns: Mapping[str, NDArray[Any]]  # all of them, for the rows that the view has


def ladder_bits(
    view: View, columns: Mapping[str, NDArray[Any]], row: int, chosen: bytes | None = None
) -> list[int]:
    """The true bits of one run, blinded if it was. `chosen` replaces its point."""
    needed = ("secret", "point", "randomness")[: 3 if "blinding" in view.protection else 1]
    if missing := [name for name in needed if name not in columns]:
        raise InputError(f"{view.name} lacks the column {missing[0]!r}, so its keys are unknown")
    secret, point, randomness = (*(columns[name][row].tobytes() for name in needed), b"", b"")[:3]
    view.scheme.check_secret(secret)
    return view.scheme.ladder_bits(secret, chosen or point, randomness, view.protection)


def open_profile(options: Options) -> Profile:
    """All traces of `options.profile`, preprocessed as the attacked ones are."""
    if options.profile is None:
        raise InputError("this needs --profile, a file of traces with known keys")
    traces = prepared(as_trace_set(options.profile), options)
    columns = {name: get() for name, get in traces.columns.items()}
    return Profile(View(traces, options.rows_are_steps), columns)
