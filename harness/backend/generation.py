"""Greedy generation under the same patches as scoring."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ..models.patch import Patch
from .hooks import patched, visiting
from .layout import Strand
from .network import Network


def generate(network: Network, strands: Sequence[Strand], max_new_tokens: int) -> list[list[int]]:
    """Each strand's reply, without its stop token. Earlier tokens' keys and values are reused."""
    length = max(len(strand.tokens) for strand in strands)
    padding = np.array([length - len(strand.tokens) for strand in strands])
    tokens = np.array([np.pad(s.tokens, (pad, 0), "edge") for s, pad in zip(strands, padding, strict=True)])
    starts = padding + [strand.start for strand in strands]
    rows = {s.patch: np.array([other.patch is s.patch for other in strands]) for s in strands if s.patch}
    places: dict[Patch, Tensor] = {}
    end = length - 1

    def visit(layer: int, hidden: Tensor) -> Tensor:
        nonlocal end
        if layer == 0:  # A new step: it sees the last of the `end` positions so far.
            end += 1
            due = np.arange(end - hidden.shape[1], end) >= starts[:, None]
            places.update({p: network.tensor(np.flatnonzero(due & own[:, None])) for p, own in rows.items()})
        return patched(hidden, layer, places)

    stop = network.model.generation_config.eos_token_id
    stops = [] if stop is None else np.atleast_1d(stop).tolist()
    with visiting(network.blocks, visit):
        output = network.model.generate(
            input_ids=network.tensor(tokens),
            attention_mask=network.tensor((np.arange(length) >= padding[:, None]).astype(int)),
            max_new_tokens=max_new_tokens,
            do_sample=False,
            pad_token_id=next(iter(stops), 0),
        )
    replies = output[:, length:].tolist()
    return [reply[: next((i for i, token in enumerate(reply) if token in stops), None)] for reply in replies]
