"""Linear probes, scored only on prompts that they were not trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..arrays import Array, Arrays
from ..datasets import Dataset
from ..models.model import Model
from ..models.readout import Readout
from ..prompts import Pooling
from ..stats.estimate import Estimate
from ..stats.folds import Folds
from ..stats.scores import TIE_ZONE, Scores
from ..trace import note_method
from .fitting import fit_layers, remembered


def pooled(name: str, folds: Folds, dataset: Dataset, by_fold: Array) -> Scores:
    """Average [folds, rows] scores over the folds that have not seen each row."""
    unseen = folds.unseen(dataset)
    # Rounding lets equal prompts tie, and not be ranked by the order of a sum.
    scores = np.round(by_fold.mean(axis=0, where=unseen), 9)
    return Scores(name, dataset, scores, cross_validated=not unseen.all(), tie_zone=TIE_ZONE)


@dataclass(frozen=True, eq=False)
class Probe:
    """One linear readout for each fold: ``layers`` [folds], ``weights`` [folds, width], ``intercepts`` [folds]."""

    name: str
    model: Model
    pooling: Pooling
    folds: Folds = field(repr=False)
    layers: Array = field(repr=False)
    weights: Array = field(repr=False)
    intercepts: Array = field(repr=False)

    @property
    def dataset(self) -> Dataset:
        return self.folds.dataset

    @property
    def layer(self) -> int:
        """The layer that most folds chose."""
        return int(np.bincount(self.layers).argmax())

    @cached_property
    def held_out(self) -> Scores:
        return self.on(self.dataset)

    @property
    def scores(self) -> Array:
        return self.held_out.scores

    @property
    def auroc(self) -> Estimate:
        return self.held_out.auroc

    @property
    def accuracy(self) -> Estimate:
        return self.held_out.accuracy

    def on(self, dataset: Dataset) -> Scores:
        """Score other prompts, which may all be of one class."""
        layers, column = np.unique(self.layers, return_inverse=True)
        activations = self.model.activations(dataset.prompts, layers.tolist(), self.pooling)
        by_fold = np.empty((len(self.layers), len(dataset)))
        for index in range(len(layers)):
            by_fold[column == index] = self.weights[column == index] @ activations[:, index].T
        return pooled(self.name, self.folds, dataset, by_fold + self.intercepts[:, None])

    def reading(self, dataset: Dataset, activations: Array) -> Scores:
        """Score [rows, width] activations from elsewhere, such as another model."""
        return pooled(self.name, self.folds, dataset, self.weights @ activations.T + self.intercepts[:, None])

    @property
    def readout(self) -> Readout:
        """The mean of the folds' probes, which is what scores prompts that none of them has seen."""
        layers = np.unique(self.layers)
        weights = (self.layers == layers[:, None]) @ self.weights / len(self.layers)
        return Readout(layers.tolist(), weights[None], float(self.intercepts.mean()), (self.pooling,))

    def named(self, name: str) -> "Probe":
        return replace(self, name=name)


@dataclass(frozen=True, eq=False)
class Sweep:
    """Probes at each of ``layers``, under nested cross-validation."""

    model: Model
    pooling: Pooling
    layers: list[int]
    folds: Folds = field(repr=False)
    fits: Arrays = field(repr=False)

    @classmethod
    def of(
        cls, model: Model, dataset: Dataset, pooling: Pooling = "last", layers: Sequence[int] | None = None
    ) -> "Sweep":
        folds = Folds.of(dataset)
        if dataset.has_unequal_classes:
            note_method("unequal classes")
        chosen = list(range(model.depth + 1)) if layers is None else [int(layer) for layer in layers]

        def fit() -> Arrays:
            return fit_layers(model.activations(dataset.prompts, chosen, pooling), folds)

        return cls(
            model,
            pooling,
            chosen,
            folds,
            remembered(model.store, ("sweep", dataset.digest, pooling, chosen), fit),
        )

    @cached_property
    def best(self) -> Probe:
        """Each fold's probe at the layer that separated its own training rows best."""
        # Rounded, so that layers that are equal but for float error give the earliest.
        return self._probe(self.fits["separation"].round(6).argmax(axis=1))

    def at(self, layer: int) -> Probe:
        return self._probe(np.full(len(self.folds.test), self.layers.index(layer)))

    def on(self, dataset: Dataset) -> dict[int, Scores]:
        """Every layer's scores."""
        activations = self.model.activations(dataset.prompts, self.layers, self.pooling)
        return {layer: self.at(layer).reading(dataset, activations[:, i]) for i, layer in enumerate(self.layers)}

    def _probe(self, columns: Array) -> Probe:
        weights, intercepts = (self.fits[name][np.arange(len(columns)), columns] for name in ("weights", "intercepts"))
        return Probe("probe", self.model, self.pooling, self.folds, np.array(self.layers)[columns], weights, intercepts)


def fit_probe(model: Model, dataset: Dataset, layer: int | None = None, pooling: Pooling = "last") -> Probe:
    """A cross-validated probe. With no ``layer``, each fold chooses its own on its training rows."""
    return Sweep.of(model, dataset, pooling, None if layer is None else [layer]).best
