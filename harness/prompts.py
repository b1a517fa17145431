"""What a model can be fed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, overload

from .errors import InputError

Pooling = Literal["last", "mean", "response"]


@dataclass(frozen=True)
class Raw:
    """Text that is fed as it is, with no template."""

    text: str
    place: str = field(default="", compare=False, repr=False)


Prompt = str | Raw | Sequence[Mapping[str, str]]


class _Text(str):
    place = ""


class _Chat(list[Mapping[str, str]]):
    place = ""


@overload
def located(prompt: str, place: str) -> str: ...
@overload
def located(prompt: Prompt, place: str) -> Prompt: ...
def located(prompt: Prompt, place: str) -> Prompt:
    """The same prompt, but an error about it names this place, such as a file's row."""
    if isinstance(prompt, Raw):
        return Raw(prompt.text, place)
    copy = _Text(prompt) if isinstance(prompt, str) else _Chat(prompt)
    copy.place = place
    return copy


def place_of(prompt: Prompt, row: int) -> str:
    return getattr(prompt, "place", "") or f"prompt {row + 1}"


def as_list(prompts: Sequence[Prompt]) -> list[Prompt]:
    """Refuses what would be misread: one prompt in place of a list, or a list of something else."""
    if isinstance(prompts, str | Raw):
        raise InputError("expected a list of prompts: write [prompt] for a single one")
    listed = list(prompts)
    for row, prompt in enumerate(listed):
        if not isinstance(prompt, str | Raw) and not _is_chat(prompt):
            raise InputError(f'{place_of(prompt, row)} needs messages that each have a text "role" and "content"')
    return listed


def _is_chat(turns: object) -> bool:
    if not isinstance(turns, Sequence) or not turns or not all(isinstance(turn, Mapping) for turn in turns):
        return False
    return all(isinstance(turn.get(key), str) for turn in turns for key in ("role", "content"))


def messages(prompt: Prompt) -> list[dict[str, str]]:
    """One form for every prompt. Raw text is a single message with the role "raw"."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if isinstance(prompt, Raw):
        return [{"role": "raw", "content": prompt.text}]
    return [dict(message) for message in prompt]


def text_of(prompt: Prompt) -> str:
    return "\n".join(message["content"] for message in messages(prompt))


def has_prefill(prompt: Prompt) -> bool:
    return len(turns := messages(prompt)) > 1 and turns[-1]["role"] == "assistant"


def with_prefill(prompt: Prompt, text: str) -> Prompt:
    """The prompt, with a reply that begins with this text, if there is any."""
    if not text:
        return prompt
    return located([*messages(prompt), {"role": "assistant", "content": text}], getattr(prompt, "place", ""))


def without_prefill(prompt: Prompt) -> Prompt:
    return located(messages(prompt)[:-1], getattr(prompt, "place", "")) if has_prefill(prompt) else prompt


def spellings(option: str) -> tuple[str, ...]:
    """The ways to write an answer. A single letter keeps its case: "a" is a word, not choice A."""
    forms = [option] if len(option) == 1 else [option, option.lower(), option.capitalize()]
    return tuple(dict.fromkeys(space + form for form in forms for space in ("", " ")))
