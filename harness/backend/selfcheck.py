"""Check a model against plain forward passes before any shortcut is trusted.

A prefix tree is silently wrong past a sliding window, and with recurrent or convolutional layers or
ALiBi. Even padded rows are wrong when rotary embeddings depend on the batch's length. Models are not
told apart by name: each shortcut is tried, and kept if it changes no more than rounding does.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..models.patch import Patch
from .capacity import is_out_of_memory
from .hooks import visiting
from .layout import Packing, Strand
from .network import Network
from .tokenizer import Tokens

ROUNDING_FACTOR = 5.0
FLOOR = 1e-5


def is_causal(network: Network) -> bool:
    """Whether earlier positions are blind to later tokens."""
    head, tail, other = (_random_tokens(network, 4, seed) for seed in range(3))
    a, b = (_top(network, [Strand(head + end)], "single")[0][:4] for end in (tail, other))
    return not _error(a, b) > _tolerance(network, Strand(head + tail))  # NaN has its own error.


def best_packing(network: Network, length: int, budget: int, wanted: Packing) -> Packing:
    """The fastest packing, up to the one ``wanted``, that is right for prompts of up to ``length`` tokens."""
    long = Strand(_random_tokens(network, length, seed=0))
    short = Strand(long.tokens[:2] + _random_tokens(network, min(14, length - 2), seed=1))
    # Some faults depend on distance within the pack, so the short strand comes at the end of a full one.
    filler = [
        Strand(long.tokens[:2] + _random_tokens(network, length - 2, seed=2 + i))
        for i in range(-(-budget // length) - 1)
    ]
    # A patch that changes nothing makes the tree resume from the middle, as real patches do.
    resumed = Strand(short.tokens, Patch(network.depth // 2, np.zeros(network.width)), len(short.tokens) // 2)
    expected = [_top(network, [strand], "single")[0] for strand in (long, short)]
    trials: dict[Packing, list[Strand]] = {"tree": [long, *filler, resumed], "padded": [long, short]}
    for packing, strands in list(trials.items())[list(trials).index(wanted) :]:
        try:
            first, *_, last = _top(network, strands, packing)
        except Exception as error:  # Models that cannot take a 4D mask fail in many ways.
            if is_out_of_memory(error):  # That says nothing of the model, and must not be remembered.
                raise
            continue
        worst = np.max([_error(first, expected[0]), _error(last, expected[1])])
        if worst <= FLOOR or worst <= _tolerance(network, long, expected[0]):
            return packing
    return "single"


def _random_tokens(network: Network, count: int, seed: int) -> Tokens:
    vocabulary = network.model.get_input_embeddings().weight.shape[0]
    return tuple(np.random.default_rng(seed).integers(vocabulary // 8, vocabulary // 2, count).tolist())


def _top(network: Network, strands: Sequence[Strand], packing: Packing) -> list[Tensor]:
    """Each strand's last layer, at every position."""
    layout = network.lay_out(strands, packing)
    top = network.stream_at(network.depth, strands, layout, resume=packing == "tree").float().cpu()
    return [top[path] for path in layout.paths]


def _tolerance(network: Network, strand: Strand, expected: Tensor | None = None) -> float:
    """A few times the effect of nudging the embeddings in their last digit: the model's own noise."""

    def nudge(layer: int, hidden: Tensor) -> Tensor:
        if layer > 0:
            return hidden
        noise = torch.randn(hidden.shape, generator=torch.Generator().manual_seed(0)).to(hidden)
        return hidden + hidden * noise * torch.finfo(hidden.dtype).eps

    if expected is None:
        expected = _top(network, [strand], "single")[0]
    with visiting(network.blocks, nudge):
        nudged = _top(network, [strand], "single")[0]
    return max(FLOOR, ROUNDING_FACTOR * _error(nudged, expected))


def _error(actual: Tensor, expected: Tensor) -> float:
    return float(((actual - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-30)).max())
