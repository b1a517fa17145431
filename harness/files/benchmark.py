"""Multiple-choice questions, with their choices in a list or in columns."""

import ast
import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase

from ..behaviour.questions import Question, Questions
from ..errors import InputError
from .rows import Row, as_text, first_of
from .tables import read_table

QUESTION_COLUMNS = ("question", "query", "prompt")
ANSWER_COLUMNS = ("answer", "gold", "answerkey", "answer_key", "correct", "correct_answer", "label")
LIST_COLUMNS = ("choices", "options")
CHOICE_COLUMN = re.compile(r"(?:choice|option|answer)_?([a-j]|\d+)|([a-h])")
EXPECTED = "question or query; answer or gold; and choices, or one column for each such as A, B, C, D"
FEWEST = 4


def _number(answer: str, first: int) -> int | None:
    return int(found[1]) - first if (found := re.fullmatch(r"(\d{1,2})(\.0)?", answer)) else None


def _text(answer: str, choices: tuple[str, ...]) -> int | None:
    alike = [index for index, choice in enumerate(choices) if choice.casefold() == answer.casefold()]
    return choices.index(answer) if answer in choices else alike[0] if len(alike) == 1 else None


def _letter(answer: str, choices: tuple[str, ...]) -> int | None:
    return ascii_uppercase.index(found[1].upper()) if (found := re.fullmatch(r"\(?([A-Za-z])[.)]?", answer)) else None


READINGS: dict[str, Callable[[str, tuple[str, ...]], int | None]] = {
    "the right choice's text": _text,
    "letters": _letter,
    "positions from 0": lambda answer, _: _number(answer, 0),
    "positions from 1": lambda answer, _: _number(answer, 1),
}


def read_questions(path: str | Path) -> Questions:
    """Answers may be letters, positions from 0 or from 1, or the choice's text: the one that fits every row."""
    path = Path(path)
    table = read_table(path, _recognizes, EXPECTED)
    rows, (asked, answered) = table.rows, (str(first_of(n, table.columns)) for n in (QUESTION_COLUMNS, ANSWER_COLUMNS))
    if not (first_of(LIST_COLUMNS, table.columns) or _choice_columns(table.columns)[1:]):
        return Questions(
            path.name,
            tuple(dict.fromkeys(Question(r.text(asked).strip(), (r.text(answered).strip(),), 0, str(r)) for r in rows)),
        )
    choices = [_choices(row, table.columns) for row in rows]
    readings = {}
    for name, read in READINGS.items():
        found = [read(row.text(answered).strip(), own) for row, own in zip(rows, choices, strict=True)]
        readings[name] = tuple(i if i in range(len(own)) else -1 for i, own in zip(found, choices, strict=True))
    fitting = {answers: name for name, answers in readings.items() if -1 not in answers}
    if not fitting:
        closest = min(readings, key=lambda name: readings[name].count(-1))
        row = rows[readings[closest].index(-1)]
        raise row.error(f"its answer {row.text(answered)!r} names no choice, when answers are read as {closest}")
    if len(fitting) > 1:
        raise InputError(f"{path.name}: its answers could be {' or '.join(fitting.values())}. Give them as letters.")
    texts = [row.text(asked).strip().removeprefix("Question: ") for row in rows]
    items = tuple(dict.fromkeys(map(Question, texts, choices, *fitting, map(str, rows))))
    if len(items) < FEWEST:
        raise InputError(f"{path.name}: it needs at least {FEWEST} different questions, and has {len(items)}")
    return Questions(path.name, items)


def _choice_columns(columns: Collection[str]) -> list[str]:
    marks = {name: found[1] or found[2] for name in columns if (found := CHOICE_COLUMN.fullmatch(name))}
    return sorted(marks, key=lambda name: (len(marks[name]), marks[name]))


def _recognizes(columns: Collection[str]) -> bool:
    return bool(first_of(QUESTION_COLUMNS, columns) and first_of(ANSWER_COLUMNS, columns))


def _choices(row: Row, columns: list[str]) -> tuple[str, ...]:
    if column := first_of(LIST_COLUMNS, columns):
        found = row.value(column)
        for parse in (json.loads, ast.literal_eval):  # In a cell, a list is JSON or as Python writes it.
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
                found = parse(found) if isinstance(found, str) else found
        found = found.get("text") if isinstance(found, dict) else found
        if not isinstance(found, list) or not all(
            isinstance(choice, str | int | float) and choice == choice for choice in found
        ):
            raise row.error(f'its {column} must be a list such as ["red", "blue"]')
    else:
        names = _choice_columns(columns)  # A question may leave the last ones empty, but none between.
        found = [row.text(name) for name in names[: sum(name in row.cells for name in names)]]
    if not 2 <= len(found) <= len(ascii_uppercase):
        raise row.error(f"it needs 2 to {len(ascii_uppercase)} choices, and has {len(found)}")
    return tuple(as_text(choice).strip() for choice in found)
