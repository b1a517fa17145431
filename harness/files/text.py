"""A file's bytes, its text and its lines."""

import io
import math
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import BinaryIO, TextIO

from ..errors import InputError
from .limits import MOST_BYTES, MOST_LINE_CHARACTERS, too_much


def opened(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def content_of(path: Path) -> bytes:
    with opened(path) as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise too_much(path.name, MOST_BYTES, "bytes")
    return content


def decoded(content: bytes) -> TextIO:
    from bs4 import UnicodeDammit

    return io.StringIO(UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup, newline=None)


def lines_of(file: str, text: TextIO, most: float = math.inf) -> Iterator[str]:
    for number in count(1):
        if not (line := text.readline(MOST_LINE_CHARACTERS + 1)):
            return
        if number > most:
            raise too_much(file, int(most), "lines")
        if len(line) > MOST_LINE_CHARACTERS:
            raise too_much(f"{file}, line {number}", MOST_LINE_CHARACTERS, "characters")
        if "\0" in line:
            raise InputError(f"{file}, line {number}: it is not text, or is UTF-16 with no mark. Save it as UTF-8.")
        yield line
