"""What a user can say about a source that its files leave open."""

from collections.abc import Sequence
from dataclasses import dataclass

from ladderlab import InputError

_MOST_LISTED = 16


@dataclass(frozen=True)
class Reading:
    channel: int | str | None = None  # a position from 1, or a name
    layout: str | None = None  # whether traces are the "rows" or "columns" of a table
    decimal: str | None = None  # the decimal mark in text: "." or ","
    volts: bool = False  # convert the codes, so that sources of different scales can meet
    columns: tuple[str, ...] = ()  # further columns, each NAME=COLUMN or NAME=FILE

    def __post_init__(self) -> None:
        if self.layout not in (None, "rows", "columns"):
            raise InputError(f"--layout takes rows or columns, not {self.layout!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes . or , and not {self.decimal!r}")

    def pick(self, where: object, names: Sequence[str], remedy: str = "") -> int:
        """The index of the chosen one among a source's channels."""
        wanted = str(self.channel)
        if self.channel is None and len(names) == 1:
            return 0
        if wanted.isdecimal():
            if len(wanted) < 10 and 1 <= int(wanted) <= len(names):
                return int(wanted) - 1
        elif self.channel is not None and names.count(wanted) == 1:
            return names.index(wanted)
        listed = ", ".join(names[:_MOST_LISTED]) + (", …" if len(names) > _MOST_LISTED else "")
        lacks = "" if self.channel is None else f"no channel {wanted}, but "
        choices = f"1 to {len(names)}" if len(names) > 1 else "1"
        raise InputError(
            f"{where} has {lacks}{len(names):,} channel{'s' if len(names) > 1 else ''}: {listed}. "
            f"Choose by position with --channel {choices}{remedy}"
        )
