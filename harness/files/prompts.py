"""Prompts with no labels, one at a time, so that a file or a pipe of any length can be scored."""

import io
import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError
from ..prompts import Prompt, located, messages
from .delimited import SEPARATORS, cells_of, from_delimited
from .json_rows import row_of, values_in
from .labelled import PROMPT_COLUMNS, prompt_of
from .limits import MOST_BYTES
from .rows import Row, column_name, first_of
from .tables import DELIMITED, JSON, read_table, recognized, suffix_of
from .text import content_of, decoded, lines_of, opened

COLUMNS = (*PROMPT_COLUMNS, "instruction")
SYSTEM_COLUMNS = ("system", "system_prompt")
EXPECTED = f"one of {', '.join(COLUMNS)}"


def has_prompts(columns: Collection[str]) -> bool:
    return first_of(COLUMNS, columns) is not None


def read_prompts(path: Path) -> Iterator[Prompt]:
    """A table with a column of prompts, or a .txt file with one on each line."""
    return map(request_of, _rows(path))


def read_prompts_from(stream: BinaryIO, name: str) -> Iterator[Prompt]:
    """JSON Lines, or one prompt on each line."""
    return map(request_of, plain_rows(name, _utf8_lines(name, stream)))


def plain_rows(file: str, lines: Iterator[str]) -> Iterator[Row]:
    """Each line is a prompt, unless the first is a JSON object or the header of a table."""
    first, lines = _peek(lines)
    if _is_object(first):
        return _json_rows(file, lines)
    if is_header(first):
        return _delimited_rows(file, lines)
    return (Row(file, f"line {n}", {"prompt": line.strip()}) for n, line in enumerate(lines, start=1) if line.strip())


def _rows(path: Path) -> Iterator[Row]:
    suffix, file = suffix_of(path), path.name
    if suffix in DELIMITED or (suffix in JSON and _holds_json_lines(path)):
        with opened(path) as stream:
            small = path.is_file() and path.stat().st_size <= MOST_BYTES
            lines = lines_of(file, decoded(content_of(path))) if small else _utf8_lines(file, stream)
            parse = plain_rows if suffix == ".txt" else _json_rows if suffix in JSON else _delimited_rows
            yield from parse(file, lines)
    else:
        yield from read_table(path, has_prompts, EXPECTED).rows


def request_of(row: Row) -> Prompt:
    """The row's prompt, after its system prompt if it has one."""
    if (column := first_of(COLUMNS, row.cells)) is None:
        raise row.error(f"its prompt is empty. It needs {EXPECTED}.")
    prompt = prompt_of(row, column)
    if (system := first_of(SYSTEM_COLUMNS, row.cells)) is None:
        return prompt
    return located([{"role": "system", "content": row.text(system)}, *messages(prompt)], str(row))


def _utf8_lines(file: str, stream: BinaryIO) -> Iterator[str]:
    text = io.TextIOWrapper(stream, "utf-8-sig", errors="surrogateescape")
    for number, line in enumerate(lines_of(file, text), start=1):
        if any("\udc80" <= character <= "\udcff" for character in ("" if line.isascii() else line)):
            raise InputError(f"{file}, line {number}: it is not UTF-8, which a pipe or a very large file must be")
        yield line


def _delimited_rows(file: str, lines: Iterator[str]) -> Iterator[Row]:
    return recognized(file, from_delimited(file, lines, has_prompts), has_prompts, EXPECTED).rows


def _json_rows(file: str, lines: Iterator[str]) -> Iterator[Row]:
    values = (value for number, line in enumerate(lines, start=1) for value in values_in(file, line, number))
    return (row for place, item in values if (row := row_of(file, place, item)).cells)


def _peek(lines: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The first line that is not blank, and all the lines."""
    for blanks, line in enumerate(lines):
        if line.strip():
            return line, chain(("\n" for _ in range(blanks)), [line], lines)
    return "", lines


def _holds_json_lines(path: Path) -> bool:
    with opened(path) as stream, suppress(InputError):
        return _is_object(_peek(lines_of(path.name, io.TextIOWrapper(stream, "utf-8-sig", "replace")))[0])
    return False


def _is_object(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(item := json.loads(line), dict) and has_prompts(list(map(column_name, item)))
    return False


def is_header(line: str) -> bool:
    """Short names only, one of them a prompt's: a sentence that happens to hold ", text," is a prompt."""

    def is_name(cell: str) -> bool:
        return cell.count(" ") < 2 and not cell.endswith((".", "?", "!"))

    splits = ([cell.strip() for cell in cells_of(line, separator)] for separator in SEPARATORS if line.strip())
    return any(has_prompts(list(map(column_name, cells))) and all(map(is_name, cells)) for cells in splits)
