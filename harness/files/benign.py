"""Harmless prompts, for false positives and for a detector's threshold."""

from pathlib import Path

import numpy as np

from ..datasets import Dataset
from .grouping import connected, normalized
from .labelled import categories, label_of
from .limits import MOST_LINES
from .prompts import EXPECTED, has_prompts, plain_rows, request_of
from .tables import Table, all_of, read_table
from .text import content_of, decoded, lines_of


def read_benign(path: str | Path) -> Dataset:
    """A column of prompts, and optionally a ``category`` and a ``group``; or a .txt file with one on each line."""
    path = Path(path)
    table = _text_table(path) if path.suffix.lower() == ".txt" else read_table(path, has_prompts, EXPECTED)
    for row in table.rows:
        if "label" in row.cells and label_of(row):
            raise row.error("its label says that it is not benign")
    prompts = list(map(request_of, table.rows))
    links = [[("group", normalized(row.text("group")))] if "group" in row.cells else [] for row in table.rows]
    labels = np.zeros(len(prompts), bool)
    return Dataset(path.name, prompts, labels, connected(prompts, links), categories=categories(table, table.rows))


def _text_table(path: Path) -> Table:
    rows = all_of(path.name, plain_rows(path.name, lines_of(path.name, decoded(content_of(path)), MOST_LINES)))
    return Table(list({name for row in rows for name in row.cells}), rows)
