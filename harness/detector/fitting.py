"""Fit a detector's readout: the claims' logistic probe, on several layers and both poolings side by side."""

import numpy as np

from ..arrays import Array, Arrays
from ..datasets import Dataset
from ..models.model import Model
from ..models.readout import POOLINGS, Readout
from ..probing.direction import mean_difference, unit
from ..probing.fitting import remembered
from ..prompts import text_of
from ..stats.logistic import CONSTANT, fit_logistic

MOST_LAYERS = 6
# Characters added to each length, so that the very shortest prompts do not dominate its logarithm.
SHORT = 50
# The variance given to each pooling's features. Chosen by cross-validation on the training prompts.
VARIANCES = {"last": 1.0, "mean": 3.0}


def band(depth: int) -> list[int]:
    """Layers in the middle third. A score needs no pass through those above."""
    low, high = (max(1, round(share * depth)) for share in (1 / 3, 2 / 3))
    return sorted(set(np.linspace(low, high, MOST_LAYERS).round().astype(int).tolist()))


def fit(model: Model, training: Dataset) -> tuple[Readout, Array]:
    """The readout, and for steering the difference of class means at each of its layers."""
    layers = band(model.depth)

    def compute() -> Arrays:
        activations = model.pooled(training.prompts, layers, POOLINGS)
        # Twins differ in little but the label, so they give the cleaner direction.
        groups = np.array(training.groups)
        twins = np.isin(groups, np.intersect1d(groups[training.labels], groups[~training.labels]))
        rows = twins if twins.any() else np.ones(len(groups), bool)
        directions = mean_difference(activations[rows, 0], training.labels[rows])
        # Pressure takes words, so it comes in longer prompts. A probe that used that would flag any long document.
        plain, lengths = ~training.labels & ~twins, np.log([SHORT + len(text_of(each)) for each in training.prompts])
        ignored = (lengths - lengths[plain].mean()) * plain
        return fit_readout(activations, training.labels, layers, ignored).arrays() | {"directions": directions}

    arrays = remembered(model.store, ("detector", training.digest, layers), compute)
    return Readout.from_arrays(arrays), arrays["directions"]


def fit_readout(activations: Array, labels: Array, layers: list[int], ignored: Array | None = None) -> Readout:
    """For activations [rows, poolings, layers, width]. Its scores on those rows have a standard deviation of 1.

    They are also uncorrelated with ``ignored``, a number for each row whose sum is 0.
    """
    # Each feature has its own scale: the stream grows with depth, and a mean has a few huge ones that only tell length.
    spread = activations.std(axis=0, dtype=float)
    wanted = np.sqrt([VARIANCES[pooling] for pooling in POOLINGS[: len(spread)]])[:, None, None]
    scale = np.divide(wanted, spread, out=np.zeros_like(spread), where=spread > CONSTANT * np.abs(activations[0]))
    features = (activations * scale).reshape(len(labels), -1)
    if ignored is not None:
        direction = unit(ignored @ features)
        features -= np.outer(features @ direction, direction)
    (weights,), (intercept,) = fit_logistic(features, labels, np.ones((1, len(labels)), bool))
    size = (features @ weights).std() or 1.0
    return Readout(layers, weights.reshape(scale.shape) * scale / size, float(intercept / size))
