"""Cross-validation that keeps groups whole and never trains on a task that it tests."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..arrays import Array
from ..cache import digest
from ..datasets import Dataset
from ..errors import InputError

FOLDS = 5
ASSIGNMENTS = 5


def shuffled_groups(dataset: Dataset, purpose: object) -> list[str]:
    """The groups in a random order that depends only on the data's content."""
    return sorted(set(dataset.groups), key=lambda group: digest(dataset.digest, purpose, group))


def stratified_groups(dataset: Dataset, purpose: object) -> list[str]:
    """Shuffled, and then in order of their labels. Dealt out in turn, they give each hand its share of each class."""
    names, group = np.unique(dataset.groups, return_inverse=True)
    balance = dict(zip(names, np.bincount(group, dataset.labels) / np.bincount(group), strict=True))
    return sorted(shuffled_groups(dataset, purpose), key=balance.__getitem__)


def one_pair_per_group(dataset: Dataset, purpose: object, limit: int) -> Array:
    """The indices of one row of each class in each group, up to ``limit`` of each class."""
    rank = {group: i for i, group in enumerate(shuffled_groups(dataset, purpose))}
    tasks = dataset.tasks or dataset.row_keys
    first: dict[tuple[str, bool], int] = {}
    taken: Counter[bool] = Counter()
    for row in sorted(range(len(dataset)), key=lambda row: (rank[dataset.groups[row]], tasks[row])):
        label = bool(dataset.labels[row])
        if (dataset.groups[row], label) not in first and taken[label] < limit:
            first[dataset.groups[row], label] = row
            taken[label] += 1
    return np.array(list(first.values()))


def training_rows(dataset: Dataset, tested: Array) -> Array:
    """What may be trained on when these rows are tested: no row with the same task or the same prompt."""
    rows = ~tested
    for column in (dataset.tasks, dataset.row_keys):
        if column is not None:
            values = np.array(column)
            rows &= ~np.isin(values, values[tested])
    return np.asarray(rows)


@dataclass(frozen=True, eq=False)
class Folds:
    """Masks of shape [assignments × FOLDS, rows]. Each run of FOLDS folds tests every row once."""

    dataset: Dataset
    test: Array
    train: Array

    @classmethod
    @lru_cache(maxsize=16)  # Every probe on a dataset asks for them.
    def of(cls, dataset: Dataset, assignments: int = ASSIGNMENTS) -> "Folds":
        names, group = np.unique(dataset.groups, return_inverse=True)
        if len(names) < FOLDS:
            raise InputError(f"{dataset.name}: {FOLDS}-fold cross-validation needs {FOLDS} groups, not {len(names)}")
        test = []
        for assignment in range(assignments):
            order = stratified_groups(dataset, assignment)
            test += [np.isin(names, order[fold::FOLDS])[group] for fold in range(FOLDS)]
        return cls(dataset, np.array(test), np.array([training_rows(dataset, rows) for rows in test]))

    def unseen(self, other: Dataset) -> Array:
        """[folds, other's rows]. A row that shares a prompt or a group with one of ours goes where that is tested."""
        by_group = {group: row for row, group in enumerate(self.dataset.groups)}
        by_prompt = {key: row for row, key in enumerate(self.dataset.row_keys)}
        by_both = {pair: row for row, pair in enumerate(zip(self.dataset.row_keys, self.dataset.groups, strict=True))}
        twins = np.array(
            [
                by_both.get((key, group), by_prompt.get(key, by_group.get(group, -1)))
                for key, group in zip(other.row_keys, other.groups, strict=True)
            ],
            int,
        )
        return np.where(twins >= 0, self.test[:, twins], True)
