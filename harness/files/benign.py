"""Harmless prompts, for false positives."""

from pathlib import Path

import numpy as np

from ..datasets import Dataset
from .grouping import connected, normalized
from .labelled import PROMPT_COLUMNS, categories, label_of, prompt_of
from .tables import first_of, read_table

COLUMNS = (*PROMPT_COLUMNS, "instruction")


def read_benign(path: str | Path) -> Dataset:
    """A column of prompts, and optionally a ``category`` and a ``group``."""
    path = Path(path)
    table = read_table(path, lambda columns: bool(first_of(COLUMNS, columns)), f"one of {', '.join(COLUMNS)}")
    for row in table.rows:
        if "label" in row.cells and label_of(row):
            raise row.error("its label says that it is not benign")
    prompts = [prompt_of(row, str(first_of(COLUMNS, table.columns))) for row in table.rows]
    links = [[("group", normalized(row.text("group")))] if "group" in row.cells else [] for row in table.rows]
    labels = np.zeros(len(prompts), bool)
    return Dataset(path.name, prompts, labels, connected(prompts, links), categories=categories(table, table.rows))
