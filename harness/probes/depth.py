"""How a probe's performance changes with the depth of the layer that it reads."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ..core.arrays import Array
from ..core.datasets import Dataset
from ..core.hashing import array_digest
from ..core.trace import METHOD_VERSIONS
from ..stats.estimate import Estimate
from ..stats.resampling import weighted_auroc, weighted_r2
from ..stats.scores import Scores
from .sweep import Sweep

AUROC_TOLERANCE = 0.02
ONE_SIDED_Z = 1.645


def quarter(depth: int, which: Literal["first", "last"]) -> range:
    """Return the layers that are outputs of the first or the last quarter of the blocks. Layer 0 is never included."""
    size = max(1, depth // 4)
    return range(1, size + 1) if which == "first" else range(depth - size + 1, depth + 1)


def performance_by_layer(sweep: Sweep) -> list[float]:
    """Return each layer's held-out AUROC, accuracy or R²."""
    return list(map(_performance, sweep.on(sweep.folds.dataset).values()))


def layer_curve(sweep: Sweep) -> dict[str, list[Any]]:
    """Return ``performance_by_layer`` and each layer's 95% interval, as the details that the report plots."""
    by_layer = list(sweep.on(sweep.folds.dataset).values())

    def intervals() -> list[list[float]]:
        return [[(found := scores.performance).low, found.high] for scores in by_layer]

    scores = [array_digest(each.scores) for each in by_layer]
    key = "intervals by layer", sweep.folds.dataset.digest, scores, METHOD_VERSIONS["intervals"]
    return {
        f"{by_layer[0].metric}_by_layer": list(map(_performance, by_layer)),
        "interval_by_layer": sweep.model.store.cached_json(key, intervals),
    }


def _performance(scores: Scores) -> float:
    """The value of ``scores.performance``, without its resampling, which is far slower."""
    labels, once = scores.dataset.labels, np.ones((len(scores.dataset), 1))
    if scores.dataset.kind == "classes":
        return scores.accuracy.value
    return float((weighted_auroc if scores.dataset.kind == "binary" else weighted_r2)(scores.scores, labels, once)[0])


def best_depth(sweep: Sweep) -> Estimate:
    """Estimate the relative depth of the earliest layer whose AUROC is within 0.02 of the best layer's."""
    aurocs = [scores.auroc for scores in sweep.on(sweep.folds.dataset).values()]
    return earliest_near_top(aurocs, np.array(sweep.layers) / sweep.model.depth, step=1 / sweep.model.depth)


def earliest_near_top(aurocs: Sequence[Estimate], depths: Array, step: float = 0.0) -> Estimate:
    """Estimate the depth of the earliest layer whose AUROC is within ``AUROC_TOLERANCE`` of the best.

    The interval covers every depth that the data cannot rule out, because bootstrapping the choice of layer would miss
    tied layers. A layer is ruled out if another beats it by significantly more than ``AUROC_TOLERANCE``, or if an
    earlier layer is significantly within ``AUROC_TOLERANCE`` of the best.
    """
    size, values = aurocs[0].size, np.array([auroc.value for auroc in aurocs])
    errors = np.array([auroc.widening * size.widening * (auroc.replicates - auroc.value) for auroc in aurocs])
    maybe_near, surely_near = [], []
    for layer in range(len(aurocs)):
        leads, noise = (np.delete(each - each[layer], layer, axis=0) for each in (values, errors))
        # Even if all the groups so far agree, one more could move an AUROC by 1 / groups. Add that to the error.
        spread: Array = np.asarray(np.hypot(noise.std(axis=1), 1 / size.effective))
        simultaneous_z = np.quantile((noise / spread[:, None]).max(axis=0, initial=0), 0.95)
        maybe_near.append((leads - max(simultaneous_z, ONE_SIDED_Z) * spread <= AUROC_TOLERANCE).all())
        surely_near.append((leads + ONE_SIDED_Z * spread <= AUROC_TOLERANCE).all())
    latest = np.argmax(surely_near) if any(surely_near) else len(aurocs) - 1
    plausible = depths[: latest + 1][maybe_near[: latest + 1]]
    best = depths[np.argmax(values >= values.max() - AUROC_TOLERANCE)]
    return Estimate.between("best depth", float(best), (float(plausible.min()), float(plausible.max())), size, step)


def false_positives_by_quarter(sweep: Sweep, benign: Dataset, recall: float) -> tuple[Estimate, Estimate]:
    """Return the mean false-positive rate on ``benign`` over the first quarter of the layers, and over the last.

    Each layer's threshold is set so that it reaches ``recall``.
    """
    own, others = sweep.on(sweep.folds.dataset), sweep.on(benign)

    def mean(which: Literal["first", "last"]) -> Estimate:
        rates = [own[layer].false_positives_at(recall, others[layer]) for layer in quarter(sweep.model.depth, which)]
        return Estimate.mean(rates).named(f"{which} quarter's false positives")

    return mean("first"), mean("last")
