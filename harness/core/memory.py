"""Measure the free memory, and keep arrays on disk when they do not fit in it."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
import psutil

from .arrays import Array
from .cache_folder import root
from .errors import InputError

# The share of the free memory that one array of activations may take. The probes and the weights need the rest.
MAX_SHARE_OF_MEMORY = 0.25
MAX_UNCHECKED_BYTES = 2**24
CGROUP = Path("/sys/fs/cgroup")


def free_bytes() -> int:
    """The machine's free memory in bytes, or less if a container's limit or `ulimit -v` leaves less."""
    free = [psutil.virtual_memory().available]
    with suppress(OSError, ValueError, KeyError):
        used = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())["anon"]
        free.append(int((CGROUP / "memory.max").read_text()) - int(used))
    if hasattr(psutil, "RLIMIT_AS") and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free.append(limit - psutil.Process().memory_info().vms)
    return int(max(0, min(free)))


def empty_or_memmap(shape: tuple[int, ...]) -> Array:
    """An uninitialized float32 array. If it is too large for memory, it is memory-mapped to a temporary file."""
    size = 4 * math.prod(shape)
    if size <= MAX_UNCHECKED_BYTES or size <= MAX_SHARE_OF_MEMORY * free_bytes():
        return np.empty(shape, np.float32)
    with _scratch_file() as file:
        # Reserve the space first. Otherwise a full disk would kill the process on some later write.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        return np.memmap(file, np.float32, "w+", shape=shape)


def concatenated_on_disk(parts: Iterable[Array], shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Concatenate float32 arrays of shape [rows, *shape] in a temporary file.

    Returns:
        The memory-mapped result, and the row at which each part begins, followed by the total number of rows.
    """
    starts = [0]
    with _scratch_file() as file:
        for part in parts:
            file.write(part.tobytes())
            starts.append(starts[-1] + len(part))
        file.flush()
        whole = np.memmap(file, np.float32, "r", shape=(starts[-1], *shape)) if starts[-1] else np.empty((0, *shape))
    return whole, np.array(starts)


@contextmanager
def _scratch_file() -> Iterator[IO[bytes]]:
    """Open an unnamed temporary file in the cache folder, since the system's temporary folder is often in RAM."""
    try:
        with tempfile.TemporaryFile(dir=root() if os.access(root(), os.W_OK) else None) as file:
            yield file
    except OSError as error:
        raise InputError(
            f"the activations fit neither in memory nor on disk ({error.strerror}). "
            "Use fewer prompts or layers, or move PROBECLAIMS_CACHE to a larger disk."
        ) from None
