"""A cache file: named arrays in the safetensors format, each with a checksum, so that one can be read alone."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from .arrays import Array, Arrays


def encode(arrays: Arrays) -> bytes:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(arrays, {name: _checksum(array) for name, array in arrays.items()})


def names_in(path: Path) -> list[str]:
    """The names of a file's arrays. A file that is missing, or whose header is damaged, has none."""
    with suppress(OSError, SafetensorError), _opened(path) as (_, checksums):
        return list(checksums)
    return []


def read(path: Path, names: Iterable[str] | None = None) -> Arrays:
    """Read these arrays, or all, and mark the file as used. If any is missing or damaged, none is returned."""
    mark_used(path)
    with suppress(OSError, SafetensorError, TypeError), _opened(path) as (file, checksums):
        wanted = sorted(checksums.keys() | file.keys()) if names is None else names
        arrays = {name: file.get_tensor(name) for name in wanted}
        if all(checksums.get(name) == _checksum(array) for name, array in arrays.items()):
            return arrays
    return {}


def mark_used(path: Path) -> None:
    with suppress(OSError):  # A read-only cache can still be read.
        os.utime(path)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, str]]]:
    # A memory map would crash the process if another machine evicted the file from a shared disk.
    with safe_open(path, "numpy", backend="pread") as file:
        yield file, file.metadata() or {}


def _checksum(array: Array) -> str:
    return f"{zlib.crc32(array, zlib.crc32(f'{array.dtype.str}{array.shape}'.encode())):x}"
