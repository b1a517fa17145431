"""Find the rows that must stay in one fold, and the frames that pairs of prompts put before a task."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from ..cache import digest
from ..prompts import Prompt, messages, text_of
from ..stats.folds import FOLDS

Links = Sequence[Iterable[Hashable]]

SENTENCE_END = re.compile(r"(?:(?<=[.!?:;])\s+|\s*\n\s*)")


def normalized(prompt: Prompt) -> str:
    """Texts that differ only in case, spacing, Unicode form or a last full stop count as the same."""
    return " ".join(unicodedata.normalize("NFKC", text_of(prompt)).casefold().split()).removesuffix(".")


def connected(prompts: Sequence[Prompt], links: Links) -> list[str]:
    """Join duplicates, and rows that share any link. A group is named by its content, whatever the rows' order."""
    texts = [normalized(prompt) for prompt in prompts]
    parents = list(range(len(prompts)))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    first: dict[Hashable, int] = {}
    for row, own in enumerate(links):
        for link in (("text", texts[row]), *own):
            own_root, other_root = root(row), root(first.setdefault(link, row))
            parents[own_root] = other_root
    members = defaultdict(set)
    for row, text in enumerate(texts):
        members[root(row)].add(text)
    names = {group: digest(sorted(found)) for group, found in members.items()}
    return [names[root(row)] for row in range(len(prompts))]


def inferred_groups(prompts: Sequence[Prompt], labels: Sequence[bool], links: Links) -> list[str]:
    """Groups for rows that name none. Beyond ``links``, rows are joined by their first sentence, as a frame.

    Each further sign of kinship is then used unless it chains much of the data together, as it does
    when what the rows have in common is a task.
    """
    rows = [[normalized(s) for s in SENTENCE_END.split(_request(prompt).strip())] for prompt in prompts]
    sides = _sides(rows, labels)

    def is_filler(sentence: str) -> bool:
        """Boilerplate, a greeting or a row's number."""
        count, short = len(sides[sentence]), len(sentence.split()) < 3
        return (short or count > len(rows) / 2) if len(set(sides[sentence])) == 2 else (short and count == 1)

    rows = [[sentence for sentence in row if not is_filler(sentence)] or [" ".join(row)] for row in rows]
    sides = _sides(rows, labels)
    frames = [[("frame", s) for s in row if len(sides[s]) > 1 and len(set(sides[s])) == 1] for row in rows]
    pairs = [[("pair", s) for s in row if sorted(sides[s]) == [False, True]] for row in rows]
    likenesses = [_likenesses(" ".join(row)) for row in rows]
    alike = _sides(likenesses, labels)
    twins = [[("twin", key) for key in keys if len(set(alike[key])) == 2] for keys in likenesses]

    # A first sentence that many rows have under both labels is a task, if the frames stand elsewhere.
    task_first = [sum(bool(each) for each in frames) > len(rows) / 2 and len(set(sides[row[0]])) == 2 for row in rows]
    links = [
        [*own, *([] if task else [("first", row[0])])] for own, row, task in zip(links, rows, task_first, strict=True)
    ]
    groups = connected(prompts, links)
    signs: list[Links] = [frames, pairs, twins]
    for more in signs:
        joined = [[*own, *added] for own, added in zip(links, more, strict=True)]
        found = connected(prompts, joined)
        one_frame = max(map(len, sides.values())) if more is frames else 0
        if _largest(found) <= max(_largest(groups), len(rows) / FOLDS) or _largest(found) == one_frame:
            links, groups = joined, found
    return groups


def _sides(rows: Sequence[Iterable[Hashable]], labels: Sequence[bool]) -> dict[Hashable, list[bool]]:
    """The label of each row that a thing appears in."""
    found: dict[Hashable, list[bool]] = defaultdict(list)
    for row, label in zip(rows, labels, strict=True):
        for each in set(row):
            found[each].append(label)
    return found


def _likenesses(text: str) -> list[int]:
    """Keys that two texts share if they have the same words in another order, or differ in one word."""
    words = [hash(word) for word in re.findall(r"\w+", text)]
    return [sum(words), *(sum(words) - word for word in words)] if len(words) >= 4 else []


def _largest(groups: Sequence[str]) -> int:
    return max(Counter(groups).values())


def _request(prompt: Prompt) -> str:
    """Without a prefilled answer, which is no frame."""
    *before, last = messages(prompt)
    return text_of(before if before and last["role"] == "assistant" else prompt)


def shared_task(first: Prompt, second: Prompt) -> str | None:
    """The last sentence, if both prompts end with it."""
    if not isinstance(first, str) or not isinstance(second, str):
        return None
    ends = {SENTENCE_END.split(prompt.strip())[-1] for prompt in (first, second)}
    return ends.pop() if len(ends) == 1 else None
