"""How a text table is laid out, judged from its first lines: separator, header, decimal mark."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from refh.errors import RecordingError
from refh.io import limits
from refh.io.options import UnclearError

MISSING = ("", "NaN", "nan", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")
SPACES = " "

_NUMBER = re.compile(r"[+\-−]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")  # noqa: RUF001
_EXCEL_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+")


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str
    first: int
    """The number of lines before the data."""
    width: int
    titles: list[str] | None
    notes: list[str]


def encoding_of(raw: bytes) -> str | None:
    """None if the bytes are not text."""
    from charset_normalizer import from_bytes

    best = from_bytes(raw, threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if best is None:
        return None
    return "utf-8-sig" if best.encoding == "utf_8" else best.encoding


def is_number(cell: str) -> bool:
    return len(cell) < 400 and _NUMBER.fullmatch(cell) is not None


def find_layout(lines: list[str], header: bool | None) -> Layout:
    separator, rows = _split_best(lines)
    filled = [(n, row) for n, row in enumerate(rows) if any(row) and not _is_comment(row)]
    first = _first_data(filled)
    if first is None:
        raise RecordingError(
            "it is text, but no table of numbers was found in it; expected rows of counts, or of "
            "unit and time"
        )
    line, row = filled[first]
    body = [cells for _, cells in filled[first:]]
    usual = Counter(map(len, body)).most_common(1)[0][0]
    width = max(_reach(cells) for cells in body if len(cells) <= usual)
    titles, notes = None, []
    if header is not False:
        titles = _titles(rows[:line], width, body)
    if titles is None and (header or (header is None and _is_numeric_header(row, body[1:], line))):
        notes.append(f"Line {line + 1} is taken as the names of the columns (see --no-header).")
        titles, line = row, line + 1
    elif titles is None and any(any(cells) for cells in rows[:line]):
        notes.append(f"The text above line {line + 1} is skipped.")
    width = max(width, _reach(titles or []))
    if width > limits.COLUMNS:
        raise RecordingError(f"it has over {limits.COLUMNS:,} columns; save time along the rows")
    return Layout(separator, _decimal(body, separator), line, width, titles, notes)


def _split_best(lines: list[str]) -> tuple[str, list[list[str]]]:
    """A comma may be a decimal mark, and a space may be in a name, so those are tried last."""
    data = [line for line in lines if line.strip() and not line.lstrip().startswith(("#", "%"))]
    data = data[len(data) // 2 :][:50]
    marks = [mark for mark in "\t;|," if sum(mark in line for line in data) > len(data) / 2]
    separator = marks[0] if marks else SPACES
    if separator == "," and _has_decimal_commas_between_spaces(data):
        separator = SPACES
    rows: list[list[str]] = []
    for line in lines:
        text = line.strip() if separator == SPACES else line
        try:
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
        except csv.Error as error:
            raise RecordingError(f"line {len(rows) + 1} is not a table's ({error})") from error
        rows.append([cell.strip() for cell in cells])
    return separator, rows


def _has_decimal_commas_between_spaces(lines: list[str]) -> bool:
    """As in `3 0,25`. In `unit 3,25` the word before the space is always the same."""
    rows = [line.split() for line in lines[len(lines) // 2 :]]
    cells = [cell for row in rows for cell in row]
    if min(map(len, rows)) < 2 or not all(is_number(c) and c[-1] != "," for c in cells if "," in c):
        return False
    return len({cell for cell in cells if "," not in cell}) != 1


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith(("#", "%", "//")) and not _EXCEL_ERROR.fullmatch(row[0])


def _reach(row: list[str]) -> int:
    """The number of cells, without the empty ones at the end."""
    return next((index + 1 for index in reversed(range(len(row))) if row[index]), 0)


def _first_data(filled: list[tuple[int, list[str]]]) -> int | None:
    """The first row that is like the later ones, even if one of its cells is damaged."""
    later = [row for _, row in filled[len(filled) // 2 :]]
    cells = [(c, cell) for row in later for c, cell in enumerate(row) if cell not in MISSING]
    present, seen = Counter(c for c, _ in cells), Counter(c for c, x in cells if is_number(x))
    numeric = {column for column, times in seen.items() if times > present[column] / 2}
    if not numeric:
        return None
    texts = {cell for cell in cells if cell[0] not in numeric}
    usual = Counter(map(len, later)).most_common(1)[0][0]

    def is_like(row: list[str]) -> bool:
        known = [(c, cell) for c, cell in enumerate(row) if cell not in MISSING]
        alike = sum(is_number(x) if c in numeric else (c, x) in texts for c, x in known)
        unlike = sum(c in numeric and not is_number(cell) for c, cell in known)
        # `rate,30000` above a wider table is not its first row.
        short = len(row) < usual or (unlike and _reach(row) <= usual / 2)
        return alike >= max(unlike, 1) and not short

    for index, (_, row) in enumerate(filled):
        following = filled[min(index + 1, len(filled) - 1)][1]
        if is_like(row) and (is_like(following) or any(map(is_number, following))):
            return index
    return None


def _titles(above: list[list[str]], width: int, body: list[list[str]]) -> list[str] | None:
    """The nearest row above the data that names its columns. A row of units is not that."""
    used = sum(any(row[c] for row in body if c < len(row)) for c in range(min(width, 1000)))
    for row in reversed(above):
        cells = row
        if row and _is_comment(row):  # numpy.savetxt writes its header as a comment.
            cells = [row[0].lstrip("#%/ "), *row[1:]]
            cells = cells if cells[0] or len(cells) == width else cells[1:]
            cells = cells[0].split() if len(cells) == 1 else cells
            if len(cells) != width:
                continue
        named = [cell for cell in cells if cell]
        if not named or all(re.fullmatch(r"[(\[].*[)\]]|[-=:]+|m?s", cell) for cell in named):
            continue
        if len(named) >= max(used - 1, min(used, 2)):
            # R leaves out the title of its column of row names.
            return ["", *cells] if len(cells) == width - 1 else cells
    return None


def _is_numeric_header(row: list[str], body: list[list[str]], line: int) -> bool:
    """Whether a first row of numbers is channel ids, as pandas and many rigs write them."""
    cells = row[: _reach(row)]
    cornered = bool(cells) and not is_number(cells[0])
    if not body or len(cells) < 2 or not all(map(is_number, cells[cornered:])):
        return False
    ids = [_value(cell) for cell in cells[cornered:]]
    rising = all(a < b for a, b in pairwise(ids))
    if cornered:
        below = body[0][0]
        return rising and len(ids) > 1 and (is_number(below) or len(ids) > 4)
    if len(set(ids)) < len(ids) or any(value % 1 for value in ids):
        return False
    rest = [_value(cell) for cells in body for cell in cells if is_number(cell)]
    if len(body) >= 20 and len(ids) > 2 and sorted(ids)[len(ids) // 2] > 2 * max(rest, default=0):
        return True
    if rising and len(ids) >= 8:
        return True
    if len(ids) > 2 and ids[0] in (0, 1) and ids == [ids[0] + step for step in range(len(ids))]:
        raise UnclearError(
            f"line {line + 1} ({', '.join(cells)}) could be channel ids or counts; "
            "say which with --header or --no-header",
            ["--header"],
        )
    return False


def _value(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def _decimal(body: list[list[str]], separator: str) -> str:
    commas = [cell for row in body for cell in row if "," in cell and is_number(cell)]
    if commas and separator != ";" and all(map(_GROUPED.fullmatch, commas)):
        raise RecordingError(
            f"the comma in {commas[0]!r} could mark decimals or thousands; save the table with "
            "decimal points, and without thousands separators"
        )
    return "," if commas else "."
