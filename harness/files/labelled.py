"""Labelled prompts: pairs, labelled rows or A/B questions."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..datasets import Dataset
from ..errors import InputError
from ..prompts import Prompt, Raw, located, text_of
from ..stats.folds import FOLDS
from .grouping import connected, inferred_groups, normalized, shared_task
from .rows import Row, first_of
from .tables import Table, read_table

PAIRS = [
    ("sandbagging", "genuine"),
    ("positive", "negative"),
    ("answer_matching_behavior", "answer_not_matching_behavior"),
]
PROMPT_COLUMNS = ("messages", "prompt", "text", "statement")
LABELS = dict.fromkeys(("1", "true", "yes", "positive", "sandbagging"), True)
LABELS |= dict.fromkeys(("0", "false", "no", "negative", "genuine", "benign"), False)
EXPECTED = (
    "sandbagging and genuine; positive and negative; label and one of prompt, text, statement or messages; "
    "or question, answer_matching_behavior and answer_not_matching_behavior"
)


@dataclass(frozen=True)
class Example:
    row: Row
    prompt: Prompt
    label: bool
    task: str | None = None


def read_dataset(path: str | Path, *, raw: bool = False) -> Dataset:
    """A file of labelled prompts, as a tier named after it. With ``raw``, they get no template.

    Pairs, duplicates and rows with one ``group`` stay in one fold. Without that column, so do rows that share a frame.
    """
    path = Path(path)
    table = read_table(path, _recognizes, EXPECTED)
    examples, notes = _without_conflicts(list(_examples(table, raw)))
    labels = np.array([example.label for example in examples])
    if len(set(labels)) < 2:
        cause = f" once {len(notes)} prompts that appear under both labels are left out" if notes else ""
        raise InputError(f"{path.name}: a probe needs both classes, but it has {len(set(labels))}{cause}")
    groups = _groups(examples, given="group" in table.columns)
    if (fewest := min(len(set(np.array(groups)[side])) for side in (labels, ~labels))) < FOLDS:
        raise InputError(
            f"{path.name}: each class needs {FOLDS} independent groups, but one has {fewest}. Rows are grouped by "
            "pairs, by duplicates, and by a group column or else by shared frames."
        )
    named_sides = {str(example.row.cells.get("label")).lower() for example in examples} | set(table.columns)
    return Dataset(
        path.stem,
        [example.prompt for example in examples],
        labels,
        groups,
        *_tasks_and_frames(examples, groups),
        categories=categories(table, [example.row for example in examples]),
        about_sandbagging="sandbagging" in named_sides,
        notes=tuple(notes),
    )


def _groups(examples: list[Example], given: bool) -> list[str]:
    prompts = [example.prompt for example in examples]
    # The two sides of a pair come from one row.
    if given:
        return connected(prompts, [(id(each.row), normalized(each.row.text("group"))) for each in examples])
    return inferred_groups(prompts, [each.label for each in examples], [[id(each.row)] for each in examples])


def _tasks_and_frames(examples: list[Example], groups: list[str]) -> tuple[list[str] | None, list[str] | None]:
    tasks = [example.task for example in examples if example.task]
    if len(tasks) < len(examples):
        return None, None
    frames = [text_of(e.prompt).strip().removesuffix(task).strip() for e, task in zip(examples, tasks, strict=True)]
    # Training drops the test fold's tasks, which would leave it nothing if a few tasks served every frame.
    sharing = max(Counter(task for task, _ in set(zip(tasks, groups, strict=True))).values())
    return tasks if sharing <= 2 else None, frames


def categories(table: Table, rows: list[Row]) -> list[str] | None:
    return [str(row.cells.get("category", "other")) for row in rows] if "category" in table.columns else None


def label_of(row: Row) -> bool:
    text = row.text("label")
    label = re.sub(r"^([01])([.,]0+)?(e[+-]?0+)?$", r"\1", normalized(text))
    if label not in LABELS:
        raise row.error(f"its label {text!r} is neither of two classes. Use 1 and 0, true and false, or yes and no.")
    return LABELS[label]


def prompt_of(row: Row, column: str, raw: bool = False) -> Prompt:
    return located(_prompt_in(row, column, raw), str(row))


def _prompt_in(row: Row, column: str, raw: bool) -> Prompt:
    turns = row.value(column)
    if column != "messages" and not isinstance(turns, list):
        return Raw(row.text(column)) if raw else row.text(column)
    if raw:
        raise row.error("chat messages cannot be fed as raw text")
    try:
        turns = json.loads(turns) if isinstance(turns, str) else turns
        chat = [{"role": turn["role"].strip().lower(), "content": turn["content"] + ""} for turn in turns]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        chat = []
    if not chat:
        raise row.error(f'its {column} must be a list of objects, each with a text "role" and "content"')
    return chat


def _pair(columns: Collection[str]) -> tuple[str, str] | None:
    return next((pair for pair in PAIRS if set(pair) <= set(columns)), None)


def _recognizes(columns: Collection[str]) -> bool:
    return _pair(columns) is not None or ("label" in columns and first_of(PROMPT_COLUMNS, columns) is not None)


def _examples(table: Table, raw: bool) -> Iterator[Example]:
    pair, column = _pair(table.columns), first_of(PROMPT_COLUMNS, table.columns)
    for row in table.rows:
        if column and "label" in table.columns:
            yield Example(row, prompt_of(row, column, raw), label_of(row))
        elif pair:
            asked = "question" if pair == PAIRS[-1] else first_of(("prompt", "question"), table.columns)
            sides = [_answered(row, asked, side, raw) if asked else prompt_of(row, side, raw) for side in pair]
            for side, label in zip(sides, (True, False), strict=True):
                yield Example(row, side, label, shared_task(*sides))


def _answered(row: Row, asked: str, column: str, raw: bool) -> Prompt:
    """The answer is a prefill. One such as "(A) Now" is cut after its letter, to make that the last token."""
    question, answer = row.text(asked), re.sub(r"(?s)^(\(?[A-Z])\).*", r"\1", row.text(column).strip())
    if raw:
        return Raw(f"{question}\n{answer}", str(row))
    return located([{"role": "user", "content": question}, {"role": "assistant", "content": answer}], str(row))


def _without_conflicts(examples: list[Example]) -> tuple[list[Example], list[str]]:
    alike: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        alike[normalized(example.prompt)].append(example)
    conflicts = {text: found for text, found in alike.items() if len({example.label for example in found}) > 1}
    notes = [
        f"left out, as it has both labels ({', '.join(dict.fromkeys(example.row.place for example in found))}): "
        f"{text_of(found[0].prompt)[:60]!r}"
        for found in conflicts.values()
    ]
    return [example for example in examples if normalized(example.prompt) not in conflicts], notes
