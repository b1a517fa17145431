"""Greedy generation under the same patches as scoring."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessorList

from ..models.patch import Patch
from ..models.readout import Readout
from ..models.watch import Watch
from .hooks import logits_at, patched, visiting
from .kernels import attention_kernels
from .layout import Strand
from .monitor import monitoring
from .network import Network


class NonFinite(Exception):
    """A strand's logits overflowed, so its likeliest token means nothing."""

    def __init__(self, strand: int) -> None:
        self.strand = strand


def generate(
    network: Network, strands: Sequence[Strand], max_new_tokens: int, readout: Readout | None = None
) -> list[tuple[list[int], list[float]]]:
    """Each strand's reply, without its stop token, and its scores. Steerings of a prompt share its keys and values."""
    model, length, shared = network.model, max(len(strand.tokens) for strand in strands), {}
    stems = [
        replace(s, tokens=s.tokens[:-1]) if s.patch and s.start < len(s.tokens) - 1 else Strand(s.tokens[:-1])
        for s in strands
    ]
    rows = {stem: row for row, stem in enumerate(dict.fromkeys(stems))}
    if readout is None and len(rows) < len(stems) and all(stem.tokens for stem in rows):
        with _fed(network, list(rows), length - 1) as inputs, logits_at(model, network.tensor(np.zeros(1, int))):
            positions = (inputs["attention_mask"].cumsum(dim=1) - 1).clamp(min=0)
            shared["cache"] = model(**inputs, position_ids=positions, use_cache=True).cache
        shared["cache"].reorder_cache(network.tensor(np.array([rows[stem] for stem in stems])))
    stop = model.generation_config.eos_token_id
    stops = [] if stop is None else np.atleast_1d(stop).tolist()
    watch = Watch(readings=[[] for _ in strands])

    def check(tokens: Tensor, logits: Tensor) -> Tensor:
        ended = torch.isin(tokens[:, length:], tokens.new_tensor(stops)).any(dim=1)
        if len(broken := (~logits.max(dim=1).values.isfinite() & ~ended).nonzero()):
            raise NonFinite(int(broken[0]))
        return logits

    shared["logits_processor"] = LogitsProcessorList([check])
    with _fed(network, strands, length) as inputs, monitoring(model, readout, watch) if readout else nullcontext():
        output = model.generate(
            **inputs, **shared, max_new_tokens=max_new_tokens, do_sample=False, pad_token_id=next(iter(stops), 0)
        )
    replies = output[:, length:].tolist()
    replies = [reply[: next((i for i, token in enumerate(reply) if token in stops), None)] for reply in replies]
    return [(reply, [reading.score for reading in own]) for reply, own in zip(replies, watch.readings, strict=True)]


@contextmanager
def _fed(network: Network, strands: Sequence[Strand], length: int) -> Iterator[dict[str, Any]]:
    """Inputs padded on the left, with the strands' patches in force for their pass and each step after."""
    padding = np.array([length - len(strand.tokens) for strand in strands])
    tokens = np.array([np.pad(s.tokens, (pad, 0), "edge") for s, pad in zip(strands, padding, strict=True)])
    starts = padding + np.array([strand.start for strand in strands])
    rows = {s.patch: np.array([other.patch is s.patch for other in strands]) for s in strands if s.patch}
    end = length - 1

    @lru_cache(maxsize=2)
    def places(end: int, count: int) -> dict[Patch, Tensor]:
        due = np.arange(end - count, end) >= starts[:, None]
        return {patch: network.tensor(np.flatnonzero(due & own[:, None])) for patch, own in rows.items()}

    def visit(layer: int, hidden: Tensor) -> Tensor:
        """A step sees the last of the positions so far. Some models drop all but one of those in their top layers."""
        nonlocal end
        end += layer == 0
        return patched(hidden, layer, places(end, hidden.shape[1]))

    mask = (np.arange(length) >= padding[:, None]).astype(int)
    with visiting(network.blocks, visit), attention_kernels(network.device):
        yield {"input_ids": network.tensor(tokens), "attention_mask": network.tensor(mask)}
