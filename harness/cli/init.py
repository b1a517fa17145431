"""``probeclaims init``: a project of the user's own."""

import os
from pathlib import Path

from ..errors import InputError

TEMPLATES = Path(__file__).with_name("project")


def write_project(folder: Path) -> list[Path]:
    """Write all of the files or, if any is there already, none."""
    files = {folder / path.relative_to(TEMPLATES).with_suffix(""): path for path in sorted(TEMPLATES.rglob("*.in"))}
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise InputError(f"nothing was written, as it would overwrite {', '.join(taken)}. Choose another folder.")
    try:
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, template in files.items():
            with path.open("xb") as file:
                file.write(template.read_bytes())
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    return list(files)
