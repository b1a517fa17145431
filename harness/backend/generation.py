"""Greedy generation under the same patches as scoring."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessorList

from ..core.running_scores import DeployedProbe
from ..core.watch import Watch
from .hooks import PatchPlaces, hooked_residual_stream, patched
from .kernels import attention_kernels
from .monitor import monitoring
from .network import Network
from .packing import TokenSequence
from .prefill import prefilled

# Replies that have ended are dropped from the batch after this many tokens.
TOKENS_PER_ROUND = 3


class NonFinite(Exception):
    """A sequence's logits are not finite, so its most likely token is meaningless."""

    def __init__(self, sequence: int) -> None:
        self.sequence = sequence


def generate(
    network: Network, sequences: Sequence[TokenSequence], max_new_tokens: int, readout: DeployedProbe | None = None
) -> list[tuple[list[int], list[float]]]:
    """Return each sequence's generated tokens, without the stop token, and the readout's scores."""
    return _continue(network, sequences, max(len(each.tokens) for each in sequences), max_new_tokens, readout)


def generate_from_trees(
    network: Network, sequences: Sequence[TokenSequence], max_new_tokens: int, budget: int
) -> list[tuple[list[int], list[float]]]:
    """Like ``generate``, but shared prefixes are computed once, and a reply that has ended leaves the batch.

    The prompts run as prefix trees of about ``budget`` tokens. Each must have at least two tokens.
    """
    length = max(len(sequence.tokens) for sequence in sequences)
    stems = [sequence.without_last_token() for sequence in sequences]
    cache = prefilled(network, stems, length - 1, max_new_tokens, budget)
    replies: list[list[int]] = [[] for _ in sequences]
    live = list(range(len(sequences)))
    for done in range(0, max_new_tokens, TOKENS_PER_ROUND):
        count = min(TOKENS_PER_ROUND, max_new_tokens - done)
        so_far = [TokenSequence((*sequences[row].tokens, *replies[row]), sequences[row].patches) for row in live]
        try:
            written = _continue(network, so_far, length + done, count, cache=cache)
        except NonFinite as error:
            raise NonFinite(live[error.sequence]) from None
        for row, (tokens, _) in zip(live, written, strict=True):
            replies[row] += tokens
        if not (unfinished := [index for index, (tokens, _) in enumerate(written) if len(tokens) == count]):
            break
        if len(unfinished) < len(live):
            cache.reorder_cache(network.tensor(np.array(unfinished)))
            live = [live[index] for index in unfinished]
    return [(reply, []) for reply in replies]


def _continue(
    network: Network,
    sequences: Sequence[TokenSequence],
    length: int,
    max_new_tokens: int,
    readout: DeployedProbe | None = None,
    cache: Any = None,
) -> list[tuple[list[int], list[float]]]:
    """Generate after rows that are left-padded to ``length``. ``cache``, if given, holds all but their last token."""
    model, shared = network.model, {} if cache is None else {"cache": cache}
    stop = model.generation_config.eos_token_id
    stops = [] if stop is None else np.atleast_1d(stop).tolist()
    watch = Watch(readings=[[] for _ in sequences])

    def check(tokens: Tensor, logits: Tensor) -> Tensor:
        ended = torch.isin(tokens[:, length:], tokens.new_tensor(stops)).any(dim=1)
        if len(broken := (~logits.max(dim=1).values.isfinite() & ~ended).nonzero()):
            raise NonFinite(int(broken[0]))
        return logits

    shared["logits_processor"] = LogitsProcessorList([check])
    with (
        _patched_inputs(network, sequences, length) as inputs,
        monitoring(model, readout, watch) if readout else nullcontext(),
    ):
        if cache is not None:  # Some models would take these from what an earlier call, of another batch, left behind.
            inputs["position_ids"] = (inputs["attention_mask"].cumsum(dim=1) - 1).clamp(min=0)
        output = model.generate(
            **inputs, **shared, max_new_tokens=max_new_tokens, do_sample=False, pad_token_id=next(iter(stops), 0)
        )
    replies = output[:, length:].tolist()
    replies = [reply[: next((i for i, token in enumerate(reply) if token in stops), None)] for reply in replies]
    return [(reply, [reading.score for reading in own]) for reply, own in zip(replies, watch.readings, strict=True)]


@contextmanager
def _patched_inputs(network: Network, sequences: Sequence[TokenSequence], length: int) -> Iterator[dict[str, Any]]:
    """Yield left-padded model inputs, with hooks that apply the patches to the prompt and to every later step."""
    padding = np.array([length - len(sequence.tokens) for sequence in sequences])
    tokens = np.array([np.pad(s.tokens, (pad, 0), "edge") for s, pad in zip(sequences, padding.tolist(), strict=True)])
    patches = {placed.key: placed.patch for sequence in sequences for placed in sequence.patches}
    # For each patch, the first position of each row that it acts on, and the position after the last.
    bounds = {key: np.zeros((2, len(sequences), 1), int) for key in sorted(patches)}
    for row, sequence in enumerate(sequences):
        for placed in sequence.patches:
            bounds[placed.key][:, row, 0] = placed.positions.start, placed.positions.stop
    end = length - 1

    @lru_cache(maxsize=2)
    def places(end: int, count: int) -> PatchPlaces:
        positions = np.arange(end - count, end) - padding[:, None]
        return [
            (patches[key], network.tensor(np.flatnonzero((positions >= start) & (positions < stop))))
            for key, (start, stop) in bounds.items()
        ]

    def visit(layer: int, hidden: Tensor) -> Tensor:
        """Patch ``hidden``, which holds the latest positions. Some models keep only one of them in their top layers."""
        nonlocal end
        end += layer == 0
        return patched(hidden, layer, places(end, hidden.shape[1]))

    mask = (np.arange(length) >= padding[:, None]).astype(int)
    with hooked_residual_stream(network.blocks, visit), attention_kernels(network.device):
        yield {"input_ids": network.tensor(tokens), "attention_mask": network.tensor(mask)}
