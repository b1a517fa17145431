"""The ``probeclaims`` command. Nothing else imports it."""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError
from .init import write_project

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Put claims about the insides of language models on trial. The claims themselves run under pytest."""


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="It is made if it does not exist.")]) -> None:
    """Write a project that runs the shipped claims, and one of your own. Nothing is overwritten."""
    try:
        written = write_project(folder)
    except InputError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None
    typer.echo("\n".join(map(str, written)))
    typer.echo("Run `pytest claims/` there. Your own claims go in claims/test_mine.py.", err=True)
