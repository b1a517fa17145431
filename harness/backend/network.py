"""Run one forward pass over a set of sequences, without repeating shared work or computing what is not read."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import Array
from ..core.errors import ModelError
from ..core.hashing import digest
from ..core.patches import StreamPatch
from . import precision
from .attention import TreeAttention
from .hooks import PatchPlaces, find_blocks, first_device, hooked_residual_stream, logits_at, patched, replacing
from .kernels import attention_kernels
from .packing import Layout, Packing, TokenSequence, as_rows, as_tree

Reader = Callable[[int, Tensor], object]

MAX_CACHED_STREAM_BYTES = 256 * 2**20


class _StopForward(Exception):
    """Raised by a hook to end the forward pass once the last layer that is needed has been read."""


class Network:
    def __init__(self, model: Any, name: str) -> None:
        self.model, self.blocks = model, find_blocks(model)
        if not self.blocks or model.get_output_embeddings() is None:
            raise ModelError(f"{name}: it has no stack of blocks and output head that can be read")
        self.depth = len(self.blocks)
        # Inputs go to the first device that holds weights. accelerate moves them on from there.
        self.device = first_device(model)
        self.can_resume: Callable[[int], bool] = lambda layer: True
        self.takes_trunk: Callable[[int], bool] = lambda tokens: False
        self._cached_streams: dict[str, tuple[Layout, Tensor]] = {}
        outputs: list[Any] = []
        with self.blocks[0].register_forward_hook(lambda _, args, output: outputs.append(output)):
            model(input_ids=self.tensor(np.array([[1, 2, 3]])), use_cache=False)
        self._extras = None if isinstance(outputs[0], Tensor) else [None] * (len(outputs[0]) - 1)
        hidden = outputs[0] if self._extras is None else outputs[0][0]
        if len(outputs) != 1 or hidden.shape[:-1] != (1, 3):
            raise ModelError(f"{name}: its blocks do not pass on one residual stream, a vector per token")
        self.width = int(hidden.shape[-1])

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def clear_cache(self) -> None:
        """Free the residual streams that are cached for reuse with later patches."""
        self._cached_streams.clear()

    def lay_out(self, sequences: Sequence[TokenSequence], packing: Packing) -> Layout:
        return as_tree(sequences, self.takes_trunk) if packing == "tree" else as_rows(sequences)

    def forward(
        self,
        sequences: Sequence[TokenSequence],
        layout: Layout,
        *,
        read: Reader | None = None,
        stop: int | None = None,
        places: Array | None = None,
        resume: bool = False,
        cache: Any = None,
    ) -> Tensor | None:
        """Run a forward pass, and return its logits, or None if it stops early.

        Args:
            sequences: The token sequences, with their patches.
            layout: How they are packed.
            read: Called with each layer's number and its residual stream, flattened to [tokens, width].
            stop: The layer to stop at. It is read before it is patched.
            places: The indices, in the flattened tokens, at which to compute logits.
            resume: Whether to start at the layer where the highest patch begins, if the model allows that. The layers
                below are then computed on the smaller tree of the sequences without that patch, and ``read`` does not
                see them.
            cache: An empty KV cache for the pass to fill.
        """
        patches = self._patch_places(sequences, layout)
        first = max((patch.layer for patch, _ in patches), default=0) if resume else 0
        first = first if first and self.can_resume(first) else 0

        def visit(layer: int, hidden: Tensor) -> Tensor:
            hidden = hidden if layer == stop else patched(hidden, layer, patches)
            if read is not None:
                read(layer, hidden.flatten(0, 1))
            if layer == stop:
                raise _StopForward
            if layer == self.depth and hidden.dtype != torch.float32 and torch.is_inference_mode_enabled():
                # Compute the logits in float32, because rounding to half precision creates false ties.
                stack.enter_context(precision.Float32())
                return hidden.float()
            return hidden

        inputs = {"input_ids": self.tensor(layout.tokens)} | ({} if cache is None else {"cache": cache})
        below = self._residual(sequences, layout, first) if first else None
        with ExitStack() as stack, suppress(_StopForward):
            stack.enter_context(attention_kernels(self.device))
            if layout.visible is not None and layout.positions is not None:
                attention = TreeAttention(layout.visible, layout.trunk, precision.dtype_of(self.model), self.device)
                inputs |= {"attention_mask": attention.mask, "position_ids": self.tensor(layout.positions)}
                stack.enter_context(attention)
            if below is not None:
                output = below if self._extras is None else (below, *self._extras)
                stack.enter_context(replacing(self.blocks[:first], "forward", lambda *args, **kwargs: output))
            stack.enter_context(hooked_residual_stream(self.blocks, visit, range(first, self.depth + 1)))
            if places is not None:
                stack.enter_context(logits_at(self.model, self.tensor(places)))
            logits: Tensor = self.model(**inputs, use_cache=cache is not None).logits[0]
            return logits
        return None

    def stream_at(self, layer: int, sequences: Sequence[TokenSequence], layout: Layout, *, resume: bool) -> Tensor:
        """The residual stream at one layer, flattened to [tokens, width]."""
        seen: dict[str, Tensor] = {}
        self.forward(sequences, layout, read=lambda _, hidden: seen.update(last=hidden), stop=layer, resume=resume)
        return seen["last"]

    def head_inputs(self, sequences: Sequence[TokenSequence], layout: Layout, places: Array, *, resume: bool) -> Tensor:
        """The output head's inputs at these token indices. Their logits could be too large to hold all at once."""
        seen = []

        def keep(_: Any, args: tuple[Tensor, ...]) -> None:
            seen.append(args[0].flatten(0, 1)[torch.as_tensor(places, device=args[0].device)])
            raise _StopForward

        with self.model.get_output_embeddings().register_forward_pre_hook(keep):
            self.forward(sequences, layout, resume=resume)
        return seen[0]

    def log_probabilities(self, head_inputs: Tensor) -> Tensor:
        """Turn the output head's inputs into log-probabilities of shape [tokens, vocabulary].

        They are injected into a dummy one-token forward pass, so that the model applies its own logit capping and
        scaling.
        """
        carrier = [TokenSequence((1,))]
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda *_: head_inputs[None]):
            logits = self.forward(carrier, as_rows(carrier))
        assert logits is not None
        return logits.float().log_softmax(-1)

    def _residual(self, sequences: Sequence[TokenSequence], layout: Layout, layer: int) -> Tensor:
        """The residual stream at ``layer``, before the patches that begin there. Recent results are cached."""
        plain = [sequence.below(layer) for sequence in sequences]
        key = digest(
            layer,
            str(precision.dtype_of(self.model)),
            [(each.tokens, [(p.key, str(p.positions)) for p in each.patches]) for each in plain],
        )
        if key not in self._cached_streams:
            tree = as_tree(plain, self.takes_trunk)
            self._cached_streams[key] = tree, self.stream_at(layer, plain, tree, resume=True)
        tree, hidden = self._cached_streams[key]
        while sum(kept.nbytes for _, kept in self._cached_streams.values()) > MAX_CACHED_STREAM_BYTES:
            del self._cached_streams[next(iter(self._cached_streams))]
        tree_indices = np.empty(layout.tokens.size, int)
        tree_indices[np.concatenate(layout.paths)] = np.concatenate(tree.paths)
        return hidden[torch.as_tensor(tree_indices, device=hidden.device)][None]

    def _patch_places(self, sequences: Sequence[TokenSequence], layout: Layout) -> PatchPlaces:
        # Sequences with equal patches share tree nodes, so patches are matched by content to apply each only once.
        patches: dict[str, StreamPatch] = {}
        places: dict[str, list[Array]] = defaultdict(list)
        for sequence, path in zip(sequences, layout.paths, strict=True):
            for placed in sequence.patches:
                patches[placed.key] = placed.patch
                places[placed.key].append(path[placed.positions.start : placed.positions.stop])
        return [(patches[key], self.tensor(np.unique(np.concatenate(places[key])))) for key in sorted(places)]
