"""Training data for a token-level probe. A label belongs to a bag of tokens, any of which may show it."""

from dataclasses import dataclass, replace

import numpy as np

from .arrays import Array


@dataclass(frozen=True)
class Aggregation:
    """How a window's tokens are combined: by their mean, or by the softmax of learned attention logits."""

    window: int
    attends: bool = False

    def __str__(self) -> str:
        if self.window == 1:
            return "the highest token"
        return f"the highest {'attention' if self.attends else 'mean'} over {self.window} tokens"


@dataclass(frozen=True, eq=False)
class TokenBags:
    """Labelled bags of tokens. A prefix that several transcripts share is stored once.

    Attributes:
        features: The activations, as [tokens, features].
        parents: For each token, the index of the token before it, or -1.
        bags: The token indices of each bag.
        labels: Each bag's label. In a positive bag some window should score high, and in a negative one none.
        rows: The transcript that each bag comes from.
    """

    features: Array
    parents: Array
    bags: list[Array]
    labels: Array
    rows: Array

    def select(self, keep: Array) -> TokenBags:
        bags = [bag for bag, is_kept in zip(self.bags, keep, strict=True) if is_kept]
        return replace(self, bags=bags, labels=self.labels[keep], rows=self.rows[keep])

    def windows(self, tokens: Array, size: int) -> Array:
        """The indices of the window that ends at each token, from its last token back, as [tokens, size]."""
        found = [tokens]
        while len(found) < size:
            found.append(np.where(found[-1] < 0, -1, self.parents[found[-1]]))
        return np.stack(found, axis=1)
