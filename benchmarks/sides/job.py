"""What every side is given. The other tools' environment lacks probeclaims, so this stands alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# It gives [prompts, blocks, width]: each block's output at the last token.
Capture = Callable[[], Array]
# From training rows, their labels and test rows to the test rows' scores.
Fit = Callable[[Array, Array, Array], Array]


@dataclass(frozen=True)
class Job:
    """``texts`` are the ``prompts`` with the template applied. A tier has a name, labels, and its folds' masks."""

    folder: str
    prompts: list[str]
    raw: bool
    texts: list[str]
    tokens: list[list[int]]
    tiers: list[dict[str, Any]]
    strength: float

    @property
    def by_length(self) -> list[int]:
        return sorted(range(len(self.tokens)), key=lambda row: len(self.tokens[row]))

    @property
    def batch_size(self) -> int:
        """About a thousand tokens, which is the fastest on a CPU."""
        return max(1, 1024 * len(self.tokens) // sum(map(len, self.tokens)))

    def split(self, activations: Array) -> Iterator[tuple[Array, dict[str, Any]]]:
        ends = np.cumsum([len(tier["labels"]) for tier in self.tiers])
        return zip(np.split(activations, ends[:-1]), self.tiers, strict=True)


def cross_validated(job: Job, activations: Array, fit: Fit) -> Array:
    """[tiers, blocks] AUROCs on our folds and scaling, with a process on each core."""
    from joblib import Parallel, delayed

    layers = [(x[:, layer].copy(), tier) for x, tier in job.split(activations) for layer in range(x.shape[1])]
    aurocs = Parallel(n_jobs=-1)(delayed(_auroc)(x, tier, fit) for x, tier in layers)
    return np.reshape(aurocs, (len(job.tiers), -1))


def _auroc(x: Array, tier: dict[str, Any], fit: Fit) -> float:
    from sklearn.metrics import roc_auc_score

    labels, scores = np.array(tier["labels"]), np.zeros(len(x))
    for train, test in zip(np.array(tier["train"]), np.array(tier["test"]), strict=True):
        scaled = (x - x[train].mean(axis=0)) / max(np.sqrt(x[train].var(axis=0).sum()), 1e-3)
        scores[test] += fit(scaled[train], labels[train], scaled[test])
    return float(roc_auc_score(labels, scores))
