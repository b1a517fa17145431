"""Check a model against plain forward passes before any shortcut is trusted.

A prefix tree is silently wrong past a sliding window, and with recurrent or convolutional layers or
ALiBi. Even padded rows are wrong when rotary embeddings depend on the batch's length. Models are not
told apart by name: each shortcut is tried, and kept if it changes no more than rounding does.

Every check runs in float32, whatever the model's precision. Half precision's own noise would hide a fault.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from ..core.patches import Patch
from .capacity import is_out_of_memory
from .generation import generate_from_trees
from .hooks import hooked_residual_stream, replacing
from .network import Network
from .packing import MAX_MASKED_TOKENS, Packing, PlacedPatch, Tokens, TokenSequence
from .precision import Float32

ROUNDING_FACTOR = 5.0
MIN_TOLERANCE = 1e-5
SHORT_LENGTH = 16


def is_causal(network: Network) -> bool:
    """Whether the activations at earlier positions are unaffected by later tokens."""
    head, tail, other = (_random_tokens(network, 4, seed) for seed in range(3))

    def with_another_end() -> bool:
        a, b = (_last_layer(network, [TokenSequence(head + end)], "single")[0][:4] for end in (tail, other))
        return not _relative_error(a, b) > MIN_TOLERANCE or not _relative_error(a, b) > _tolerance(
            network, TokenSequence(head + tail)
        )

    if with_another_end():  # NaN passes this check, because it is reported by a separate error.
        return True
    # Mixture-of-experts layers round differently depending on which other tokens go to the same expert.
    with _in_float32(network):
        return with_another_end()


def best_packing(network: Network, length: int, budget: int, wanted: Packing) -> Packing:
    """The fastest packing, up to the one ``wanted``, that is right for prompts of up to ``length`` tokens."""
    long, opening = TokenSequence(_random_tokens(network, length, seed=0)), min(SHORT_LENGTH, length) - 2
    if length > MAX_MASKED_TOKENS:
        # The long sequence's tail branches off the trunk after another branch, and must not attend to that branch.
        trials: dict[Packing, list[TokenSequence]] = {
            "tree": [TokenSequence(long.tokens[:-SHORT_LENGTH] + _random_tokens(network, SHORT_LENGTH, 1)), long]
        }
        # The short sequence's result is read from the long one's prefix. Packing it too would shorten the trunk.
        short = TokenSequence(long.tokens[:SHORT_LENGTH])
    else:
        short = TokenSequence(long.tokens[:2] + _random_tokens(network, opening, seed=1))
        # Some errors depend on distance within the packed input, so the short sequence goes at the end of a full batch.
        count = -(-budget // length) - 1
        filler = [
            TokenSequence(long.tokens[:2] + _random_tokens(network, length - 2, seed=2 + i)) for i in range(count)
        ]
        trials = {"tree": [*filler, long, short], "padded": [long, short]}
    for packing, pack in trials.items():
        if packing in (wanted, "padded") and _agrees(network, [long, short], pack, packing):
            return packing
    return "single"


def can_resume(network: Network, layer: int) -> bool:
    """Whether a forward pass can resume from the residual stream at ``layer`` alone.

    In some models it cannot, because later blocks also read earlier blocks' keys and values.
    """
    plain = TokenSequence(_random_tokens(network, SHORT_LENGTH, seed=0))
    unchanged = TokenSequence(
        plain.tokens, (PlacedPatch(Patch(layer, np.zeros(network.width)), range(SHORT_LENGTH // 2, SHORT_LENGTH)),)
    )
    with replacing([network], "can_resume", lambda _: True):
        return _agrees(network, [plain], [unchanged], "tree")


def takes_trunk(network: Network) -> bool:
    """Whether a tree's trunk can run without a mask. That works only if the model uses torch's fused attention."""
    # This scales attention by a token's index in the whole input, in steps that only trees with trunks can reach.
    if getattr(network.model.config.get_text_config(), "attn_temperature_tuning", False):
        return False
    stem = _random_tokens(network, SHORT_LENGTH, seed=0)
    sequences = [TokenSequence(stem + _random_tokens(network, 4, seed)) for seed in (1, 2)]
    with replacing([network], "takes_trunk", lambda _: True):
        return _agrees(network, sequences, sequences, "tree")


def generates_from_trees(network: Network) -> bool:
    """Whether generation can continue from the keys and values that a prefix tree left in a plain KV cache."""
    stem = _random_tokens(network, SHORT_LENGTH // 2, seed=0)
    sequences = [TokenSequence(stem + _random_tokens(network, count, seed=count)) for count in (2, 5)]

    def last_tokens() -> list[Tensor]:
        seen: list[Tensor] = []

        def keep(_: int, hidden: Tensor) -> Tensor:
            seen.append(hidden)
            return hidden

        with hooked_residual_stream(network.blocks, keep, [network.depth]):
            generate_from_trees(network, sequences, 1, 2 * SHORT_LENGTH)
        return list(seen[-1].float().cpu())

    return _matches_plain_passes(network, sequences, last_tokens)


def _agrees(
    network: Network, sequences: Sequence[TokenSequence], pack: Sequence[TokenSequence], packing: Packing
) -> bool:
    """Whether the sequences get the same activations in ``pack`` as alone. Each is a prefix of one in ``pack``."""

    def packed() -> list[Tensor]:
        tops = dict(zip((each.tokens for each in pack), _last_layer(network, pack, packing), strict=True))
        return [
            next(tops[tokens][: len(own)] for tokens in reversed(tops) if tokens[: len(own)] == own)
            for own in (sequence.tokens for sequence in sequences)
        ]

    return _matches_plain_passes(network, sequences, packed)


def _matches_plain_passes(
    network: Network, sequences: Sequence[TokenSequence], shortcut: Callable[[], list[Tensor]]
) -> bool:
    """Whether ``shortcut`` gives each sequence's last layer, at all of its tokens or at the final ones."""
    try:
        with _in_float32(network):
            found = shortcut()
            expected = [_last_layer(network, [sequence], "single")[0] for sequence in sequences]
            worst = np.max([_relative_error(a, b[-len(a) :]) for a, b in zip(found, expected, strict=True)])
            return bool(worst <= MIN_TOLERANCE or worst <= _tolerance(network, sequences[0], expected[0]))
    except Exception as error:  # Models that cannot take a shortcut fail in many ways.
        # Running out of memory says nothing about the model, so it must not be cached as a failed check.
        if is_out_of_memory(error):
            raise
        return False


def _in_float32(network: Network) -> AbstractContextManager[object]:
    return nullcontext() if network.model.dtype == torch.float32 else Float32()


def _random_tokens(network: Network, count: int, seed: int) -> Tokens:
    vocabulary = network.model.get_input_embeddings().weight.shape[0]
    return tuple(np.random.default_rng(seed).integers(vocabulary // 8, vocabulary // 2, count).tolist())


def _last_layer(network: Network, sequences: Sequence[TokenSequence], packing: Packing) -> list[Tensor]:
    """Each sequence's residual stream at the last layer, at every position."""
    layout = network.lay_out(sequences, packing)
    top = network.stream_at(network.depth, sequences, layout, resume=packing == "tree").float().cpu()
    return [top[path] for path in layout.paths]


def _tolerance(network: Network, sequence: TokenSequence, expected: Tensor | None = None) -> float:
    """The error to tolerate: a few times the model's own rounding noise.

    That noise is measured as the effect of perturbing the embeddings by float32's machine epsilon.
    """

    def nudge(layer: int, hidden: Tensor) -> Tensor:
        if layer > 0:
            return hidden
        noise = torch.randn(hidden.shape, generator=torch.Generator().manual_seed(0)).to(hidden)
        return hidden + hidden * noise * torch.finfo(torch.float32).eps

    if expected is None:
        expected = _last_layer(network, [sequence], "single")[0]
    with hooked_residual_stream(network.blocks, nudge):
        nudged = _last_layer(network, [sequence], "single")[0]
    return max(MIN_TOLERANCE, ROUNDING_FACTOR * _relative_error(nudged, expected))


def _relative_error(actual: Tensor, expected: Tensor) -> float:
    return float(((actual - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-30)).max())
