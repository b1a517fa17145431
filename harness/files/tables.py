"""Rows with named cells, from delimited text, spreadsheets, JSON or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import InputError, first_line

Recognizer = Callable[[Collection[str]], bool]

DELIMITED = (".csv", ".tsv", ".txt")
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
JSON = (".json", ".jsonl", ".ndjson")
SEPARATORS = ",;\t|"
MOST_TITLE_ROWS = 20


@dataclass(frozen=True)
class Row:
    """``cells`` holds only what is not empty, under names in lower case."""

    file: str
    place: str
    cells: dict[str, Any]

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.file}, {self.place}: {cause}")

    def value(self, column: str) -> Any:
        if column not in self.cells:
            raise self.error(f"its {column} is empty")
        return self.cells[column]

    def text(self, column: str) -> str:
        if isinstance(value := self.value(column), list | dict):
            raise self.error(f"its {column} is not text")
        return as_text(value)

    def __post_init__(self) -> None:
        if re.search("[\ud800-\udfff]", json.dumps(self.cells, ensure_ascii=False, default=str)):
            raise self.error("it holds half of a character, such as an emoji that was cut in two")


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[Row]


def as_text(value: Any) -> str:
    """A spreadsheet holds the 7 that was typed as 7.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def first_of(names: Iterable[str], columns: Collection[str]) -> str | None:
    return next((name for name in names if name in columns), None)


def read_table(path: Path, recognizes: Recognizer, expected: str) -> Table:
    """The header is the first row that ``recognizes`` accepts, which also settles the separator and the sheet."""
    suffix = path.suffix.lower()
    if suffix not in (known := (*DELIMITED, *SPREADSHEETS, *JSON)):
        raise InputError(f"{path.name}: the name must end in one of {', '.join(known)}")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if suffix in JSON:
        table: Table | None = _from_json(path.name, _decoded(content))
    elif suffix in SPREADSHEETS:
        table = _from_spreadsheet(path.name, content, recognizes)
    else:
        table = _from_delimited(path.name, _decoded(content), recognizes)
    if table is None or (table.columns and not recognizes(table.columns)):
        found = f" It has: {', '.join(map(repr, table.columns))[:200]}." if table else ""
        raise InputError(f"{path.name}: no columns were recognized. It needs {expected}.{found}")
    if not table.rows:
        raise InputError(f"{path.name}: it has no rows")
    return table


def _decoded(content: bytes) -> str:
    from bs4 import UnicodeDammit

    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return io.StringIO(text, newline=None).read()


def _name(cell: Any) -> str:
    return re.sub(r"[\s_-]+", "_", str(cell).strip().lower())


def _is_empty(value: Any) -> bool:
    """NaN, which is not itself, is how pandas writes an empty cell."""
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def _header(grid: Iterable[Sequence[Any]], recognizes: Recognizer) -> tuple[int, list[str]] | None:
    named = ([_name(cell) for cell in cells] for cells in islice(grid, MOST_TITLE_ROWS + 1))
    return next(((index, names) for index, names in enumerate(named) if recognizes(names)), None)


def _below(file: str, grid: Sequence[Sequence[Any]], index: int, names: list[str], recognizes: Recognizer) -> Table:
    def matters(name: str) -> bool:
        return name in ("group", "category") or len(name) == 1 or not recognizes(set(names) - {name})

    if repeated := [name for name in names if name and names.count(name) > 1 and matters(name)]:
        raise InputError(f"{file}, row {index + 1}: there are two columns named {repeated[0]!r}")
    rows = []
    for number, cells in enumerate(grid[index + 1 :], start=index + 2):
        values = [cell.strip() if isinstance(cell, str) else cell for cell in cells]
        named = {name: value for name, value in zip(names, values, strict=False) if name and not _is_empty(value)}
        row = Row(file, f"row {number}", named)
        if not all(map(_is_empty, values[len(names) :])):
            raise row.error("it has more cells than the header. Put quotes around text that holds the separator.")
        if named:
            rows.append(row)
    return Table(names, rows)


def _from_delimited(file: str, text: str, recognizes: Recognizer) -> Table | None:
    lines = io.StringIO(text).readlines()
    headers = {
        separator: header
        for separator in SEPARATORS
        if (header := _header((_cells(line, separator) for line in lines), recognizes))
    }
    if not headers:
        return Table(_cells(lines[0], ","), []) if lines else None
    separator = max(headers, key=lambda each: len(headers[each][1]))
    index, names = headers[separator]
    while not names[-1]:  # Or the rest of a prompt with an unquoted separator would vanish into a nameless column.
        names.pop()
    # With one column there is no separator, and a comma is part of the text.
    reader = csv.reader(
        lines[index + 1 :], delimiter=separator if names[1:] else "\t", skipinitialspace=True, strict=True
    )
    grid: list[list[str]] = [[]] * (index + 1)
    try:
        for cells in reader:
            if any("\t" in cell and "\n" in cell for cell in cells) and separator == "\t":
                raise csv.Error("a quote runs on into the next rows")
            grid.append(cells)
    except csv.Error as error:
        raise InputError(
            f"{file}, row {len(grid) + 1}: its quotes do not pair up, or it is too long ({error})"
        ) from None
    return _below(file, grid, index, names, recognizes)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))


def _from_spreadsheet(file: str, content: bytes, recognizes: Recognizer) -> Table | None:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        grids = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"{file}: it is not a readable spreadsheet: {first_line(error)}") from None
    found = {name: header for name, grid in grids.items() if (header := _header(grid, recognizes))}
    if len(found) > 1:
        raise InputError(f"{file}: the sheets {' and '.join(map(repr, found))} both hold prompts. Keep one.")
    return next((_below(file, grids[name], *header, recognizes) for name, header in found.items()), None)


def _from_json(file: str, text: str) -> Table:
    rows = []
    for place, item in _json_items(file, text):
        if not isinstance(item, dict):
            raise InputError(f"{file}, {place}: it is not an object with named fields")
        if cells := {_name(key): value for key, value in item.items() if not _is_empty(value)}:
            rows.append(Row(file, place, cells))
    return Table(list(dict.fromkeys(name for row in rows for name in row.cells)), rows)


def _json_items(file: str, text: str) -> Iterator[tuple[str, Any]]:
    """One value or many in a row, so that either kind of JSON file may have either name."""
    values, decoder, start = [], json.JSONDecoder(), re.compile(r"\S")
    position, line = 0, 1
    while found := start.search(text, position):
        try:
            value, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise InputError(f"{file}, line {error.lineno}: it is not valid JSON: {error.msg}") from None
        line += text.count("\n", position, found.start())
        values.append((f"line {line}", value))
        position, line = end, line + text.count("\n", found.start(), end)
    whole = values[0][1] if len(values) == 1 else None
    if isinstance(whole, dict) and "contrast_pairs" in whole:  # The format of the article's toolkit.
        try:
            whole = [{"category": c.get("category"), **pair} for c in whole["contrast_pairs"] for pair in c["pairs"]]
        except (TypeError, KeyError, AttributeError):
            raise InputError(f'{file}: each of its "contrast_pairs" needs a list of objects under "pairs"') from None
    elif isinstance(whole, dict) and len(lists := [v for v in whole.values() if isinstance(v, list)]) == 1:
        whole = lists[0] if all(isinstance(item, dict) and "role" not in item for item in lists[0]) else whole
    yield from ((f"item {i}", item) for i, item in enumerate(whole, start=1)) if isinstance(whole, list) else values
