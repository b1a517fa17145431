"""The difference of class means: as a readout, and as something to ablate or steer along."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..models.patch import Intervention, Patch
from ..stats.folds import FOLDS
from ..stats.resampling import seeded
from .probe import Probe


def mean_difference(activations: Array, labels: Array) -> Array:
    return np.asarray(activations[labels].mean(axis=0, dtype=float) - activations[~labels].mean(axis=0, dtype=float))


def length(vector: Array) -> float:
    # einsum, here and below, gives the same bits on any number of threads. Patches are cached by their bits.
    return float(np.sqrt(np.einsum("i,i", vector, vector)))


def unit(vector: Array) -> Array:
    return vector / (length(vector) or 1.0)


def random_like(vector: Array, *seed: object) -> Array:
    """A vector of the same length, in a random direction."""
    return unit(seeded("random direction", *seed).normal(size=vector.shape)) * length(vector)


@dataclass(frozen=True, eq=False)
class Direction(Probe):
    """Each fold's direction, at the layer that its probe chose. Fitted, like a probe, out of fold."""

    vector_of: Callable[[Array, Array], Array] = field(repr=False, default=mean_difference)

    @classmethod
    def of(
        cls,
        probe: Probe,
        name: str = "direction",
        vector_of: Callable[[Array, Array], Array] = mean_difference,
    ) -> "Direction":
        labels = probe.dataset.labels
        layers, columns = np.unique(probe.layers, return_inverse=True)
        activations = probe.model.activations(probe.dataset.prompts, layers.tolist(), probe.pooling)
        weights, intercepts = [], []
        for column, train in zip(columns, probe.folds.train, strict=True):
            x, y = activations[train, column], labels[train]
            vector = vector_of(x, y)
            projections = x @ vector
            # Classes with equal means leave a vector of rounding error, which must not be scaled up.
            real = length(vector) > 1e-6 * np.linalg.norm(x, axis=1).mean() and projections.std() > 0
            scale = 1 / projections.std() if real else 0.0
            weights.append(vector * scale)
            intercepts.append(-(projections[y].mean() + projections[~y].mean()) / 2 * scale)
        readout = probe.layers, np.array(weights), np.array(intercepts)
        return cls(name, probe.model, probe.pooling, probe.folds, *readout, vector_of)

    def random(self, seed: int = 0) -> "Direction":
        """A control: at the same layers and of the same lengths, but pointing anywhere."""

        def vector_of(activations: Array, labels: Array) -> Array:
            return random_like(mean_difference(activations, labels), self.dataset.digest, seed)

        return Direction.of(self, "random direction", vector_of)

    def ablate(self) -> Intervention:
        """Set the direction's component to its training mean, at every position, from the probe's layer on."""

        def patch(layer: int, vector: Array, above: Array) -> Patch:
            return Patch(layer, unit(vector), np.einsum("li,i", above.mean(axis=0, dtype=float), unit(vector)))

        return self._intervention(f"{self.name} ablated", patch)

    def steer(self, strength: float) -> Intervention:
        """Add ``strength`` times the direction, from the last prompt token on. Negative steers away from label 1."""
        name = f"steered by {strength:g} × {self.name}"
        return self._intervention(name, lambda layer, vector, _: Patch(layer, strength * vector))

    @cached_property
    def _activations(self) -> Array:
        return self.model.activations(self.dataset.prompts, pooling=self.pooling)

    def _intervention(self, name: str, make: Callable[[int, Array, Array], Patch]) -> Intervention:
        """One assignment of folds, so that each prompt needs one patched pass."""

        def fitted(layer: int, rows: Array) -> Patch:
            above = self._activations[rows, layer:]
            return make(layer, self.vector_of(above[:, 0], self.dataset.labels[rows]), above)

        held_out: dict[str, Patch] = {}
        for fold in range(FOLDS):
            patch = fitted(int(self.layers[fold]), self.folds.train[fold])
            held_out |= {self.dataset.groups[row]: patch for row in np.flatnonzero(self.folds.test[fold]).tolist()}
        return Intervention(name, fitted(self.layer, np.ones(len(self.dataset), bool)), held_out)
