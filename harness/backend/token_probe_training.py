"""Fit token-level probes by multiple-instance learning. Several are fitted at once, on the same batches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..core.arrays import Array
from ..core.hashing import seeded
from ..core.token_bags import Aggregation, TokenBags

HIDDEN = 64
EPOCHS = 8
BATCH_BAGS = 32
LEARNING_RATE = 2e-2
WEIGHT_DECAY = 0.1
DROPOUT = 0.3
INPUT_DROPOUT = 0.5
TEMPERATURE = 0.3
# Smaller terms would give subnormal gradients, on which a CPU's matrix products are many times slower.
NEGLIGIBLE_LOSS = 1e-7
# If positives are rarer than this, as a user's few among the shipped negatives are, they are repeated.
MIN_POSITIVE_SHARE = 0.2


class Networks:
    """One small network for each aggregation."""

    def __init__(self, features: int, aggregations: Sequence[Aggregation], device: str) -> None:
        count, self._rng, self._device = len(aggregations), seeded("token probe"), device
        self._size = max(each.window for each in aggregations)
        self._is_outside = self._tensor(np.arange(self._size)[:, None] >= [each.window for each in aggregations])
        self._attends = self._tensor(np.array([each.attends for each in aggregations]))
        self._scale = features**-0.5
        arrays = (
            self._rng.normal(size=(features, count * HIDDEN)) * 0.1,
            np.zeros((count, HIDDEN)),
            self._rng.normal(size=(count, HIDDEN, 2)) * HIDDEN**-0.5,
            np.zeros((count, 2)),
        )
        self._weights = [self._tensor(array.astype(np.float32)).requires_grad_() for array in arrays]

    def fit(self, data: TokenBags) -> None:
        repeats = max(1, round(MIN_POSITIVE_SHARE / data.labels.mean()))
        bags = np.repeat(np.arange(len(data.bags)), np.where(data.labels, repeats, 1))
        batches = -(-len(bags) // BATCH_BAGS)
        optimizer = torch.optim.AdamW(self._weights, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, EPOCHS * batches)
        with torch.enable_grad():
            for _ in range(EPOCHS):
                for batch in np.array_split(self._rng.permutation(bags), batches):
                    self._loss(data, batch).backward()
                    optimizer.step()
                    optimizer.zero_grad()
                    schedule.step()

    @torch.no_grad()
    def predict(self, data: TokenBags) -> Array:
        """Each bag's highest window score, as [networks, bags]."""
        batches = np.array_split(np.arange(len(data.bags)), -(-len(data.bags) // BATCH_BAGS))
        return torch.cat([_by_bag(*self._window_scores(data, each), "amax") for each in batches]).T.cpu().numpy()

    def averaged(self) -> list[Array]:
        """The weights of one wide network, whose outputs are the mean of these networks' outputs."""
        hidden, bias, output, last = (each.detach() for each in self._weights)
        output = output * torch.stack([torch.ones_like(self._attends), self._attends], dim=1)[:, None] / len(output)
        return [
            each.cpu().numpy() for each in (hidden * self._scale, bias.flatten(), output.flatten(0, 1), last.mean(0))
        ]

    def _loss(self, data: TokenBags, batch: Array) -> Tensor:
        """The logistic loss of each window, weighted within its bag by the softmax of the windows' scores."""
        scores, bag = self._window_scores(data, batch, is_training=True)
        labels = self._tensor(data.labels[batch]).float()[bag, None].expand_as(scores)
        losses = functional.binary_cross_entropy_with_logits(scores, labels, reduction="none")
        weights = ((scores.detach() - _by_bag(scores, bag, "amax")[bag]) / TEMPERATURE).exp()
        terms = losses * weights / _by_bag(weights, bag, "sum")[bag]
        return terms.where(terms > NEGLIGIBLE_LOSS, 0).sum() / len(batch)

    def _window_scores(self, data: TokenBags, batch: Array, is_training: bool = False) -> tuple[Tensor, Tensor]:
        """The score of each window of these bags as [windows, networks], and the bag that each window is in."""
        bags = [data.bags[index] for index in batch]
        windows = data.windows(np.concatenate(bags), self._size)
        tokens, places = np.unique(windows.clip(min=0), return_inverse=True)
        hidden_weights, hidden_bias, output_weights, output_bias = self._weights
        if is_training:
            hidden_weights = hidden_weights * self._dropout((len(hidden_weights), 1), INPUT_DROPOUT)
        hidden = (self._tensor(data.features[tokens]) @ hidden_weights).view(-1, *hidden_bias.shape)
        hidden = (hidden * self._scale + hidden_bias).relu()
        if is_training:
            hidden = hidden * self._dropout(hidden_bias.shape, DROPOUT)
        outputs = torch.einsum("tnh,nho->tno", hidden, output_weights) + output_bias
        logits, attention = outputs.index_select(0, self._tensor(places.ravel())).unflatten(0, windows.shape).unbind(-1)
        is_absent = self._tensor(windows < 0)[..., None] | self._is_outside
        weights = (attention * self._attends).masked_fill(is_absent, -torch.inf).softmax(dim=1)
        return (weights * logits).sum(dim=1), self._tensor(np.repeat(np.arange(len(bags)), list(map(len, bags))))

    def _dropout(self, shape: Sequence[int], rate: float) -> Tensor:
        return self._tensor(self._rng.random(shape) >= rate) / (1 - rate)

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self._device)


def _by_bag(values: Tensor, bag: Tensor, reduction: str) -> Tensor:
    empty = values.new_zeros(int(bag[-1]) + 1, values.shape[1])
    return empty.scatter_reduce(0, bag[:, None].expand_as(values), values.detach(), reduction, include_self=False)
