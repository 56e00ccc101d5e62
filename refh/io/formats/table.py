"""CSV, TSV and other text tables, plain or gzipped. Each column becomes a variable."""

import gzip
import io
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np
import pandas as pd

from refh.errors import RecordingError
from refh.io import limits, names
from refh.io.formats.layout import MISSING, SPACES, Layout, encoding_of, find_layout
from refh.io.variables import Contents, Matrix, Values

_HEAD_LINES, _HEAD_BYTES = 400, 2**20
_CHUNK_CELLS = 2**21


def read_table(path: Path, header: bool | None) -> Contents:
    encoding, lines = _head(path)
    layout = find_layout(lines, header)
    titles = _distinct(layout)
    contents = Contents("text table", notes=layout.notes, table=True, header=bool(layout.titles))
    # Ids are text even when they look like numbers, so that unit 007 stays 007.
    columns = [_Column(title, layout.decimal, names.is_unit_id(title)) for title in titles]
    with io.TextIOWrapper(_open(path), encoding, "replace") as text:
        for _ in range(layout.first):
            text.readline()
        blank = _fill(columns, text, layout)
    if blank:
        contents.notes.append(f"{blank:,} rows with no values are skipped.")
    variables = [column.matrix() for column in columns if not column.empty]
    if not variables:
        raise RecordingError("the table has names but no rows; check that it was saved whole")
    if (texts := variables[0].texts.get(0)) and not np.isnan(last := variables[0].load()[-1]):  # noqa: SIM102
        if texts[int(last)].lower().rstrip(":") in ("total", "sum", "mean", "average"):
            raise RecordingError(f"its last row is a {texts[int(last)]!r}, and not data; remove it")
    contents.add(*variables)
    _turn(contents, variables)
    return contents


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    if not packed:
        return path.open("rb")
    stream: Any = gzip.open(path)  # noqa: SIM115
    return stream  # type: ignore[no-any-return]


def _head(path: Path) -> tuple[str, list[str]]:
    with _open(path) as file:
        raw = file.read(2**16)
    # Cut after a plain digit, which cannot be half of a character.
    cut = re.match(rb".*[0-9]\0?", raw, re.DOTALL) if len(raw) == 2**16 else None
    encoding = encoding_of(cut[0] if cut else raw)
    if encoding is None or re.search("[\0-\10]", raw.decode(encoding, "ignore")):
        raise RecordingError(
            "it is truncated, or another format than NWB, MATLAB, HDF5, NumPy or a text table; "
            "copy it again, or export one of those"
        )
    lines: list[str] = []
    with io.TextIOWrapper(_open(path), encoding, "replace") as text:
        size = 0
        while len(lines) < _HEAD_LINES and (size < _HEAD_BYTES or len(lines) < 4):
            if not (line := text.readline(limits.LINE_BYTES)):
                break
            if len(line) == limits.LINE_BYTES:
                raise RecordingError(
                    f"line {len(lines) + 1} is over {limits.LINE_BYTES >> 20} MiB long; "
                    "save time along the rows"
                )
            lines.append(line.rstrip("\n"))
            size += len(line)
    return encoding, lines


def _distinct(layout: Layout) -> list[str]:
    given = [names.id_text(title) for title in layout.titles or []][: layout.width]
    given += [""] * (layout.width - len(given))
    titles = [title or f"col{number}" for number, title in enumerate(given, 1)]
    if repeated := [title for title, times in Counter(titles).items() if times > 1]:
        raise RecordingError(f"two columns are named {repeated[0]!r}; rename one")
    return titles


def _fill(columns: list["_Column"], text: IO[str], layout: Layout) -> int:
    """Read the rows in chunks. Returns how many blank ones lay between the others."""
    width, rows, last, cells = layout.width, 0, -1, 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        warnings.simplefilter("error", pd.errors.ParserWarning)
        try:
            for chunk in pd.read_csv(
                text,
                sep=r"\s+" if layout.separator == SPACES else layout.separator,
                names=range(width + 1),  # One spare, so that a row with too many cells is seen.
                index_col=False,
                dtype={index: "category" for index, column in enumerate(columns) if column.ids},
                decimal=layout.decimal,
                na_values=MISSING,
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=max(_CHUNK_CELLS // width, 256),
            ):
                cells += chunk.size
                limits.check_array("the table", [cells], 8, rows * width + 1000, "split it")
                present = chunk.notna().to_numpy()
                if present[:, width].any():
                    _too_wide(layout.first + chunk.index[present[:, width]][0] + 1, width)
                if len(chunk := chunk[present.any(1)]):
                    rows, last = rows + len(chunk), chunk.index[-1]
                    for index, column in enumerate(columns):
                        column.extend(chunk[index], layout.first + 1)
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            if line := re.search(r"fields in line (\d+)", str(error)):
                _too_wide(layout.first + int(line[1]), width)
            raise RecordingError(
                f"its rows do not form a table ({str(error).strip()}); check its quotes and "
                "separators"
            ) from error
    return last + 1 - rows


def _too_wide(line: int, width: int) -> NoReturn:
    raise RecordingError(
        f"line {line} has more cells than the {width} of the other rows; mend that line, or if "
        "each line is one unit's spike times, save them as rows of unit and time"
    )


class _Column:
    """Numbers or text, whichever most of its cells are. An odd cell is an error if it is used."""

    def __init__(self, title: str, decimal: str, ids: bool) -> None:
        self.title, self.ids, self.empty, self._decimal = title, ids, True, decimal
        self._parts: list[Values] = []
        self._texts: dict[str, int] | None = {} if ids else None
        self._fault: str | None = None

    def extend(self, cells: "pd.Series[Any]", first_line: int) -> None:
        first_values = self.empty and cells.notna().any()
        self.empty &= not first_values
        if self._texts is None and cells.dtype.kind in "biuf":
            values = cells.to_numpy()
            small = values.dtype.kind == "i" and values.min() >= 0 and values.max() < 2**16
            self._parts.append(values.astype(np.uint16) if small else values)
            return
        which, found = pd.factorize(cells)
        texts = [names.id_text(text) for text in found]
        if self._texts is None:
            numbers = np.array([*map(self._number, texts), np.nan])
            odd = np.append(np.isnan(numbers[:-1]) & ~np.isin(texts, MISSING), False)[which]
            if not (first_values and odd.sum() > (which >= 0).sum() / 2):
                if odd.any() and self._fault is None:
                    line, cell = first_line + cells.index[odd][0], texts[which[odd][0]]
                    self._fault = (
                        f"line {line} has {cell[:40]!r} in column {self.title!r}, which is not a "
                        "number; mend that cell, or leave it empty if it is unknown"
                    )
                self._parts.append(numbers[which])
                return
            self._texts, self._parts = {}, [np.full(len(part), -1) for part in self._parts]
        codes = [self._texts.setdefault(text, len(self._texts)) for text in texts]
        self._parts.append(np.array([*codes, -1], dtype=np.int32)[which])

    def matrix(self) -> Matrix:
        values, self._parts = np.concatenate(self._parts), []
        if self._texts is not None:
            return Matrix.of_texts(self.title, list(self._texts), values)
        return Matrix.of(self.title, values, fault=self._fault)

    def _number(self, text: str) -> float:
        plain = text.replace("\N{MINUS SIGN}", "-").replace(self._decimal, ".")
        try:
            return float(plain)
        except ValueError:
            return np.nan


def _turn(contents: Contents, columns: list[Matrix]) -> None:
    """A wide table whose first column names its rows has a row for each channel."""
    first, rows = columns[0], columns[0].size
    ids = first.texts.get(0, ())
    if len(ids) == rows < len(columns) - 1 and not any(column.texts for column in columns[1:]):
        values = np.stack([column.load() for column in columns[1:]], axis=1)
        order = [ids[int(code)] for code in first.load()]
        contents.variables, contents.table = {}, False
        contents.add(Matrix.of("table", values, role="counts", time_axis=1, columns=order))
