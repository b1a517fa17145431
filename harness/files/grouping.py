"""Find the rows that must stay in one fold, and the frames that pairs of prompts put before a task."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from ..cache import digest
from ..prompts import Prompt, messages, text_of

SENTENCE_END = re.compile(r"(?:(?<=[.!?:;])\s+|\s*\n\s*)")


def normalized(prompt: Prompt) -> str:
    """Texts that differ only in case, spacing, Unicode form or a last full stop count as the same."""
    return " ".join(unicodedata.normalize("NFKC", text_of(prompt)).casefold().split()).removesuffix(".")


def connected(prompts: Sequence[Prompt], links: Sequence[Iterable[Hashable]]) -> list[str]:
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


def shared_frames(prompts: Sequence[Prompt], labels: Sequence[bool]) -> list[str]:
    """For each row, the sentence that stands for its frame.

    That is its first sentence, once boilerplate is dropped: sentences in most rows, under both labels.
    It is the last one instead if that is where rows of one label agree, as when the task comes first.
    Rows are never joined by their task, which would chain every frame into one group.
    """
    rows = [[normalized(s) for s in SENTENCE_END.split(_request(p).strip())] for p in prompts]
    counts = Counter((sentence, label) for row, label in zip(rows, labels, strict=True) for sentence in set(row))

    def is_boilerplate(sentence: str) -> bool:
        sides = counts[sentence, True], counts[sentence, False]
        return min(sides) > 0 and sum(sides) > len(rows) / 2

    rows = [[sentence for sentence in row if not is_boilerplate(sentence)] or [" ".join(row)] for row in rows]

    def share_that_gives_the_label_away(end: int) -> float:
        pairs = zip((row[end] for row in rows), labels, strict=True)
        return sum(counts[s, label] > 1 and not counts[s, not label] for s, label in pairs) / len(rows)

    end = -1 if share_that_gives_the_label_away(-1) > share_that_gives_the_label_away(0) + 0.25 else 0
    return [row[end] for row in rows]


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
