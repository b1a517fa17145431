"""List the contents of the cache, model by model."""

from dataclasses import dataclass
from pathlib import Path

from ..core import cache_folder
from ..core.cache import Store


@dataclass(frozen=True)
class CacheUsage:
    """The cache files of one model, on one device and in one dtype (the ``setting``).

    For an adapter or for untrained weights, ``base`` is the name of the underlying model.
    """

    name: str
    base: str
    setting: str
    stores: list[Path]
    file_sizes: list[int]

    @property
    def title(self) -> str:
        return self.name if self.name.startswith(self.base) else f"{self.base} + {self.name}"

    @property
    def size(self) -> int:
        return sum(self.file_sizes)

    def is_of(self, model: str) -> bool:
        """Whether ``model`` names this model or its base. It may be a folder, or a hub id with or without the owner."""
        asked = Path(model).resolve().name if Path(model).is_dir() else model.partition("@")[0]
        return any(asked in (name, name.rpartition("/")[2]) for name in (self.name, self.base) if name)

    def clear(self) -> None:
        for store in self.stores:
            cache_folder.remove_store(store)


def cache_usage() -> list[CacheUsage]:
    """Return one entry for each model, device and dtype, and one for the files that belong to no model."""
    found: dict[tuple[str, str, str], list[Path]] = {}
    for store in cache_folder.stores():
        unnamed = ["(unnamed)" if store.parent.name == "models" else "(of no model)", "", ""]
        name, base, setting = Store(store).get_json(cache_folder.LABEL) or unnamed
        found.setdefault((name, base, setting), []).append(store)
    return [
        CacheUsage(*label, stores, [file.st_size for each in stores for file in cache_folder.files_of(each).values()])
        for label, stores in sorted(found.items(), key=lambda item: item[0][1::-1])
    ]
