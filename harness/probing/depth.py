"""How what a probe reads changes with depth."""

from typing import Literal

import numpy as np

from ..datasets import Dataset
from ..stats.estimate import CROSS_VALIDATION_WIDENING, Estimate
from ..stats.resampling import weighted_auroc
from .probe import Sweep

TIED_AUROC = 0.02


def quarter(depth: int, which: Literal["first", "last"]) -> range:
    """Layers after a block in the first or last quarter. Layer 0 follows none."""
    size = max(1, depth // 4)
    return range(1, size + 1) if which == "first" else range(depth - size + 1, depth + 1)


def auroc_by_layer(sweep: Sweep) -> list[float]:
    dataset = sweep.folds.dataset
    once = np.ones((len(dataset), 1))
    return [float(weighted_auroc(each.scores, dataset.labels, once)[0]) for each in sweep.on(dataset).values()]


def best_depth(sweep: Sweep) -> Estimate:
    """The relative depth of the earliest layer within 0.02 AUROC of the top, chosen anew in each resample."""
    aurocs = [scores.auroc for scores in sweep.on(sweep.folds.dataset).values()]
    draws = np.array([auroc.draws for auroc in aurocs])
    layers = np.array(sweep.layers)[(draws >= draws.max(axis=0) - TIED_AUROC).argmax(axis=0)]
    n, groups, step = aurocs[0].n, aurocs[0].groups, 1 / sweep.model.depth
    return Estimate(
        "best depth", layers * step, n, groups, widening=CROSS_VALIDATION_WIDENING, pseudo_group=False, step=step
    )


def false_positives_by_quarter(sweep: Sweep, benign: Dataset, recall: float) -> tuple[Estimate, Estimate]:
    """The mean false-positive rates of the first and last quarters, with every layer's threshold set for ``recall``."""
    own, others = sweep.on(sweep.folds.dataset), sweep.on(benign)

    def mean(which: Literal["first", "last"]) -> Estimate:
        rates = [own[layer].false_positives_at(recall, others[layer]) for layer in quarter(sweep.model.depth, which)]
        return Estimate.mean(rates).named(f"{which} quarter's false positives")

    return mean("first"), mean("last")
