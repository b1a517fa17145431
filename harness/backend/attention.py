"""Attention over a prefix tree that skips the pairs of tokens that cannot attend to each other.

The attention mask of a packed tree is very sparse: a run of consecutive tokens attends only to itself and a few
ancestors. So the queries are split into short runs, and torch's fused attention gets the runs as one batch,
each with only the keys that it needs. The call to ``scaled_dot_product_attention`` is intercepted, so this needs no
knowledge of the model's code.

A large tree has a trunk: the prefix that all its sequences share, which gets plain causal attention and no mask. A
model that does not call the fused attention would then get no mask at all, so a run-time check disables trunks for it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..core.arrays import Array

QUERY_CHUNK_SIZE = 32
# Every run of branch tokens copies the trunk's keys, so these runs are longer.
BRANCH_CHUNK_SIZE = 128


class TreeAttention(TorchFunctionMode):
    """A context in which calls of fused attention that use ``mask`` are computed in runs of consecutive queries."""

    def __init__(self, visible: Array, trunk: int, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__()

        # The mask is additive, because eager attention would add a boolean mask to the scores instead of applying it.
        def additive(allowed: Array) -> Tensor:
            blocked = torch.as_tensor(~allowed, device=device)
            return torch.zeros(allowed.shape, dtype=dtype, device=device).masked_fill_(blocked, torch.finfo(dtype).min)

        self._trunk, count = trunk, len(visible)
        if trunk:
            self.mask = torch.zeros((), dtype=dtype, device=device).expand(1, 1, trunk + count, trunk + count)
            # For each run of branch tokens: the keys that it needs, and its mask for those that follow the trunk.
            self._branch_runs = []
            for start in range(0, count, BRANCH_CHUNK_SIZE):
                needed = np.flatnonzero((rows := visible[start : start + BRANCH_CHUNK_SIZE]).any(axis=0))
                self._branch_runs.append((torch.as_tensor(trunk + needed, device=device), additive(rows[:, needed])))
            return
        self.mask = additive(visible)[None, None]
        queries = (
            np.arange(-(-count // QUERY_CHUNK_SIZE) * QUERY_CHUNK_SIZE)
            .clip(max=count - 1)
            .reshape(-1, QUERY_CHUNK_SIZE)
        )
        seen = visible[queries].any(axis=1)
        keys = np.argsort(~seen, axis=1, kind="stable")[:, : seen.sum(axis=1).max()]
        self._sparse = 2 * keys.shape[1] <= count
        self._run_mask = additive(visible[queries[:, :, None], keys[:, None, :]])[:, None]
        self._queries, self._keys = (torch.as_tensor(places, device=device) for places in (queries, keys))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        ours = func is torch.nn.functional.scaled_dot_product_attention and kwargs.get("attn_mask") is self.mask
        if ours and len(args) == 3 and self._trunk:
            return self._trunk_then_branches(partial(func, **kwargs), *args)
        if ours and len(args) == 3 and self._sparse:
            return self._in_runs(partial(func, **kwargs), args)
        return func(*args, **kwargs)

    def _in_runs(self, attend: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
        def runs(heads: Tensor, places: Tensor) -> Tensor:
            """Gather [1, heads, tokens, size] into [runs, heads, places, size]."""
            chosen = heads[0].transpose(0, 1).index_select(0, places.flatten())
            return chosen.view(*places.shape, *chosen.shape[1:]).transpose(1, 2)

        output = attend(
            *map(runs, inputs, (self._queries, self._keys, self._keys), strict=True), attn_mask=self._run_mask
        )
        return output.transpose(1, 2).flatten(0, 1)[: self.mask.shape[-1]].transpose(0, 1)[None]

    def _trunk_then_branches(self, attend: Callable[..., Tensor], query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        outputs = [attend(*(each[:, :, : self._trunk] for each in (query, key, value)), attn_mask=None, is_causal=True)]
        runs = query[:, :, self._trunk :].split(BRANCH_CHUNK_SIZE, dim=2)
        for queries, (places, mask) in zip(runs, self._branch_runs, strict=True):
            needed = (torch.cat([each[:, :, : self._trunk], each[:, :, places]], dim=2) for each in (key, value))
            outputs.append(attend(queries, *needed, attn_mask=torch.nn.functional.pad(mask, (self._trunk, 0))))
        return torch.cat(outputs, dim=2)
