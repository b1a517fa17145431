"""``probeclaims cache``."""

from typing import Annotated

import typer

from ..core.cache_folder import limit, root
from ..core.errors import InputError, redacted
from ..core.text import printable
from ..models.cache_inventory import cache_usage
from .display import command, show_table


def cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Delete what is listed. It is measured again when needed.")
    ] = False,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this model, with its adapters. Repeatable.")
    ] = None,
) -> None:
    """Show what the cache holds, or clear it. Files that probeclaims did not write are left alone."""
    from rich.filesize import decimal

    with command():
        found = cache_usage()
        for name in model or ():
            if not any(each.is_of(name) for each in found):
                raise InputError(f"the cache holds nothing of {name}. `probeclaims cache` lists what it does hold.")
        found = [each for each in found if not model or any(map(each.is_of, model))]
        if found:
            rows = [[each.title, each.setting, f"{len(each.file_sizes):,}", decimal(each.size)] for each in found]
            show_table(["model", "on", "files", "size"], rows)
        total = decimal(sum(each.size for each in found))
        for each in found if clear else ():
            each.clear()
        where = printable(redacted(str(root())))
        typer.echo(
            f"{total} cleared from {where}" if clear else f"{total} in {where}, of at most {decimal(int(limit()))}"
        )
