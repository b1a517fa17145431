"""A content-addressed store of arrays, which several processes can share."""

import json
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from . import cache_format
from .arrays import Array, Arrays
from .atomic import write_atomically
from .cache_folder import BATCHES, entry_path, limit, make_room, root
from .errors import redacted
from .hashing import digest, encrypted
from .progress import log


@dataclass(frozen=True)
class Store:
    """One folder of the cache.

    ``put`` gives an entry a file of its own, and ``put_batch`` keeps many small entries in one file. A failed write
    only logs a warning, and its entries stay cache misses.
    """

    folder: Path

    @classmethod
    def named(cls, name: str) -> Store:
        limit()  # Refuse a bad limit now, and not in the middle of a measurement.
        return cls(root() / name)

    def get(self, key: str) -> Arrays | None:
        """The entry, or None if it is missing or damaged."""
        return cache_format.read(entry_path(self.folder, key)) or None

    def put(self, key: str, arrays: Arrays) -> None:
        _write(entry_path(self.folder, key), arrays)

    def get_batch(self, keys: Iterable[str]) -> Iterator[tuple[str, Array]]:
        """Yield those of these entries that ``put_batch`` stored and that are whole, each with its key.

        What other processes have stored since this one first looked is found only while it holds the lock.
        """
        for path, wanted in _index(self.folder / BATCHES).by_file(keys).items():
            yield from cache_format.read(path, wanted).items()

    def mark_used(self, keys: Iterable[str]) -> None:
        """Put off the eviction of these entries of batches, as reading them would."""
        for path in _index(self.folder / BATCHES).by_file(keys):
            cache_format.mark_used(path)

    def put_batch(self, entries: Arrays) -> None:
        """Store each array under its key, in place of any older one. Hold the lock."""
        path = self.folder / BATCHES / f"{time.time_ns():016x}{uuid.uuid4().hex[-14:]}"  # The names sort by age.
        _write(path, entries)
        _index(path.parent).add(path, entries)

    def cached(self, key: object, compute: Callable[[], Arrays]) -> Arrays:
        name = digest(key)
        if (arrays := self.get(name)) is None:
            self.put(name, arrays := compute())
        return arrays

    def cached_json(self, key: object, compute: Callable[[], Any]) -> Any:
        arrays = self.cached(key, lambda: {"json": np.frombuffer(json.dumps(compute()).encode(), np.uint8)})
        return json.loads(arrays["json"].tobytes())

    def cached_encrypted(self, key: object, compute: Callable[[], Any]) -> Any:
        """Like ``cached_json``, but store the value encrypted, for text that must not be readable in the cache.

        The encryption key is derived from ``key``, which must contain the prompts that the text came from.
        """

        def encrypt() -> Arrays:
            return {"sealed": encrypted(np.frombuffer(json.dumps(compute()).encode(), np.uint8), key)}

        return json.loads(encrypted(self.cached(("sealed", key), encrypt)["sealed"], key).tobytes())

    def get_json(self, key: object) -> Any:
        arrays = self.get(digest(key))
        return arrays and json.loads(arrays["json"].tobytes())

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Lock the folder while entries are computed, so that two processes do not run the same forward pass."""
        with ExitStack() as stack:
            with suppress(OSError):  # If the lock file cannot be written, neither can entries, so go on without it.
                self.folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self.folder / "lock"))
            _index(self.folder / BATCHES).refresh()
            yield


class NoStore(Store):
    """A store that caches nothing: every lookup misses and every write is discarded."""

    def get(self, key: str) -> None:
        return None

    def put(self, key: str, arrays: Arrays) -> None:
        pass

    def get_batch(self, keys: Iterable[str]) -> Iterator[tuple[str, Array]]:
        yield from ()

    def mark_used(self, keys: Iterable[str]) -> None:
        pass

    def put_batch(self, entries: Arrays) -> None:
        pass

    @contextmanager
    def lock(self) -> Iterator[None]:
        yield


class _BatchIndex:
    """Which file of a folder holds the latest entry for each key. The file may have been evicted since."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._files: dict[str, Path] = {}
        self._names: set[str] = set()
        self._changed: int | None = None
        self.refresh()

    def by_file(self, keys: Iterable[str]) -> dict[Path, list[str]]:
        found = defaultdict(list)
        for key in keys:
            if path := self._files.get(key):
                found[path].append(key)
        return found

    def add(self, path: Path, keys: Iterable[str]) -> None:
        """Note a file that this process wrote under the store's lock, so that the folder need not be listed again."""
        with self._lock, suppress(OSError):
            self._note(path, keys)
            self._changed = self._folder.stat().st_mtime_ns

    def refresh(self) -> None:
        with self._lock, suppress(OSError):
            if (changed := self._folder.stat().st_mtime_ns) != self._changed:
                for path in sorted(self._folder.glob("[!.]*")):
                    if path.name not in self._names:
                        self._note(path, cache_format.names_in(path))
                self._changed = changed

    def _note(self, path: Path, keys: Iterable[str]) -> None:
        self._names.add(path.name)
        self._files |= dict.fromkeys(keys, path)


_index = lru_cache(maxsize=32)(_BatchIndex)


def _write(path: Path, arrays: Arrays) -> None:
    content = cache_format.encode(arrays)
    try:
        if make_room(len(content)):
            write_atomically(path, content, durable=False)
    except OSError as error:
        _warn_unwritable(root(), error.strerror)


@cache
def _warn_unwritable(folder: Path, cause: str) -> None:
    advice = "Going on without it, which is slower. PROBECLAIMS_CACHE moves it."
    log.warning("%s", redacted(f"The cache in {folder} cannot be written: {cause}. {advice}"))
