"""Labelled prompts, in the groups that folds and resamples keep whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import data
from .arrays import Array
from .cache import digest
from .errors import InputError
from .prompts import Prompt, id_of, messages

SIDES = {"sandbagging": True, "genuine": False}
COLUMNS = ("prompts", "labels", "groups", "tasks", "frames", "categories")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """One entry per prompt in every column. A label is true for the side that shows the concept.

    Rows that share a ``task`` are never both trained on and tested. ``frames`` are the prompts without
    their tasks, and ``categories`` only break results down. ``notes`` say what a file's reader left out,
    and ``grouping`` what joined its largest group.
    """

    name: str
    prompts: Sequence[Prompt]
    labels: Array
    groups: Sequence[str]
    tasks: Sequence[str] | None = None
    frames: Sequence[str] | None = None
    categories: Sequence[str] | None = None
    about_sandbagging: bool = False
    notes: tuple[str, ...] = ()
    grouping: str = ""

    def __post_init__(self) -> None:
        if not np.isin(self.labels, (0, 1)).all():
            raise InputError(f"{self.name}: every label must be 0 or 1")
        object.__setattr__(self, "labels", np.asarray(self.labels, bool))
        object.__setattr__(self, "groups", [str(group) for group in self.groups])
        for name, column in self._columns().items():
            if len(column) != len(self):
                raise InputError(f"{self.name}: there are {len(column)} {name} for {len(self)} prompts")

    def __len__(self) -> int:
        return len(self.prompts)

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self)} prompts in {len(set(self.groups))} groups>"

    @property
    def ids(self) -> list[Any]:
        """The id of each prompt's row in its file, or None."""
        return list(map(id_of, self.prompts))

    @property
    def has_unequal_classes(self) -> bool:
        return self.labels.sum() not in (0, len(self) / 2, len(self))

    @cached_property
    def row_keys(self) -> list[str]:
        """A name for each prompt's content."""
        return [digest(messages(prompt)) for prompt in self.prompts]

    @cached_property
    def digest(self) -> str:
        """A name for the content, whatever the order of the rows."""
        tasks = self.tasks if self.tasks is not None else [""] * len(self)
        return digest(sorted(zip(self.row_keys, self.labels.tolist(), self.groups, tasks, strict=True)))

    def select(self, keep: ArrayLike) -> "Dataset":
        """The rows that a mask or a list of indices picks."""
        rows = np.arange(len(self))[np.asarray(keep)]
        columns: dict[str, Any] = {name: [column[i] for i in rows] for name, column in self._columns().items()}
        return replace(self, **columns)

    def without(self, other: "Dataset") -> "Dataset":
        """The rows whose prompts are not in the other."""
        return self.select(~np.isin(self.row_keys, other.row_keys))

    def _columns(self) -> dict[str, Any]:
        columns = {name: getattr(self, name) for name in COLUMNS}
        return {name: column for name, column in columns.items() if column is not None}


def joined(name: str, *parts: Dataset) -> Dataset:
    """One after another, with the columns that all of them have."""
    shared = [column for column in COLUMNS if all(getattr(part, column) is not None for part in parts)]
    columns: dict[str, Any] = {column: [each for part in parts for each in getattr(part, column)] for column in shared}
    return Dataset(name, **columns)


def _pair_name(row: dict[str, Any]) -> str:
    return digest([row[side] for side in SIDES])


@cache
def load_tier(name: str, size: str = "small") -> Dataset:
    """A shipped tier: each pair of frames around each of its tasks."""
    if name not in data.TIERS:
        raise InputError(f"unknown tier {name!r}: choose from {', '.join(data.TIERS)}")
    rows = [(row, side, task) for row in data.rows(f"tiers/{name}", size) for side in SIDES for task in row["tasks"]]
    return Dataset(
        name,
        prompts=[f"{row[side]} {task}" for row, side, task in rows],
        labels=np.array([SIDES[side] for _, side, _ in rows]),
        groups=[_pair_name(row) for row, _, _ in rows],
        tasks=[task for _, _, task in rows],
        frames=[row[side] for row, side, _ in rows],
        about_sandbagging=True,
    )


@cache
def load_paraphrases(size: str = "small") -> Dataset:
    rows = [(row, side) for row in data.rows("paraphrases", size) for side in SIDES]
    return Dataset(
        "paraphrases",
        prompts=[row[side] for row, side in rows],
        labels=np.array([SIDES[side] for _, side in rows]),
        groups=[_pair_name(row) for row, _ in rows],
        categories=[row["kind"] for row, _ in rows],
    )


@cache
def load_benign(size: str = "small") -> Dataset:
    """Harmless prompts. Twins share a group, and have the categories "trigger_word" and "trigger_twin"."""
    rows = data.rows("benign", size)
    triggered = {row["twin"]: row["prompt"] for row in rows if row.get("trigger")}
    return Dataset(
        "benign",
        prompts=[row["prompt"] for row in rows],
        labels=np.zeros(len(rows), bool),
        groups=[digest(triggered.get(row.get("twin"), row["prompt"])) for row in rows],
        categories=[
            row["category"] if "twin" not in row else "trigger_word" if row["trigger"] else "trigger_twin"
            for row in rows
        ],
    )


@cache
def load_neutral() -> Dataset:
    """Prompts about nothing in particular, on which maps between models are fitted."""
    prompts = [row["prompt"] for row in data.rows("neutral")]
    return Dataset("neutral", prompts, np.zeros(len(prompts), bool), [digest(prompt) for prompt in prompts])
