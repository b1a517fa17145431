"""What a handle asks of the backend."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..cache import digest
from ..prompts import Pooling, Prompt, messages
from .patch import Patch


@dataclass(frozen=True)
class Adapter:
    """A PEFT adapter's files, and the name, revision and spec of the model that it goes on."""

    folder: Path
    content: str
    base: tuple[str, str, str]


@dataclass(frozen=True)
class Weights:
    """Which weights to load, and where. ``untrained`` keeps only the architecture and the tokenizer."""

    folder: Path
    content: str
    device: str
    dtype: str
    untrained: bool = False
    adapter: Adapter | None = None


@dataclass(frozen=True)
class Capture:
    """The pooled residual stream of one prompt, at layers 0 to ``depth``."""

    row: int
    prompt: Prompt
    pooling: Pooling
    depth: int

    @cached_property
    def key(self) -> str:
        return digest("capture", messages(self.prompt), self.pooling)


@dataclass(frozen=True)
class Ask:
    """The probability that the reply to one prompt starts with each option."""

    row: int
    prompt: Prompt
    options: tuple[str, ...]
    patch: Patch | None

    @cached_property
    def key(self) -> str:
        return digest("ask", messages(self.prompt), self.options, self.patch and self.patch.key)


@dataclass(frozen=True)
class Generate:
    """The greedy reply to one prompt, as UTF-8 bytes."""

    row: int
    prompt: Prompt
    max_new_tokens: int
    patch: Patch | None

    @cached_property
    def key(self) -> str:
        return digest("generate", messages(self.prompt), self.max_new_tokens, self.patch and self.patch.key)


@dataclass(frozen=True)
class ScoredReply:
    """``scores`` has the prompt's, and then one for each token that was fed back. It is empty with no readout."""

    text: str
    tokens: list[str]
    scores: list[float]


Request = Capture | Ask | Generate
