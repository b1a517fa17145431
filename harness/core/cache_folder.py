"""The cache's folder: where it is, which of its files are ours, and the limit on their size.

Only files whose names and locations match what a Store writes count as ours, and symbolic links in a store, or to
one, are not followed. No file is changed in place, and a missing one is only a cache miss, so any process may delete
any of them at any time.
"""

import math
import os
import re
import threading
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from .errors import InputError
from .hashing import digest

DEFAULT_LIMIT_GB = 20
# Eviction leaves this share of the limit free, and a process lists the files again once it has written that much.
SPARE_SHARE = 0.05

# The key of the entry that says whose results a store holds.
LABEL = "label"
BATCHES = "batches"
STORE_PATTERN = re.compile(r"(models|snapshots)/[0-9a-f]{32}|files|devices|words")
SHARD_PATTERN = re.compile(rf"[0-9a-f]{{2}}|{BATCHES}")
FILE_PATTERN = re.compile(r"[0-9a-f]{30}|\.[0-9a-f]{32}\.partial")

# The bytes that this process may still write, for each cache folder and limit.
_room: dict[tuple[Path, float], float] = {}
_room_lock = threading.Lock()


def root() -> Path:
    return Path(os.environ.get("PROBECLAIMS_CACHE") or user_cache_path("probeclaims")).expanduser().absolute()


def limit() -> float:
    """The most bytes that the cache may hold."""
    given = os.environ.get("PROBECLAIMS_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if 0 < float(given) * 1e9 < math.inf:
            return float(given) * 1e9
    raise InputError(f"PROBECLAIMS_CACHE_GB must be a positive number of gigabytes, such as 20 or 0.5, not {given!r}")


def entry_path(store: Path, name: str) -> Path:
    return store / name[:2] / name[2:]


def stores() -> list[Path]:
    cache = root()
    places = (place for top in map(Path, _listed(cache)) for place in (top, *_folders(top)))
    named = (place for place in places if STORE_PATTERN.fullmatch(place.relative_to(cache).as_posix()))
    return [place for place in named if not place.is_symlink()]


def files_of(store: Path) -> dict[Path, os.stat_result]:
    files = {}
    for shard in _folders(store):
        for entry in _listed(shard) if SHARD_PATTERN.fullmatch(shard.name) else ():
            with suppress(FileNotFoundError):  # Another run may be renaming or evicting it.
                if FILE_PATTERN.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    files[Path(entry)] = entry.stat()
    return files


def remove_store(store: Path) -> None:
    """Delete a store's files, and then its folders, unless they hold other files or a process holds its lock."""
    for path in files_of(store):
        path.unlink(missing_ok=True)
    with suppress(OSError, Timeout):
        with FileLock(store / "lock", timeout=0):
            _remove_empty_shards(store)
            (store / "lock").unlink()
        store.rmdir()


def make_room(size: int) -> bool:
    """Evict the least recently used files until one of ``size`` bytes fits. Return False if it never can."""
    most = limit()
    if size > most:
        return False
    with _room_lock:
        if _room.get(key := (root(), most), 0) < size:
            _evict_down_to(most - (room := max(size, SPARE_SHARE * most)))
            _room[key] = room
        _room[key] -= size
    return True


def _evict_down_to(size: float) -> None:
    by_store = {store: files_of(store) for store in stores()}
    excess = sum(stat.st_size for files in by_store.values() for stat in files.values()) - size
    if excess <= 0:
        return
    for store, files in by_store.items():  # Labels stay, since a running process may write more under them.
        files.pop(entry_path(store, digest(LABEL)), None)
    by_age = sorted(
        (stat.st_mtime_ns, path, store) for store, files in by_store.items() for path, stat in files.items()
    )
    for _, path, store in by_age:
        if excess <= 0:
            return
        with suppress(OSError):  # It may be another user's.
            path.unlink(missing_ok=True)
            excess -= by_store[store].pop(path).st_size
        if not by_store[store]:
            _remove_empty_shards(store)


def _remove_empty_shards(store: Path) -> None:
    for shard in _folders(store):
        with suppress(OSError):
            if SHARD_PATTERN.fullmatch(shard.name):
                shard.rmdir()


def _listed(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def _folders(parent: Path) -> list[Path]:
    return [Path(entry) for entry in _listed(parent) if entry.is_dir(follow_symlinks=False)]
