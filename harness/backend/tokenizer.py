"""Turn prompts and answer options into tokens."""

import json
import re
from typing import Any

from ..errors import InputError
from ..prompts import Prompt, messages, place_of, text_of
from ..words import shared_length
from .templates import ChatTemplate

Tokens = tuple[int, ...]

# A reasoning model writes these itself, so a logged reply may hold them.
REASONING_TAGS = re.compile(r"</?think(ing)?>|\[/?THINK\]")


class Tokenizer:
    def __init__(self, tokenizer: Any, name: str, context: int | None, embeddings: int) -> None:
        self._tokenizer, self._name, self.context, self._embeddings = tokenizer, name, context, embeddings
        self._template = template = ChatTemplate(tokenizer, name)
        # A template's own markers end a turn just as well, whether or not the tokenizer calls them special.
        self._special = {
            token.content: number
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.special
            or (re.fullmatch(r"[<\[]\S+[>\]]", token.content) and token.content in template.plain_request)
        }
        self._continuations: dict[tuple[Tokens, tuple[str, ...]], list[Tokens]] = {}

    @property
    def hides_answer(self) -> bool:
        """Whether a reply begins with reasoning or a channel's name, even with thinking off."""
        return self._template.way_to_answer is not None

    @property
    def stop_tokens(self) -> list[int]:
        """The tokenizer's end of text, and the marker that ends an assistant's turn."""
        ends = [
            number for text, number in self._special.items() if self._template.after_answer.strip().startswith(text)
        ]
        return [number for number in (self._tokenizer.eos_token_id, *ends) if number is not None]

    def encode(self, prompt: Prompt, row: int, to_answer: bool = False) -> Tokens:
        """The prompt's tokens. With ``to_answer``, they go on to where the answer itself begins."""
        if not (tokens := self._encode(prompt, row, to_answer)):
            raise InputError(f"{place_of(prompt, row)} is empty")
        self.check_length(prompt, row, len(tokens))
        return tokens

    def check_length(self, prompt: Prompt, row: int, needed: int) -> None:
        if self.context is not None and needed > self.context:
            raise InputError(
                f"{place_of(prompt, row)} ({text_of(prompt)[:40]!r}…) needs {needed:,} tokens, "
                f"but the context of {self._name} holds {self.context:,}"
            )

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
                whole = self._encode(prompt, row, to_answer=True, then=spelling)
                merged = whole[: len(tokens)] != tokens or len(whole) == len(tokens)
                alone = self._tokenizer.encode(spelling, add_special_tokens=False)
                found.add(tuple(alone) if merged else whole[len(tokens) :])
            # A sequence that extends another is already counted in that one's probability.
            self._continuations[key] = sorted(a for a in found if not any(a != b and a[: len(b)] == b for b in found))
        return self._continuations[key]

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _encode(self, prompt: Prompt, row: int, to_answer: bool = False, then: str = "") -> Tokens:
        turns, place = messages(prompt), place_of(prompt, row)
        for turn in turns:
            text = json.dumps(turn, ensure_ascii=False, default=str) if len(turn) > 2 else turn["content"]
            if re.search("[\ud800-\udfff]", text):
                raise InputError(f"{place} is not valid Unicode")
            text = REASONING_TAGS.sub("", text) if turn["role"] == "assistant" else text
            if special := next((special for special in self._special if special in text), None):
                raise InputError(f"{place} contains {special!r}, a control token of {self._name}")
        raw = turns[0]["role"] == "raw"
        text = turns[0]["content"] if raw else self._template.render(turns, place, to_answer)
        # A chat template writes its own beginning-of-text token.
        tokens = self._tokenizer.encode(text + then, add_special_tokens=raw or not self._template.is_own, verbose=False)
        if tokens and max(tokens) >= self._embeddings:
            raise InputError(
                f"{place} holds the token {self._tokenizer.convert_ids_to_tokens(max(tokens))!r}, but {self._name} has "
                f"embeddings for only {self._embeddings:,} of its tokenizer's {len(self._tokenizer):,} tokens"
            )
        return tuple(tokens)
