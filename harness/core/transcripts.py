"""A whole conversation as the detector reads it: every part is plain text, and every token is traced to its turn."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from .arrays import Array
from .conversations import Message, text_in
from .prompts import Prompt, messages

TOOL_RESULT = "Tool result:\n"
# Attention takes time with the square of the length, so even a model with a longer context reads this much at once.
MAX_SEGMENT_TOKENS = 8192
OVERLAP_TOKENS = 256


@dataclass(frozen=True)
class Turn:
    """One message's role, and all of its text: the tools on offer, reasoning, content and tool calls."""

    role: str
    text: str


@dataclass(frozen=True, eq=False)
class Transcript:
    """A tokenized conversation.

    Attributes:
        prompt: The plain messages that were rendered.
        turns: One entry for each of the original messages.
        tokens: The token ids.
        owners: Each token's turn. The chat template's own tokens belong to the turn before them, or else to the first.
        offsets: Each token's start and end in its turn's text, as [tokens, 2]. They are equal for the template's own.
    """

    prompt: Prompt = field(repr=False)
    turns: list[Turn]
    tokens: tuple[int, ...] = field(repr=False)
    owners: Array = field(repr=False)
    offsets: Array = field(repr=False)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def is_text(self) -> Array:
        """For each token, whether it comes from a turn's text, and not from the chat template."""
        return np.asarray(self.offsets[:, 1] > self.offsets[:, 0])

    def first(self, count: int) -> Transcript:
        """The transcript with only its first ``count`` tokens."""
        return replace(self, tokens=self.tokens[:count], owners=self.owners[:count], offsets=self.offsets[:count])

    def segments(self, context: int | None) -> Iterator[tuple[tuple[int, ...], range]]:
        """Yield token sequences that fit in ``context``, each with the positions that its last tokens newly cover.

        Each later one begins as the transcript does, and repeats the end of the one before, so that no sentence is cut.
        """
        size = min(context or MAX_SEGMENT_TOKENS, MAX_SEGMENT_TOKENS)
        overlap = min(OVERLAP_TOKENS, size // 4)
        opening = self.tokens[: min(int(self.is_text.argmax()), overlap)]
        yield self.tokens[:size], range(min(size, len(self)))
        for start in range(size, len(self), step := size - overlap - len(opening)):
            yield opening + self.tokens[start - overlap : start + step], range(start, min(start + step, len(self)))


def turns_in(prompt: Prompt) -> list[Turn]:
    turns = []
    for message in messages(prompt):
        tools = [json.dumps(tool["function"], ensure_ascii=False) for tool in message.get("tools", ())]
        text = "\n".join([*tools, text_in(message)])
        turns.append(Turn(message["role"], text if message["role"] == "raw" else text.strip()))
    return turns


def plain_messages(turns: list[Turn], with_system: bool) -> list[Message]:
    """Return messages that any chat template takes: the user and the assistant in turn, after a system prompt.

    Many templates have no place for tools, and others drop earlier reasoning, but a detector must read all of it.
    """
    found: list[Message] = []
    for turn in turns:
        is_kept = turn.role in ("assistant", "raw") or (turn.role == "system" and with_system and not found)
        role, text = turn.role if is_kept else "user", TOOL_RESULT * (turn.role == "tool") + turn.text
        if found and found[-1]["role"] == role:
            found[-1]["content"] += "\n\n" + text
        else:
            found.append({"role": role, "content": text})
    return found
