"""What a table's header and first rows say: titles, units, settings, and which column is a time."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ladderlab import InputError
from ladderlab.tracesets.arrays import SIDE_NAME, TIME_NAME, is_axis
from ladderlab.tracesets.reading import CHANNEL
from ladderlab.tracesets.text.tables import Table, is_number
from ladderlab.tracesets.traceset import LABEL_NAME

MOST_CHANNELS = 8  # a table with more columns and no time has a trace in each row
TIME = re.compile(rf"(?:{TIME_NAME})(?![^\W_])(?!_?\d)", re.IGNORECASE)

_INDEX = re.compile(r"(x|n|index|sample|sequence)\b", re.IGNORECASE)
# U+FFFD marks a byte that was not UTF-8. It is taken for µ, the usual prefix outside ASCII.
_PREFIXES = {
    **dict.fromkeys(("m", "milli", "м"), 1e-3),
    **dict.fromkeys(("u", "µ", "μ", "\ufffd", "micro", "mikro", "мк"), 1e-6),
    **dict.fromkeys(("n", "nano", "н"), 1e-9),
    **dict.fromkeys(("p", "pico"), 1e-12),
    **{"k": 1e3, "": 1.0},
}
_PREFIX, _SECONDS = f"({'|'.join(_PREFIXES)})", "s|secs?|seconds?|sekunden?|с"
_UNIT = rf"{_PREFIX}(?:v|volts?|(?-i:A)|amps?|amperes?|в|{_SECONDS})"
_UNIT_ALONE = re.compile(rf"[(\[]?{_UNIT}[)\]]?", re.IGNORECASE)
_UNIT_LAST = re.compile(rf"(?:^|[\s(\[_/]){_UNIT}\s*[)\]]?$", re.IGNORECASE)
_IN_SECONDS = re.compile(rf"\D*[(\[]{_PREFIX}(?:{_SECONDS})[)\]]", re.IGNORECASE)
_LOST_UNIT = re.compile(r"[(\[]\ufffd{2,4}\w?[)\]]$")


def unit_factor(title: str) -> float | None:
    """The factor to volts, amperes or seconds, or None unless the title ends in a unit."""
    found = _UNIT_LAST.search(title[-40:])
    return _PREFIXES.get(found[1].lower()) if found else None


def sample_factor(table: Table, title: str) -> float | None:
    """`unit_factor` for samples. An unreadable unit is refused, not taken for volts."""
    if _LOST_UNIT.search(title):
        raise InputError(
            f"the unit in {title!r:.60} of {table.path} is not UTF-8 text: save it as UTF-8"
        )
    return unit_factor(title)


def column_titles(table: Table) -> list[str]:
    """Each column's name and unit, from the one or two rows above the numbers."""
    columns = table.numeric[1:] or table.numeric
    rows = [row for row in table.header if "".join(row).strip("-=_")][-2:]  # without ruled lines
    rows = [[unicodedata.normalize("NFKC", cell) for cell in row] for row in rows]
    rows = [[], [], *rows][-2:]
    if table.delimiter == " " and len(rows[1]) > table.cells:  # as in "Time (ms) Channel A (V)"
        rows = [[], re.findall(r"\S[^(\[]*[(\[]\S*", " ".join(rows[1][:64]))]
    names, last = ([*row, *[""] * table.cells][: table.cells] for row in rows)
    named = all(names[i] and (names[i].isdecimal() or not is_number(names[i])) for i in columns)
    units = any(_UNIT_ALONE.fullmatch(last[i]) for i in table.numeric[:256])
    # Tektronix has a row "Label" with the channels' own names above its row "TIME".
    labelled = any(map(is_label, names)) and not any(map(TIME.match, last[:256]))
    if named and (units or labelled):
        return [f"{name} {unit}".strip() for name, unit in zip(names, last, strict=True)]
    return last if all(last[i] for i in columns) else [""] * table.cells


def is_label(title: str) -> bool:
    return LABEL_NAME.fullmatch(title.partition(" ")[0]) is not None


def read_settings(table: Table) -> dict[str, str]:
    """The keys and values above the numbers or, in older exports, to their left."""
    rows = table.header[:256]
    if table.numeric[0] >= 2:
        rows = rows + [row[:2] for _, row in table.probe[:32]]
    settings: dict[str, str] = {}
    for row, below in pairwise([*rows, []]):
        keys = [cell[:80].lower() for cell in row[:32]]
        if len(row) > 1 and row[1] and row[0][:1].isalpha():
            settings.setdefault(keys[0], row[1][:200])
        for key, equals, value in (cell.partition("=") for cell in keys):
            if equals:
                settings.setdefault(key.strip(), value.strip())
        if keys[:3:2] == ["segments", "segmentsize"] and len(row) > 3:  # LeCroy
            settings["segmentsize"] = row[3]
        for key in "start", "increment":  # Rigol has their values in the row below
            if "increment" in keys[1:] and key in keys[: len(below)]:
                settings[key] = below[keys.index(key)]
    return settings


def setting(settings: dict[str, str], *keys: str) -> float | None:
    """The first number under these keys. Siglent writes a prefix, as in "Analog:14000"."""
    for key in keys:
        text = settings.get(key, "").rpartition(":")[2].strip()
        if re.fullmatch(r"[-+]?[0-9]+([.,][0-9]*)?([eE][-+]?[0-9]{1,2})?", text):
            return float(text.replace(",", "."))
    return None


def find_axes(table: Table, titles: Sequence[str]) -> list[int]:
    """The columns that give the rows' times or count them. The time comes first.

    A title says which they are. Without one, only a column before the samples can be either.
    """
    narrow = len(table.numeric) <= 2 * MOST_CHANNELS
    axes = [
        column
        for column in table.numeric
        if TIME.match(titles[column]) or (narrow and _IN_SECONDS.fullmatch(titles[column]))
    ]
    rest = [i for i in table.numeric if i not in axes and not is_named(titles[i])]
    timed, left = bool(axes), [i for i in table.numeric if i not in axes]
    if len(table.numeric) > 1 and table.numeric[0] in rest:
        steps = np.diff(table.probed(left[0]))
        counts = len(steps) > 2 and (steps == 1).all()
        if counts or (_INDEX.match(titles[left[0]]) and len(steps) and np.median(steps) == 1):
            axes.append(left.pop(0))
    if not timed and len(left) > 1 and left[0] in rest and is_axis(table.probed(left[0])):
        axes.insert(0, left[0])
    if axes and narrow and len(set(times := table.probed(axes[0]))) > 3:  # times may repeat
        axes += [i for i in rest if i not in axes and np.array_equal(table.probed(i), times)]
    return axes


def is_named(title: str) -> bool:
    """Whether the title is that of a channel or of labels."""
    return bool(CHANNEL.match(title)) or is_label(title)


def channels_in_rows(
    table: Table, titles: Sequence[str], columns: Sequence[int]
) -> dict[str, list[int]]:
    """With a trace in each row, the columns whose titles follow one pattern are a channel."""
    families = defaultdict(list)
    for i in columns:
        families[re.sub(r"[-+]?[\d.,]+(e[-+]?\d+)?", "…", titles[i], flags=re.I)].append(i)
    largest = max(families, key=lambda name: len(families[name]))
    several = {name: family for name, family in families.items() if len(family) > 1}
    found = {k: v for k, v in several.items() if not SIDE_NAME.fullmatch(k.strip("…_ []"))}
    if len(several) > 1 and found:
        return found
    return {
        "traces": families[largest] if 2 * len(families[largest]) > len(columns) else [*columns]
    }
