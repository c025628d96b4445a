"""Tables of numbers in text, as instruments and spreadsheets save them."""

import csv
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, compress, repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.arrays import is_axis
from ladderlab.tracesets.disk import open_text
from ladderlab.tracesets.limits import MAX_HEADER_BYTES, MAX_LINE_CHARACTERS, check_count

Line = tuple[int, str]  # its number from 1, and its text

PROBED_LINES = 256  # the header must end within these, comments and empty lines aside
_PROBED_CHARACTERS = _BLOCK_CHARACTERS = 1 << 20
_BLANK = ' \t,;|"\xa0\x1a'
_SPACERS = "'’\xa0\u202f "  # between thousands
_NUMBER = re.compile(
    rf"[-+−]?(?:(?:[0-9]+(?:[.,{_SPACERS}][0-9]{{3}})*(?:[.,][0-9]*)?|[.,][0-9]+)"
    r"(?:e[-+−]?[0-9]+)?|inf(?:inity)?|∞|nan)",
    re.IGNORECASE,
)
_GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}([.,])[0-9]{3}")  # 1,234: thousands or decimals
_OVER_RANGE = 9.9e37  # SCPI's infinity; its "not a number" is 9.91e37


@dataclass(frozen=True)
class Lines:
    numbers: Sequence[int]
    texts: list[str]

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[Line]:
        return zip(self.numbers, self.texts, strict=True)

    def __getitem__(self, part: slice) -> "Lines":
        return Lines(self.numbers[part], self.texts[part])

    def at(self, index: int) -> Line:
        return self.numbers[index], self.texts[index]


def is_comment(text: str) -> bool:
    """Whether a line starts with #, and not with a spreadsheet's error such as #DIV/0!."""
    return text.startswith("#") and not re.match(r"#(N/?[AV]\b|[A-Z/0]+[!?])", text)


def blocks(path: Path, size: int = _BLOCK_CHARACTERS) -> Iterator[Lines]:
    """The file's non-empty lines, in blocks of about `size` characters."""
    number = 1
    with open_text(path) as file:
        while text := file.read(min(size, _BLOCK_CHARACTERS)):
            if "\0" in text:
                raise InputError(f"{path} is not UTF-8 text: save it as UTF-8")
            rest = file.readline(MAX_LINE_CHARACTERS)
            check_count(f"a line of {path}", len(rest) + 1, MAX_LINE_CHARACTERS, "characters")
            texts = (text + rest).removesuffix("\n").split("\n")
            numbers = range(number, number := number + len(texts))
            if all(kept := list(map(str.strip, texts, repeat(_BLANK)))):
                yield Lines(numbers, texts)
            else:
                yield Lines(list(compress(numbers, kept)), list(compress(texts, kept)))


def split(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return line.split() if delimiter == " " else [c.strip() for c in line.split(delimiter)]
    try:
        line = line.strip() if delimiter == " " else line
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def form(cell: str) -> str:
    """A number's format, from its last mark on: ".000e000" for -1.234e-05."""
    found = re.search(r"[.,][^.,]*$", cell)
    return re.sub(r"[-+\d]", "0", found[0]) if found else ""


def _filled(cells: Sequence[str]) -> int:
    """The number of cells, without the empty ones at the end."""
    count = len(cells)
    while count and not cells[count - 1]:
        count -= 1
    return count


@dataclass(frozen=True)
class Table:
    path: Path
    delimiter: str
    decimal: str
    thousands: bool  # whether the other mark is known to separate thousands
    header: list[list[str]]  # the rows above the numbers
    first_line: int
    probe: list[tuple[int, list[str]]]  # the first rows of numbers, each with its line number
    numeric: tuple[int, ...]  # the columns that hold numbers
    cells: int  # how many a row has
    filled: int  # the same, not counting empty cells at the row's end
    size: int  # the file's bytes when it was opened

    def rows(self) -> Iterator[Lines]:
        for block in chain(blocks(self.path), [Lines([], [])]):
            if self.path.stat().st_size != self.size:
                raise self.changed()
            if (first := bisect_left(block.numbers, self.first_line)) < len(block):
                yield block[first:] if first else block

    def changed(self) -> InputError:
        return InputError(f"{self.path} changed while it was being read: wait until it is whole")

    def split(self, line: Line) -> list[str]:
        cells = split(line[1], self.delimiter)
        if len(cells) != self.cells and _filled(cells) != self.filled:
            raise InputError(
                f"line {line[0]:,} of {self.path} has {_filled(cells):,} values where the others "
                f"have {self.filled:,}, so it is cut off or no row of the table: {line[1]!r:.80}"
            )
        return cells + [""] * (self.cells - len(cells))

    def number(self, cell: str, line: int) -> float:
        """A cell's value. An empty cell gives NaN."""
        if not cell:
            return np.nan
        other = "." if self.decimal == "," else ","
        text = cell.replace("−", "-").replace("∞", "inf")
        whole, mark, fraction = text.partition(self.decimal)
        grouped = re.fullmatch(rf"[-+]?[1-9][0-9]{{0,2}}(?:[{other}][0-9]{{3}})+", whole)
        if grouped and (mark or self.thousands):
            whole = whole.replace(other, "")
        text = re.sub(f"[{_SPACERS}]", "", whole) + (f".{fraction}" if mark else "")
        if is_number(cell) and other not in whole + fraction and self.decimal not in fraction:
            with suppress(ValueError):
                return float(text)
        mark = f" with {self.decimal!r} as its decimal mark" if is_number(cell) else ""
        raise InputError(f"line {line:,} of {self.path} has {cell!r:.40}, which is no number{mark}")

    def values(self, lines: Lines, columns: Sequence[int]) -> NDArray[np.float64]:
        """Lines × columns. Over-range marks become infinite, so that a verdict notices them."""
        values = self._plain_values(lines.texts, columns)
        if values is None:
            values = np.empty((len(lines), len(columns)))
            for row, line in zip(values, lines, strict=True):
                cells = self.split(line)
                row[:] = [self.number(cells[column], line[0]) for column in columns]
        values[np.abs(values) >= _OVER_RANGE * 0.999] *= np.inf
        return values

    def probed(self, column: int) -> NDArray[np.float64]:
        """The numbers in a column's first rows."""
        cells = [(row[column], number) for number, row in self.probe if column < len(row)]
        if self.decimal == ".":
            with suppress(ValueError):
                return np.array([cell for cell, _ in cells], np.float64)
        return np.array([self.number(*cell) for cell in cells if is_number(cell[0])], np.float64)

    def column(self, column: int) -> Iterator[NDArray[np.float64]]:
        return (self.values(lines, [column])[:, 0] for lines in self.rows())

    def _plain_values(self, texts: list[str], columns: Sequence[int]) -> NDArray[np.float64] | None:
        """Parse with NumPy, which is fast. None if the lines need parsing cell by cell."""
        spaced = self.delimiter == " "
        if spaced:
            even = set(map(len, map(str.split, texts))) == {self.cells}
        else:
            even = set(map(str.count, texts, repeat(self.delimiter))) == {self.cells - 1}
        if not even or '"' in (whole := "\n".join(texts)):
            return None
        if self.decimal == ",":
            if self.delimiter == ",":
                return None
            texts = whole.replace(".", "!").replace(",", ".").split("\n")
        try:
            delimiter = None if spaced else self.delimiter
            return np.loadtxt(texts, delimiter=delimiter, usecols=columns, ndmin=2, comments=None)
        except ValueError:
            return None


def read_table(path: Path, decimal: str | None) -> Table:
    """Find the delimiter, the decimal mark and the header's end from the first lines."""
    size, lines = path.stat().st_size, _probe(path)
    body = [line for line in lines if not is_comment(line[1])]
    delimiter = _delimiter(path, [text for _, text in body], decimal)
    rows = [(number, split(text, delimiter)) for number, text in body]
    kinds = Counter(tuple(i for i, c in enumerate(row) if is_number(c)) for _, row in rows[-5:])
    numeric = max(kinds, key=lambda kind: (bool(kind), kinds[kind], len(kind)), default=())
    if numeric[-2:] == (3, 4) and any(row[:1] == ["Record Length"] for _, row in rows[:4]):
        numeric = 3, 4  # Tektronix has its settings to their left
    if not numeric:
        shown = f": line {body[-1][0]} is {body[-1][1]!r:.80}" if body else ""
        raise InputError(f"{path} holds no table of numbers{shown}")
    probe = rows[_first_row([row for _, row in rows], numeric) :]
    first_line = probe[0][0]
    header = [split(text.lstrip("# "), delimiter) for number, text in lines if number < first_line]
    cells, filled = Counter((len(row), _filled(row)) for _, row in probe).most_common(1)[0][0]
    if numeric[-1] >= cells:
        number, row = next(line for line in probe if len(line[1]) > cells)
        raise InputError(f"line {number} of {path} has {len(row):,} values, and others {cells:,}")
    texts = [row[i] for _, row in probe for i in numeric[:256] if i < len(row)]
    mark, thousands = _decimal_mark(path, delimiter, cells, list(filter(is_number, texts)), decimal)
    if delimiter == "," and mark == "." and decimal is None:
        _check_not_split(path, header, probe, any("." in text for text in texts))
    return Table(
        path, delimiter, mark, thousands, header, first_line, probe, numeric, cells, filled, size
    )


def _probe(path: Path) -> list[Line]:
    """The file's first lines. Long runs of comments, such as LeCroy's segment list, are cut."""
    lines: list[Line] = []
    count = size = comments = 0
    for block in blocks(path, 1 << 14):
        for line in block:
            if is_comment(line[1]):
                comments += len(line[1])
                check_count(path, comments, MAX_HEADER_BYTES, "characters of comments or more")
                if len(lines) - count > PROBED_LINES and is_comment(lines[-1][1]):
                    lines.pop()
            else:
                count, size = count + 1, size + len(line[1])
            lines.append(line)
            if count == PROBED_LINES or (size > _PROBED_CHARACTERS and count >= 16):
                return lines
    return lines


def _delimiter(path: Path, texts: Sequence[str], decimal: str | None) -> str:
    """The delimiter that gives the greatest share of numeric cells. A single column gets ";"."""
    tail = [text[:4096].strip(" ") for text in texts[-5:]]

    def share(delimiter: str) -> float:
        cells = [cell for text in tail for cell in split(text, delimiter) if cell]
        # "1,5 100,25" is two numbers, not three
        numbers = [c for c in cells if is_number(c) and not (delimiter == "," and " " in c)]
        return len(numbers) / max(len(cells), 1)

    common = [d for d in ";\t|, " if 2 * sum(len(split(t, d)) > 1 for t in tail) > len(tail)]
    delimiter = max(common, key=share, default=";")
    if delimiter != "," or not all(
        re.fullmatch(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?", t) for t in tail
    ):
        return delimiter
    # One column with decimal commas, or two of integers?
    if decimal is not None:
        return ";" if decimal == "," else ","
    pairs = [text.strip().partition(",") for text in texts if is_number(text.strip())]
    above = [text for text in texts if not re.match(r"\s*[-+]?\d", text)]
    if above and len(split(above[-1], ",")) > 1:
        return ","
    if above or any(not c or w == "-0" or re.match(r"0\d|.*[eE]", f) for w, c, f in pairs):
        return ";"
    raise InputError(
        f"{path} has lines such as {tail[-1]!r:.40}: one number with a decimal comma, or two "
        "numbers? Say which with --decimal , or --decimal ."
    )


def _first_row(rows: Sequence[list[str]], numeric: Sequence[int]) -> int:
    """The index of the first row of data. A damaged row counts, so that it is refused later."""

    def numbers(index: int, columns: Sequence[int]) -> bool:
        return index < len(rows) and all(
            column < len(rows[index]) and is_number(rows[index][column]) for column in columns
        )

    def counts(index: int, columns: Sequence[int]) -> bool:
        """Whether this row numbers the columns, or gives their times."""
        try:
            cells = [rows[index][i] for i in columns[:256]]
            while len(cells) > 3 and cells[-1][:1].isalpha():  # the titles of labels and inputs
                cells.pop()
            values = np.array([float(cell.replace(",", ".")) for cell in cells])
        except (IndexError, ValueError):
            return False
        return bool(np.array_equal(values, np.arange(len(values))) or is_axis(values))

    key, rest = numeric[:1], numeric[1:]
    first = next(
        i
        for i in range(len(rows))
        if numbers(i, numeric) or (numbers(i, key) and numbers(i + 1, key))
    )
    if first and len(rows[first - 1]) == len(rows[first]) and numbers(first - 1, rest):
        above, below = rows[first - 1], rows[first]
        damaged = re.fullmatch(
            r"[-+.,]?\d.*|#.*|" if rest else r"[-+]?[\d.,]+\S{0,3}", above[key[0]]
        )
        alike = rest and all(form(above[i]) == form(below[i]) != "" for i in rest)
        # Below the titles, "n/a" or "about 0" beside numbers is no setting.
        titles = rows[first - 2] if first > 1 and rest else []
        titled = len(titles) == len(above) and not any(map(is_number, titles))
        lost = titled and re.fullmatch(r"n/?a|null|none|\D+ [-+]?[\d.,]+", above[key[0]], re.I)
        if (damaged or alike or lost) and not (rest and counts(first - 1, rest)):
            return first - 1
    whole = first + 1 < len(rows) and all(cell.isdecimal() for cell in rows[first + 1] if cell)
    if len(numeric) >= (6 if whole else 3) and first + 1 < len(rows):
        return first + (counts(first, numeric) and not counts(first + 1, numeric))
    return first


def _decimal_mark(
    path: Path, delimiter: str, columns: int, cells: Sequence[str], stated: str | None
) -> tuple[str, bool]:
    """The decimal mark, and whether the other mark is known to separate thousands."""
    if stated is not None:
        return stated, True
    if delimiter == "," and "," not in "".join(cells):
        return ".", False
    marked = [cell for cell in cells if "." in cell or "," in cell]
    votes: Counter[str] = Counter()
    thousands = False
    for cell in marked:
        last = "." if cell.rfind(".") > cell.rfind(",") else ","
        if cell.count(".") + cell.count(",") > 1:
            thousands = True
            votes[last if cell.count(last) == 1 else ".,"[last == "."]] += 1
        elif not _GROUPED.fullmatch(cell):
            votes[last] += 1
    if votes or not marked:
        return (votes.most_common(1)[0][0] if votes else "."), thousands
    # Every mark could separate thousands. It is taken as decimal if it is usual with this
    # delimiter, and if no value has just three digits, as a value below 1,000 would have.
    mark = "." if "." in marked[0] else ","
    usual = mark == ("," if delimiter == ";" and columns > 1 else ".")
    bare = any(re.fullmatch(r"[-+]?\d{3}", cell) for cell in cells)
    if usual and not bare:
        return mark, False
    raise InputError(
        f"{path} has values such as {marked[0]!r}, where {mark!r} may mark the decimals or the "
        "thousands. Name the decimal mark with --decimal . or --decimal ,"
    )


def _check_not_split(
    path: Path, header: Sequence[list[str]], probe: Sequence[tuple[int, list[str]]], pointed: bool
) -> None:
    """Refuse a table whose commas separate the columns and also occur within numbers."""
    titles = _filled(header[-1]) if header and not any(map(is_number, header[-1])) else 0
    for number, row in probe:
        if pointed:  # a thousands separator leaves an extra cell of three digits
            odd = 1 < titles < len(row) and bool(re.fullmatch(r"\d{3}(\.\d*)?", row[titles]))
        else:
            padded = any(re.fullmatch(r"0\d+(e\S+)?", cell, re.I) for cell in row[1:256])
            odd = padded or row[0] == "-0" or 1 < titles < _filled(row) <= 2 * titles
        if odd:
            raise InputError(
                f"line {number} of {path} seems to use commas both between and within its "
                f"numbers: {','.join(row)!r:.80}. Save it with semicolons, or, if each comma "
                "parts two values, add --decimal ."
            )
