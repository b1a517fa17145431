"""Prompts with no labels, one at a time, so that a file or a pipe of any length can be scored."""

import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError
from ..prompts import Prompt, located, messages
from .delimited import SEPARATORS, cells_of, from_delimited
from .json_rows import from_json, row_of, values_in
from .labelled import PROMPT_COLUMNS, prompt_of
from .limits import MOST_BYTES, too_much
from .rows import MOST_TITLE_ROWS, Row, column_name, first_of
from .tables import DELIMITED, JSON, read_table, recognized, suffix_of
from .text import content_of, decoded, lines_of, opened

COLUMNS = (*PROMPT_COLUMNS, "instruction")
SYSTEM_COLUMNS = ("system", "system_prompt")
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*("|$)|\s*\[\s*$')
# Above a header of one word, more lines than this are more likely prompts than a title.
MOST_BARE_TITLES = 2
EXPECTED = f"one of {', '.join(COLUMNS)}"


def has_prompts(columns: Collection[str]) -> bool:
    return first_of(COLUMNS, columns) is not None


def read_prompts(path: Path) -> Iterator[Prompt]:
    """A table with a column of prompts, or a .txt file with one on each line."""
    return map(request_of, _rows(path))


def read_prompts_from(stream: BinaryIO, name: str) -> Iterator[Prompt]:
    """JSON Lines, or one prompt on each line."""
    return map(request_of, plain_rows(name, _utf8_lines(name, stream), titles=0))  # To look ahead would be to wait.


def plain_rows(file: str, lines: Iterator[str], titles: int = MOST_TITLE_ROWS) -> Iterator[Row]:
    """Each line is a prompt, unless the text begins as JSON does, or has a header below at most ``titles`` lines."""
    first, lines = _peek(lines)
    if JSON_START.match(first):
        return _json_rows(file, lines) if _keys(first) is not None else _document_rows(file, lines)
    top = list(islice(lines, titles + 1)) if titles else []
    lines, filled = chain(top, lines), [line for line in top if line.strip()] or [first]
    for above, line in enumerate(filled):
        if above and ", " in line:  # Prose: below a title, a header must look as a program writes it.
            continue
        if (columns := _header_width(line)) == 1 and above > MOST_BARE_TITLES:
            cause = f"{line.strip()!r} could be a header or a prompt. Put the header first, or save it as .csv."
            raise InputError(f"{file}, line {top.index(line) + 1}: {cause}")
        if columns:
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
    if column == "instruction" and "input" in row.cells:  # As in Alpaca's format.
        prompt = located(f"{row.text(column)}\n\n{row.text('input')}", str(row))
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


def _document_rows(file: str, lines: Iterator[str]) -> Iterator[Row]:
    text = io.StringIO()
    for line in lines:
        text.write(line)
        if text.tell() > MOST_BYTES:
            raise too_much(file, MOST_BYTES, "bytes")
    return from_json(file, text.getvalue()).rows


def _holds_json_lines(path: Path) -> bool:
    with opened(path) as stream, suppress(InputError):
        first, _ = _peek(lines_of(path.name, io.TextIOWrapper(stream, "utf-8-sig", "replace")))
        return has_prompts(_keys(first) or ())
    return False


def _keys(line: str) -> list[str] | None:
    """If the line is a whole JSON object."""
    with suppress(ValueError, RecursionError):
        return list(map(column_name, item)) if isinstance(item := json.loads(line), dict) else None
    return None


def _header_width(line: str) -> int:
    """A header has short names only, one of them a prompt's: a sentence that happens to hold ", text," has 0."""

    def is_name(cell: str) -> bool:
        return cell.count(" ") < 2 and not cell.endswith((".", "?", "!"))

    splits = ([cell.strip() for cell in cells_of(line, separator)] for separator in SEPARATORS if line.strip())
    headers = (cells for cells in splits if has_prompts(list(map(column_name, cells))) and all(map(is_name, cells)))
    return max(map(len, headers), default=0)
