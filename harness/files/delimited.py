"""Text with commas, semicolons, tabs or bars between its cells."""

import csv
from collections.abc import Iterator
from itertools import chain, islice

from ..errors import InputError
from .rows import MOST_TITLE_ROWS, Recognizer, Stream, below, find_header

SEPARATORS = ",;\t|"


def from_delimited(file: str, lines: Iterator[str], recognizes: Recognizer) -> Stream | None:
    """The header is the first row that ``recognizes`` accepts, which also settles the separator."""
    top = list(islice(lines, MOST_TITLE_ROWS + 1))
    headers = {
        separator: header
        for separator in SEPARATORS
        if (header := find_header((cells_of(line, separator) for line in top), recognizes))
    }
    if not headers:
        return Stream(cells_of(top[0], ","), iter(())) if top else None

    def likelihood(separator: str) -> tuple[bool, int]:
        """Under the wrong one a title or a prompt may yield a column's name, but the right one is left in a cell."""
        cells = cells_of(top[headers[separator][0]], separator)
        return set(SEPARATORS).isdisjoint("".join(cells)), len(cells)

    separator = max(headers, key=likelihood)
    index, names = headers[separator]
    while not names[-1]:  # Or the rest of a prompt with an unquoted separator would vanish into a nameless column.
        names.pop()
    # With one column there is no separator, and a comma is part of the text.
    grid = _grid(file, chain(top[index + 1 :], lines), index + 2, separator if names[1:] else "\t", separator == "\t")
    return below(file, grid, index, names, recognizes)


def cells_of(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))


def _grid(file: str, lines: Iterator[str], number: int, delimiter: str, tabs: bool) -> Iterator[list[str]]:
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            if tabs and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error("a quote runs on into the next rows")
            yield cells
            number += 1
    except csv.Error as error:
        raise InputError(f"{file}, row {number}: its quotes do not pair up, or it is too long ({error})") from None
