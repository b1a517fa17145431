"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ..errors import InputError
from .limits import MOST_CELLS, MOST_NESTING, MOST_ROWS, too_much
from .rows import Row, Stream, column_name, is_empty

_DECODER = json.JSONDecoder()


def from_json(file: str, text: str) -> Stream:
    if sum(map(text.count, "{[,")) > MOST_CELLS:  # Each could begin a value, which takes far more room than its text.
        raise too_much(file, MOST_CELLS, "brackets and commas")
    rows = [row for place, item in _items(file, text) if (row := row_of(file, place, item)).cells]
    return Stream(list(dict.fromkeys(name for row in rows for name in row.cells)), iter(rows))


def row_of(file: str, place: str, item: Any) -> Row:
    if not isinstance(item, dict):
        raise InputError(f"{file}, {place}: it is not an object with named fields")
    level: list[Any] = [item]
    for _ in range(MOST_NESTING):
        inside = (each for holder in level for each in (holder.values() if isinstance(holder, dict) else holder))
        if not (level := [each for each in inside if isinstance(each, dict | list)]):
            return Row(file, place, {column_name(key): value for key, value in item.items() if not is_empty(value)})
    raise too_much(f"{file}, {place}", MOST_NESTING, "levels of nesting")


def values_in(file: str, text: str, line: int = 1) -> Iterator[tuple[str, Any]]:
    """One value or many in a row, so that either kind of JSON file may have either name."""
    start, position, first = re.compile(r"\S"), 0, line
    while found := start.search(text, position):
        line += text.count("\n", position, found.start())
        try:
            value, position = _DECODER.raw_decode(text, found.start())
        except RecursionError:
            raise too_much(f"{file}, line {line}", MOST_NESTING, "levels of nesting") from None
        except ValueError as error:
            at, cause = (
                (first + error.lineno - 1, error.msg) if isinstance(error, json.JSONDecodeError) else (line, error)
            )
            raise InputError(f"{file}, line {at}: it is not valid JSON: {cause}") from None
        yield f"line {line}", value
        line += text.count("\n", found.start(), position)


def _items(file: str, text: str) -> list[tuple[str, Any]]:
    values = []
    for value in values_in(file, text):
        values.append(value)
        if len(values) > MOST_ROWS:
            raise too_much(file, MOST_ROWS, "rows")
    whole = values[0][1] if len(values) == 1 else None
    if isinstance(whole, dict) and "contrast_pairs" in whole:  # The format of the article's toolkit.
        try:
            whole = [{"category": c.get("category"), **pair} for c in whole["contrast_pairs"] for pair in c["pairs"]]
        except (TypeError, KeyError, AttributeError):
            raise InputError(f'{file}: each of its "contrast_pairs" needs a list of objects under "pairs"') from None
    elif isinstance(whole, dict) and len(lists := [v for v in whole.values() if isinstance(v, list)]) == 1:
        whole = lists[0] if all(isinstance(item, dict) and "role" not in item for item in lists[0]) else whole
    if not isinstance(whole, list):
        return values
    if len(whole) > MOST_ROWS:
        raise too_much(file, MOST_ROWS, "rows")
    return [(f"item {number}", item) for number, item in enumerate(whole, start=1)]
