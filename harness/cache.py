"""A content-addressed store of arrays, which several processes can share."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from filelock import FileLock
from platformdirs import user_cache_path

from .arrays import Array, Arrays


def digest(*parts: object) -> str:
    """A name for JSON-like content."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def array_digest(array: Array) -> str:
    return digest(array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).hexdigest())


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, even if the writer is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(4)


@dataclass(frozen=True)
class Store:
    """One folder of the cache. An entry is a checksum followed by safetensors."""

    folder: Path

    @classmethod
    def named(cls, name: str) -> "Store":
        root = os.environ.get("PROBECLAIMS_CACHE") or user_cache_path("probeclaims")
        return cls(Path(root).expanduser().absolute() / name)

    def get(self, key: str) -> Arrays | None:
        """The entry, or None if it is missing or damaged."""
        try:
            content = self._path(key).read_bytes()
        except FileNotFoundError:
            return None
        payload = content[4:]
        return safetensors.numpy.load(payload) if payload and content[:4] == _checksum(payload) else None

    def put(self, key: str, arrays: Arrays) -> None:
        payload = safetensors.numpy.save({name: np.asarray(a, order="C") for name, a in arrays.items()})
        write_atomically(self._path(key), _checksum(payload) + payload)

    def remember(self, key: object, compute: Callable[[], Arrays]) -> Arrays:
        name = digest(key)
        if (arrays := self.get(name)) is None:
            self.put(name, arrays := compute())
        return arrays

    def remember_json(self, key: object, compute: Callable[[], Any]) -> Any:
        arrays = self.remember(key, lambda: {"json": np.frombuffer(json.dumps(compute()).encode(), np.uint8)})
        return json.loads(arrays["json"].tobytes())

    def lock(self) -> FileLock:
        """Held while entries are computed, so that two processes do not make the same pass."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "lock")

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:]
