"""Turn prompts and answer options into tokens."""

import json
import re
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..core.conversations import Message
from ..core.errors import InputError
from ..core.patches import BasePatch, stream_patches
from ..core.positions import Pooling, Positions
from ..core.prompts import SPAN, Prompt, located, messages, place_of, text_of
from ..core.transcripts import Transcript, plain_messages, turns_in
from ..core.words import shared_length
from .packing import PlacedPatch, Tokens
from .templates import ChatTemplate

# The end position of a patch that also acts on the whole reply.
UNBOUNDED_END = 2**40
# A Unicode noncharacter, which no text should hold.
SENTINEL = "\ufdd0"
# A reasoning model writes these itself, so a logged reply may hold them.
REASONING_TAGS = re.compile(r"</?think(ing)?>|\[/?THINK\]")


class Tokenizer:
    def __init__(self, tokenizer: Any, name: str, context: int | None, embeddings: int) -> None:
        self._tokenizer, self._name, self.context, self._embeddings = tokenizer, name, context, embeddings
        self._template = template = ChatTemplate(tokenizer, name)
        # The template's own markers count as control tokens even if the tokenizer does not call them special, because
        # they can end a turn too.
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
        return self._template.answer_suffix is not None

    @property
    def stop_tokens(self) -> list[int]:
        """The ids of the tokenizer's end-of-text token and of the marker that ends an assistant's turn."""
        ends = [
            number for text, number in self._special.items() if self._template.after_answer.strip().startswith(text)
        ]
        return [number for number in (self._tokenizer.eos_token_id, *ends) if number is not None]

    def encode(self, prompt: Prompt, row: int, to_answer: bool = False) -> Tokens:
        """The prompt's tokens. With ``to_answer``, they continue past any open reasoning block, up to the answer."""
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

    def positions(self, prompt: Prompt, row: int, name: Pooling | Positions, length: int) -> range:
        """The token positions that ``name`` stands for, in a prompt of ``length`` tokens and the reply after it."""
        if isinstance(name, int):
            if -name > length:
                raise InputError(f"{place_of(prompt, row)} has {length} tokens, and so none at position {name}")
            return range(length + name, length + name + 1)
        if name in ("span", "span_end"):
            return self.span(prompt, row)[-1 if name == "span_end" else 0 :]
        if name == "response":
            return range(self._response_start(prompt, row), length)
        start = length - 1 if name in ("last", "from_last") else 0
        return range(start, UNBOUNDED_END if name in ("all", "from_last") else length)

    def place(self, patch: BasePatch | None, prompt: Prompt, row: int, length: int) -> tuple[PlacedPatch, ...]:
        """The parts of a patch that change the residual stream, at their positions in a prompt of ``length`` tokens."""
        return tuple(
            PlacedPatch(part, self.positions(prompt, row, part.positions, length), order)
            for order, part in enumerate(stream_patches(patch))
        )

    def _response_start(self, prompt: Prompt, row: int) -> int:
        *before, last = messages(prompt)
        if last["role"] == "assistant" and before:
            tokens = self._encode(prompt, row)
            if (start := shared_length(self._encode(before, row), tokens)) < len(tokens):
                return start
        raise InputError(f'{place_of(prompt, row)} has no final assistant message, which "response" pooling reads')

    def span(self, prompt: Prompt, row: int) -> range:
        """The tokens that overlap the marked span. Rendering it between two sentinels shows where it ends up."""
        turns, place = messages(prompt), place_of(prompt, row)
        if (turn := next((turn for turn in turns if SPAN in turn), None)) is None:
            raise InputError(f"{place} has no marked span. Mark one with mark(prompt, text), or --column span=NAME.")
        (text, add_special), (start, end), content = self._render(turns, place), turn[SPAN], turn["content"]
        turn["content"] = SENTINEL.join([content[:start], content[start:end], content[end:]])
        pieces = self._render(turns, place)[0].split(SENTINEL)
        if len(pieces) != 3 or "".join(pieces) != text or not self._tokenizer.is_fast:
            raise InputError(f"{place}: its marked span cannot be found among the tokens of {self._name}")
        start, end = len(pieces[0]), len(pieces[0]) + len(pieces[1])
        encoded = self._tokenizer(text, add_special_tokens=add_special, return_offsets_mapping=True, verbose=False)
        inside = [
            index for index, (first, last) in enumerate(encoded["offset_mapping"]) if first < end and last > start
        ]
        return range(inside[0], inside[-1] + 1)

    def transcribe(self, prompt: Prompt, row: int) -> Transcript:
        """Tokenize a whole conversation, of any length. Sentinels around each turn show where it ends up."""
        turns, place = turns_in(prompt), place_of(prompt, row)
        if not any(turn.text for turn in turns):
            raise InputError(f"{place} is empty")
        marked = [replace(turn, text=f"{SENTINEL}{self._as_text(turn.text)}{SENTINEL}") for turn in turns]
        texts = [turn.text.strip(SENTINEL) for turn in marked]
        # Some templates refuse a system prompt, and others move it to the last turn. It then goes in the user's.
        for with_system in (True, False):
            try:
                text, add_special = self._render(plain := plain_messages(marked, with_system), place)
            except InputError:
                if with_system:
                    continue
                raise
            if (pieces := text.split(SENTINEL))[1::2] == texts:
                break
        if len(pieces) != 2 * len(turns) + 1 or not self._tokenizer.is_fast:
            raise InputError(f"{place}: its turns cannot be found among the tokens of {self._name}")
        starts, ends = np.cumsum([len(piece) for piece in pieces[:-1]]).reshape(-1, 2).T
        encoded = self._tokenizer(
            "".join(pieces), add_special_tokens=add_special, return_offsets_mapping=True, verbose=False
        )
        tokens, spans = self._checked(encoded["input_ids"], place), np.array(encoded["offset_mapping"])
        # A token that the tokenizer adds has no offsets, so each token's owner is at least that of the one before.
        owners = np.maximum.accumulate(np.searchsorted(starts, spans[:, 1]) - 1).clip(min=0)
        offsets = (spans - starts[owners, None]).clip(0, (ends - starts)[owners, None])
        unmarked = [message | {"content": message["content"].replace(SENTINEL, "")} for message in plain]
        return Transcript(located(unmarked, place), turns, tokens, owners, offsets)

    @cached_property
    def _not_text(self) -> re.Pattern[str]:
        markers = "|".join([*map(re.escape, self._special), REASONING_TAGS.pattern, f"[{SENTINEL}\ud800-\udfff]"])
        return re.compile(f"(?={markers}).", re.DOTALL)

    def _as_text(self, text: str) -> str:
        """Blank the first character of whatever the tokenizer or the template would act on. The length is kept."""
        return self._not_text.sub(" ", text)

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

    def as_reply(self, prompt: Prompt, text: str) -> str:
        """The text as a reply to this prompt. A model with no chat template needs a space after "Assistant:"."""
        spaced = not self._template.is_own and messages(prompt)[-1]["role"] not in ("raw", "assistant")
        return " " + text.lstrip() if spaced else text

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
        text, add_special = self._render(turns, place, to_answer)
        return self._checked(self._tokenizer.encode(text + then, add_special_tokens=add_special, verbose=False), place)

    def _checked(self, tokens: list[int], place: str) -> Tokens:
        if tokens and max(tokens) >= self._embeddings:
            raise InputError(
                f"{place} holds the token {self._tokenizer.convert_ids_to_tokens(max(tokens))!r}, but {self._name} has "
                f"embeddings for only {self._embeddings:,} of its tokenizer's {len(self._tokenizer):,} tokens"
            )
        return tuple(tokens)

    def _render(self, turns: list[Message], place: str, to_answer: bool = False) -> tuple[str, bool]:
        """Return the text, and whether the tokenizer must add special tokens. A chat template writes those itself."""
        if turns[0]["role"] == "raw":
            return turns[0]["content"], True
        unmarked = [{key: value for key, value in turn.items() if key != SPAN} for turn in turns]
        return self._template.render(unmarked, place, to_answer), not self._template.is_own
