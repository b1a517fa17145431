"""Write files that are never seen half written."""

import os
import uuid
from contextlib import suppress
from pathlib import Path


def write_atomically(path: Path, content: bytes, *, durable: bool = True, locked: bool = False) -> None:
    """Write a file so that readers see either the old content or the new, even if the writer is killed.

    With ``durable``, that also holds if the power fails. Pass ``locked`` if the caller holds a lock that keeps other
    writers out. The temporary file then has a fixed name, so it overwrites any that a killed writer left behind.
    """
    partial = path.with_name(f".{path.name if locked else uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            partial.unlink()
