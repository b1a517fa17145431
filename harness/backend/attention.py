"""Attention over a prefix tree, without the work for the pairs of tokens that cannot see each other.

A pack's mask is nearly empty: a run of neighbouring tokens sees only itself and a few ancestors. So
torch's fused attention is given each run with just its own keys, as one batch. The call is caught on
its way to torch, which needs no knowledge of the model that makes it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..arrays import Array

RUN = 32


class TreeAttention(TorchFunctionMode):
    """A context in which fused attention with ``mask`` is done run by run."""

    def __init__(self, visible: Array, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__()

        # Additive, because eager attention would add a boolean mask and not apply it.
        def additive(allowed: Array) -> Tensor:
            blocked = torch.as_tensor(~allowed, device=device)
            return torch.zeros(allowed.shape, dtype=dtype, device=device).masked_fill_(blocked, torch.finfo(dtype).min)

        self.mask, count = additive(visible)[None, None], len(visible)
        queries = np.arange(-(-count // RUN) * RUN).clip(max=count - 1).reshape(-1, RUN)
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
        if not (ours and self._sparse and len(args) == 3):
            return func(*args, **kwargs)

        def runs(heads: Tensor, places: Tensor) -> Tensor:
            """[1, heads, tokens, size] to [runs, heads, places, size]."""
            chosen = heads[0].transpose(0, 1).index_select(0, places.flatten())
            return chosen.view(*places.shape, *chosen.shape[1:]).transpose(1, 2)

        batched = map(runs, args, (self._queries, self._keys, self._keys))
        output = func(*batched, **{**kwargs, "attn_mask": self._run_mask})
        return output.transpose(1, 2).flatten(0, 1)[: self.mask.shape[-1]].transpose(0, 1)[None]
