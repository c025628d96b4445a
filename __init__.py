"""A side-channel evaluation lab for curve ladders."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """What the user gave cannot be used. The message names the cause and needs no traceback."""


class TargetError(RuntimeError):
    """A target failed to build, crashed, or computed a wrong result: its traces prove nothing."""


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """A sentence, after a space, with the known name nearest to a wrong one; or nothing."""
    return "".join(f" Did you mean {n!r}?" for n in get_close_matches(str(name).lower(), known, 1))


def unknown(what: str, value: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the nearest that is."""
    known = list(known)
    hint = did_you_mean(value, known)
    return f"unknown {what} {value!r}.{hint} Choose from {', '.join(known)}."


def printable(text: str) -> str:
    """Text from a user's file, which can then neither steer a terminal nor start a log's line."""
    return "".join(c if c.isprintable() else "\ufffd" for c in text.replace("\t", " "))
