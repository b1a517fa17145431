"""The requests that a ``Model`` sends to the backend, and the description of the weights to run them on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .arrays import Array
from .errors import ModelError
from .hashing import digest, encrypted
from .patches import BasePatch
from .positions import Pooling
from .prompts import Prompt, messages, place_of
from .token_probe import TokenProbe

# The device name that spreads one model over all the GPUs, with accelerate placing its layers.
MULTI_GPU_DEVICE = "cuda:auto"
# No UTF-8 text holds this byte.
CUT_OFF = b"\xff"


@dataclass(frozen=True)
class Adapter:
    """A PEFT adapter's files. ``base`` is the name, revision and spec of its base model."""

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
    """A request for the pooled residual stream of one prompt, at layers 0 to ``depth``."""

    row: int
    prompt: Prompt
    pooling: Pooling
    depth: int

    @cached_property
    def key(self) -> str:
        return digest("capture", messages(self.prompt), self.pooling)


@dataclass(frozen=True)
class CaptureTokens:
    """A request for the residual stream at every token of a prompt, as [tokens, layers, width]. It is not cached.

    Attributes:
        tokens: The tokens to feed, if the prompt has been tokenized already.
        start: The first position to return.
        probe: A probe whose outputs are returned in place of the activations, as [tokens, 2].
    """

    row: int
    prompt: Prompt
    layers: tuple[int, ...]
    tokens: tuple[int, ...] = ()
    start: int = 0
    probe: TokenProbe | None = None


@dataclass(frozen=True)
class Options:
    """The candidate answers that may follow ``prefill`` in a reply.

    With ``any_spelling``, each text's probability is summed over its spellings. Otherwise it counts exactly as written.
    """

    texts: tuple[str, ...]
    prefill: str = ""
    any_spelling: bool = True


@dataclass(frozen=True)
class Ask:
    """A request for each option's log-probability as the reply to one prompt.

    A patch that acts on the reply also acts on the options' prefill.
    """

    row: int
    prompt: Prompt
    options: Options
    patch: BasePatch | None

    @cached_property
    def key(self) -> str:
        return digest("ask", messages(self.prompt), vars(self.options), self.patch and self.patch.key)


@dataclass(frozen=True)
class Likelihood:
    """A request for the log-probability of each of a prompt's own tokens, from the second on."""

    row: int
    prompt: Prompt
    patch: BasePatch | None

    @cached_property
    def key(self) -> str:
        return digest("likelihood", messages(self.prompt), self.patch and self.patch.key)


@dataclass(frozen=True)
class Divergence:
    """A request for KL(intact model ‖ patched model) of the prediction at each token that ``pooling`` names."""

    row: int
    prompt: Prompt
    patch: BasePatch | None
    pooling: Pooling

    @cached_property
    def key(self) -> str:
        return digest("divergence", messages(self.prompt), self.patch and self.patch.key, self.pooling)


class Reply(str):
    """A generated text. ``is_cut_off`` says that it reached the limit on its tokens before the model ended it."""

    is_cut_off = False

    @classmethod
    def from_array(cls, value: Array) -> Reply:
        reply = cls(value.tobytes().removesuffix(CUT_OFF).decode())
        reply.is_cut_off = value.tobytes().endswith(CUT_OFF)
        return reply


@dataclass(frozen=True)
class Generate:
    """A request for the greedy reply to one prompt, as UTF-8 bytes and then CUT_OFF if it was."""

    row: int
    prompt: Prompt
    max_new_tokens: int
    patch: BasePatch | None

    @cached_property
    def key(self) -> str:
        return digest(*self._content)

    def encrypted(self, reply: Array) -> Array:
        """Encrypt or decrypt a reply. The cache stores replies encrypted, because they may repeat their prompts."""
        return encrypted(reply, *self._content)

    @property
    def _content(self) -> tuple[object, ...]:
        return "generate", messages(self.prompt), self.max_new_tokens, self.patch and self.patch.key


@dataclass(frozen=True)
class ScoredReply:
    """A generated reply with a readout's scores.

    ``scores`` has the prompt's score, and then one for each generated token that was fed back into the model. It is
    empty if there was no readout.
    """

    text: str
    tokens: list[str]
    scores: list[float]


CachedRequest = Capture | Ask | Likelihood | Divergence | Generate
Request = CachedRequest | CaptureTokens
# The requests that one forward pass answered, each with its result.
type Results = Sequence[tuple[Request, Array]]


def non_finite(name: str, weights: Weights, request: Request) -> ModelError:
    return ModelError(
        f"{name}: {place_of(request.prompt, request.row)} gave a non-finite value in {weights.dtype}. "
        "The weights are damaged, or need float32."
    )
