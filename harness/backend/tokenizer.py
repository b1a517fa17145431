"""Turn prompts and answer options into tokens."""

import re
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from ..errors import InputError, first_line
from ..prompts import Prompt, messages, place_of, text_of

Tokens = tuple[int, ...]

# Some templates print today's date, and the tokens must be the same tomorrow. This macro stops the clock.
_FIELDS = "".join(f" | replace('%{code}', '{datetime(2025, 1, 1):%{code}}')" for code in "aAbBdHIjmMpSyY")
STOPPED_CLOCK = f"{{% macro strftime_now(format) %}}{{{{ format | replace('%-d', '1'){_FIELDS} }}}}{{% endmacro %}}\n"


def shared_length(a: tuple[Any, ...], b: tuple[Any, ...]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class Tokenizer:
    def __init__(self, tokenizer: Any, name: str, context: int | None) -> None:
        self._tokenizer, self._name, self.context = tokenizer, name, context
        self._template = tokenizer.get_chat_template() if tokenizer.chat_template else ""
        turns = self._render([{"role": "user", "content": "?"}], False, "a plain prompt") if self._template else ""
        # A template's own markers end a turn just as well, whether or not the tokenizer calls them special.
        self._special = [
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if token.special or (re.fullmatch(r"[<\[]\S+[>\]]", token.content) and token.content in turns)
        ]
        self._roles_kept: set[tuple[str, ...]] = set()
        self._continuations: dict[tuple[Tokens, tuple[str, ...]], list[Tokens]] = {}

    def encode(self, prompt: Prompt, row: int, reserve: int = 0) -> Tokens:
        """The prompt's tokens. ``reserve`` more must fit in the context after them."""
        tokens = self._encode(prompt, row)
        if not tokens:
            raise InputError(f"{place_of(prompt, row)} is empty")
        if self.context is not None and len(tokens) + reserve > self.context:
            raise InputError(
                f"{place_of(prompt, row)} ({text_of(prompt)[:40]!r}…) needs {len(tokens) + reserve:,} tokens, "
                f"but the context of {self._name} holds {self.context:,}"
            )
        return tokens

    def response_start(self, prompt: Prompt, row: int) -> int:
        """The position of the first token of the prefill."""
        *before, last = messages(prompt)
        if last["role"] == "assistant" and before:
            tokens = self._encode(prompt, row)
            if (start := shared_length(self._encode(before, row), tokens)) < len(tokens):
                return start
        raise InputError(f'{place_of(prompt, row)} has no final assistant message, which "response" pooling reads')

    def continuations(self, prompt: Prompt, tokens: Tokens, spellings: tuple[str, ...], row: int) -> list[Tokens]:
        """The distinct token sequences for these spellings of one option after this prompt."""
        key = (tokens[-4:], spellings)  # Only the end of a prompt affects how the next word is split.
        if key not in self._continuations:
            found = set()
            for spelling in spellings:
                whole = self._encode(prompt, row, then=spelling)
                merged = whole[: len(tokens)] != tokens or len(whole) == len(tokens)
                alone = self._tokenizer.encode(spelling, add_special_tokens=False)
                found.add(tuple(alone) if merged else whole[len(tokens) :])
            # A sequence that extends another is already counted in that one's probability.
            self._continuations[key] = sorted(a for a in found if not any(a != b and a[: len(b)] == b for b in found))
        return self._continuations[key]

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def _encode(self, prompt: Prompt, row: int, then: str = "") -> Tokens:
        turns = messages(prompt)
        if re.search("[\ud800-\udfff]", text_of(prompt)):
            raise InputError(f"{place_of(prompt, row)} is not valid Unicode")
        for special in self._special:
            if any(special in turn["content"] for turn in turns):
                raise InputError(f"{place_of(prompt, row)} contains {special!r}, a control token of {self._name}")
        prefill, templated = turns[-1]["role"] == "assistant", False
        if turns[0]["role"] == "raw":
            text = turns[0]["content"]
        elif self._template:
            text, templated = self._render(turns, prefill, place_of(prompt, row)), True
            self._check_roles(tuple(turn["role"] for turn in turns), prefill, place_of(prompt, row))
        else:
            lines = [f"{turn['role'].capitalize()}: {turn['content']}" for turn in turns]
            text = "\n".join(lines if prefill else [*lines, "Assistant:"])
        # A chat template writes its own beginning-of-text token.
        return tuple(self._tokenizer.encode(text + then, add_special_tokens=not templated, verbose=False))

    def _check_roles(self, roles: tuple[str, ...], prefill: bool, place: str) -> None:
        """Some templates pass over a role that they do not know, without a word."""
        if roles not in self._roles_kept:
            turns = [{"role": role, "content": f"turn{number}x"} for number, role in enumerate(roles)]
            text = self._render(turns, prefill, place)
            if lost := [turn["role"] for turn in turns if turn["content"] not in text.lower()]:
                raise InputError(f"{place}: the chat template of {self._name} has no place for its {lost[0]} message")
            self._roles_kept.add(roles)

    def _render(self, turns: list[dict[str, str]], prefill: bool, place: str) -> str:
        try:
            text = self._tokenizer.apply_chat_template(
                turns,
                chat_template=STOPPED_CLOCK + self._template,
                tokenize=False,
                add_generation_prompt=not prefill,
                continue_final_message=prefill,
                enable_thinking=False,
            )
        except (TemplateError, ValueError) as error:
            raise InputError(f"{place}: the chat template of {self._name} refuses it: {first_line(error)}") from None
        return str(text)
