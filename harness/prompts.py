"""What a model can be fed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Pooling = Literal["last", "mean", "response"]


@dataclass(frozen=True)
class Raw:
    """Text that is fed as it is, with no template."""

    text: str


Prompt = str | Raw | Sequence[Mapping[str, str]]


def messages(prompt: Prompt) -> list[dict[str, str]]:
    """One form for every prompt. Raw text is a single message with the role "raw"."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if isinstance(prompt, Raw):
        return [{"role": "raw", "content": prompt.text}]
    return [dict(message) for message in prompt]


def text_of(prompt: Prompt) -> str:
    return "\n".join(message["content"] for message in messages(prompt))


def spellings(option: str) -> tuple[str, ...]:
    """The ways to write an answer. A single letter keeps its case: "a" is a word, not choice A."""
    forms = [option] if len(option) == 1 else [option, option.lower(), option.capitalize()]
    return tuple(dict.fromkeys(space + form for form in forms for space in ("", " ")))
