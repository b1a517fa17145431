"""Rows with named cells, and how a grid of cells becomes them."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..errors import InputError
from .limits import MOST_COLUMNS, too_much

Recognizer = Callable[[Collection[str]], bool]

MOST_TITLE_ROWS = 20


@dataclass(frozen=True)
class Row:
    """``cells`` holds only what is not empty, under names in lower case."""

    file: str
    place: str
    cells: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.file}, {self.place}"

    def error(self, cause: str) -> InputError:
        return InputError(f"{self}: {cause}")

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
class Stream:
    """A table whose rows are parsed as they are asked for."""

    columns: list[str]
    rows: Iterator[Row]


def as_text(value: Any) -> str:
    """A spreadsheet holds the 7 that was typed as 7.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def first_of(names: Iterable[str], columns: Collection[str]) -> str | None:
    return next((name for name in names if name in columns), None)


def column_name(cell: Any) -> str:
    return re.sub(r"[\s_-]+", "_", str(cell).strip().lower())


def is_empty(value: Any) -> bool:
    """NaN, which is not itself, is how pandas writes an empty cell."""
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def find_header(grid: Iterable[Sequence[Any]], recognizes: Recognizer) -> tuple[int, list[str]] | None:
    named = ([column_name(cell) for cell in cells] for cells in islice(grid, MOST_TITLE_ROWS + 1))
    return next(((index, names) for index, names in enumerate(named) if recognizes(names)), None)


def below(file: str, grid: Iterable[Sequence[Any]], index: int, names: list[str], recognizes: Recognizer) -> Stream:
    """``grid`` holds what follows the header, whose place is ``index``."""

    def matters(name: str) -> bool:
        return name in ("group", "category", "system") or len(name) == 1 or not recognizes(set(names) - {name})

    def rows() -> Iterator[Row]:
        for number, cells in enumerate(grid, start=index + 2):
            values = [cell.strip() if isinstance(cell, str) else cell for cell in cells]
            if not all(map(is_empty, values[len(names) :])):
                cause = "it has more cells than the header. Put quotes around text that holds the separator."
                raise InputError(f"{file}, row {number}: {cause}")
            if named := {
                name: value for name, value in zip(names, values, strict=False) if name and not is_empty(value)
            }:
                yield Row(file, f"row {number}", named)

    counts = Counter(filter(None, names))
    if counts.total() > MOST_COLUMNS:
        raise too_much(f"{file}, row {index + 1}", MOST_COLUMNS, "columns")
    if repeated := [name for name, count in counts.items() if count > 1 and matters(name)]:
        raise InputError(f"{file}, row {index + 1}: there are two columns named {repeated[0]!r}")
    return Stream(names, rows())
