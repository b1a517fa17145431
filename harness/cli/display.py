"""Text for the terminal: results on standard output, and progress and errors on standard error."""

import io
import logging
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer

from ..core.errors import InputError, redacted
from ..core.progress import log
from ..core.text import printable


def show_paragraph(text: str) -> None:
    typer.echo(textwrap.fill(printable(text), shutil.get_terminal_size().columns))


def show_table(titles: Sequence[str], rows: Iterable[Sequence[str]], equal: bool = False) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(Text(printable(title)), overflow="fold", ratio=1) for title in titles]
    table = Table(*columns, box=None, pad_edge=False, padding=(0, 2, 0, 0), expand=equal, header_style="bold")
    for row in rows:
        table.add_row(*(Text(printable(cell, keep="\n")) for cell in row))
    Console(highlight=False).print(table)


@contextmanager
def command() -> Iterator[None]:
    """Wrap a command: log progress to standard error, and turn an input or file error into one line and exit code 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal or pipe can encode every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    except BrokenPipeError:
        raise
    except (InputError, OSError) as error:
        cause = f"{error.filename or 'a file'}: {error.strerror}" if isinstance(error, OSError) else str(error)
        typer.echo(f"error: {printable(redacted(cause))}", err=True)
        raise typer.Exit(2) from None
    finally:
        log.removeHandler(handler)
