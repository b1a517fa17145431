"""How much memory there is, and arrays that go to disk when it is too little."""

import math
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from ..arrays import Array
from ..cache import root
from ..errors import InputError

# The share of the free memory that one array of activations may take. The probes and the weights need the rest.
MOST_SHARE = 0.25
ALWAYS_FITS = 2**24
CGROUP = Path("/sys/fs/cgroup")


def free_bytes() -> int:
    """Of the machine, or less in a container or under `ulimit -v`."""
    free = [psutil.virtual_memory().available]
    with suppress(OSError, ValueError, KeyError):
        used = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())["anon"]
        free.append(int((CGROUP / "memory.max").read_text()) - int(used))
    if hasattr(psutil, "RLIMIT_AS") and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free.append(limit - psutil.Process().memory_info().vms)
    return int(max(0, min(free)))


def roomy_array(shape: tuple[int, ...]) -> Array:
    """An empty float32 array. A large one is mapped onto a nameless file, which the system pages in and out."""
    size = 4 * math.prod(shape)
    if size <= ALWAYS_FITS or size <= MOST_SHARE * free_bytes():
        return np.empty(shape, np.float32)
    # Beside the cache, since the temporary folder is often in memory itself.
    folder = root() if os.access(root(), os.W_OK) else None
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            if hasattr(os, "posix_fallocate"):  # Or a full disk would kill the process on some later write.
                os.posix_fallocate(file.fileno(), 0, size)
            return np.memmap(file, np.float32, "w+", shape=shape)
    except OSError as error:
        raise InputError(
            f"{size / 1e9:.1f} GB of activations fit neither in memory nor on disk ({error.strerror}). "
            "Use fewer prompts or layers, or move PROBECLAIMS_CACHE to a larger disk."
        ) from None
