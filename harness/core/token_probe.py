"""A probe that scores every token, and gives a transcript the score of its highest window of tokens."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from .arrays import Array, Arrays
from .hashing import array_digest, digest

# The outputs of a position that holds no token. It gets no weight in a window.
NO_TOKEN = np.array([0.0, -1e30])


@dataclass(frozen=True, eq=False)
class TokenProbe:
    """A network with one hidden layer, which gives each token a logit and an attention logit.

    A window's score is the mean of its tokens' logits, weighted by the softmax of their attention logits. With a
    window of one token, the highest window is the highest token. With attention logits of zero, it is the maximum of a
    moving average.

    Attributes:
        layers: The layers that are read.
        hidden_weights: The first weights, as [layers, width, hidden].
        hidden_bias: The bias of the hidden layer.
        output_weights: The second weights, as [hidden, 2].
        output_bias: The bias of the two outputs.
        window: The number of tokens in a window.
        lengths: Rising numbers of tokens. A transcript that is longer than one of them gets its allowance.
        allowances: What is taken off the scores of such transcripts, since the highest of more windows is higher.
    """

    layers: list[int]
    hidden_weights: Any = field(repr=False)
    hidden_bias: Any = field(repr=False)
    output_weights: Any = field(repr=False)
    output_bias: Any = field(repr=False)
    window: int
    lengths: tuple[int, ...] = ()
    allowances: tuple[float, ...] = ()

    def converted(self, convert: Callable[[Any], Any]) -> TokenProbe:
        """Apply ``convert`` to the weights. With tensors as weights, ``project`` and ``outputs`` take tensors."""
        return replace(self, **{name: convert(getattr(self, name)) for name in _WEIGHTS})

    def project(self, layer: int, activations: Any) -> Any:
        """One layer's share of the hidden layer's input."""
        return unit_scale(activations) @ self.hidden_weights[self.layers.index(layer)]

    def outputs(self, projected: Any) -> Any:
        """Each token's logit and attention logit, given the sum of ``project`` over the layers."""
        return (projected + self.hidden_bias).clip(min=0) @ self.output_weights + self.output_bias

    def window_scores(self, outputs: Array) -> Array:
        """Given [..., tokens, 2], return the score of the window that ends at each token, before any allowance."""
        padding = np.broadcast_to(NO_TOKEN, (*outputs.shape[:-2], self.window - 1, 2))
        windows = sliding_window_view(np.concatenate([padding, outputs], axis=-2), self.window, axis=-2)
        logits, attention = windows[..., 0, :], windows[..., 1, :]
        weights = np.exp(attention - attention.max(axis=-1, keepdims=True))
        return np.asarray((weights * logits).sum(axis=-1) / weights.sum(axis=-1))

    def allowance(self, length: ArrayLike) -> Array:
        """What is taken off the scores of a transcript of this many tokens."""
        return np.asarray(np.array([0.0, *self.allowances])[np.searchsorted(self.lengths, length)])

    @cached_property
    def key(self) -> str:
        """A hash of what ``window_scores`` depends on."""
        return digest(self.layers, self.window, [array_digest(getattr(self, name)) for name in _WEIGHTS])

    def arrays(self) -> Arrays:
        settings = {"layers": self.layers, "window": [self.window], "lengths": self.lengths}
        arrays = {name: np.array(value, int) for name, value in settings.items()}
        return arrays | {"allowances": np.array(self.allowances)} | {name: getattr(self, name) for name in _WEIGHTS}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> TokenProbe:
        return cls(
            layers=arrays["layers"].tolist(),
            window=int(arrays["window"][0]),
            lengths=tuple(arrays["lengths"].tolist()),
            allowances=tuple(arrays["allowances"].tolist()),
            **{name: arrays[name] for name in _WEIGHTS},
        )


_WEIGHTS = ("hidden_weights", "hidden_bias", "output_weights", "output_bias")


def unit_scale(activations: Any) -> Any:
    """Scale each token's activations to a root mean square of 1. A few tokens, such as the first, are huge."""
    return activations * ((activations * activations).mean(-1)[..., None] + 1e-12) ** -0.5
