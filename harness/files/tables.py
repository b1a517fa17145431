"""A whole table, from delimited text, a spreadsheet, JSON or JSON Lines."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..errors import InputError
from .delimited import from_delimited
from .json_rows import from_json
from .limits import MOST_LINES, MOST_ROWS, too_much
from .rows import Recognizer, Row, Stream
from .spreadsheets import from_spreadsheet
from .text import content_of, decoded, lines_of

DELIMITED = (".csv", ".tsv", ".txt")
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
JSON = (".json", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[Row]


def read_table(path: Path, recognizes: Recognizer, expected: str) -> Table:
    """``recognizes`` says whether a set of columns will do, and ``expected`` says in words which would."""
    suffix, content = suffix_of(path), content_of(path)
    if suffix in JSON:
        found: Stream | None = from_json(path.name, decoded(content).read())
    elif suffix in SPREADSHEETS:
        found = from_spreadsheet(path.name, content, recognizes)
    else:
        found = from_delimited(path.name, lines_of(path.name, decoded(content), MOST_LINES), recognizes)
    found = recognized(path.name, found, recognizes, expected)
    return Table(found.columns, all_of(path.name, found.rows))


def suffix_of(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in (known := (*DELIMITED, *SPREADSHEETS, *JSON)):
        raise InputError(f"{path.name}: the name must end in one of {', '.join(known)}")
    return suffix


def recognized(file: str, table: Stream | None, recognizes: Recognizer, expected: str) -> Stream:
    if table is None or (table.columns and not recognizes(table.columns)):
        found = f" It has: {', '.join(map(repr, table.columns[:20]))[:200]}." if table else ""
        raise InputError(f"{file}: no columns were recognized. It needs {expected}.{found}")
    return table


def all_of(file: str, rows: Iterable[Row]) -> list[Row]:
    listed = list(islice(rows, MOST_ROWS + 1))
    if len(listed) > MOST_ROWS:
        raise too_much(file, MOST_ROWS, "rows")
    if not listed:
        raise InputError(f"{file}: it has no rows")
    return listed
