"""The most that a file may hold. Past these it is refused at once, before it can fill the memory."""

from ..errors import InputError

MOST_BYTES = 64 * 10**6
# A spreadsheet's XML takes several times the room of its text.
MOST_UNPACKED_BYTES = 4 * MOST_BYTES
MOST_ROWS = 100_000
# Blank rows count here. It is the height of an Excel sheet.
MOST_LINES = 2**20
MOST_COLUMNS = 1_000
MOST_CELLS = 5_000_000
MOST_LINE_CHARACTERS = 1_000_000
MOST_NESTING = 32


def too_much(place: str, limit: int, what: str) -> InputError:
    return InputError(f"{place}: it has more than {limit:,} {what}, which is the limit")
