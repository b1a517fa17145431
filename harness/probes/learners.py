"""The learners that a probe can fit. Each gets one feature matrix and many training sets, so fits can share work."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from ..core.arrays import Array, Arrays
from ..core.errors import InputError
from ..core.hashing import array_digest, code_digest
from ..core.vectors import length, mean_difference
from ..stats.logistic import MIN_RELATIVE_SPREAD, fit_logistic
from ..stats.ridge import fit_ridge


class Fitted(Protocol):
    """One fitted predictor for each set of training rows."""

    def predict(self, features: Array) -> Array:
        """Return predictions as [fits, rows] or, with several targets or classes, [fits, rows, outputs]."""

    def select(self, fits: Array | slice) -> Fitted: ...

    def rescaled(self, shift: Array, scale: Array) -> Fitted:
        """Return predictors that output ``(prediction - shift) * scale``, with one shift and one scale for each fit."""

    def arrays(self) -> Arrays:
        """Return the parameters to cache. Each array's first axis runs over the fits."""


@runtime_checkable
class Learner(Protocol):
    """The interface of an algorithm that ``fit_probe`` can fit. Scikit-learn estimators are wrapped automatically."""

    @property
    def key(self) -> object | None:
        """A JSON value that identifies the learner's code and settings in cache keys. None turns caching off."""

    def fit_many(self, features: Array, labels: Array, train: Array) -> Fitted:
        """Fit features [rows, width] to labels, once for each row of the mask ``train`` [fits, rows]."""


@dataclass(frozen=True, eq=False)
class Linear:
    """Linear predictors: ``weights`` is [fits, width] and ``intercepts`` is [fits].

    With several outputs, both have an outputs axis after the first.
    """

    weights: Array
    intercepts: Array

    def predict(self, features: Array) -> Array:
        return np.asarray(np.moveaxis(self.weights @ features.T + self.intercepts[..., None], -1, 1))

    def select(self, fits: Array | slice) -> Linear:
        return Linear(self.weights[fits], self.intercepts[fits])

    def rescaled(self, shift: Array, scale: Array) -> Linear:
        return Linear(self.weights * scale[:, None], (self.intercepts - shift) * scale)

    def arrays(self) -> Arrays:
        return {"weights": self.weights, "intercepts": self.intercepts}


@dataclass(frozen=True)
class Logistic:
    """L2-regularized logistic regression, with one scale shared by all the features. Multiclass is one-vs-rest.

    Fitting raises InputError if the labels are floats.
    """

    @property
    def key(self) -> object:
        return "logistic", code_digest(Logistic, fit_logistic)

    def fit_many(self, features: Array, labels: Array, train: Array) -> Linear:
        if labels.dtype == bool:
            return Linear(*fit_logistic(features, labels, train))
        if labels.dtype == float:
            raise InputError("logistic regression needs classes as labels. For numbers, use Ridge().")
        each = [fit_logistic(features, labels == name, train) for name in np.unique(labels)]
        return Linear(*(np.stack(arrays, axis=1) for arrays in zip(*each, strict=True)))


@dataclass(frozen=True)
class Ridge:
    """Ridge regression, with the penalty that gives the least leave-one-out error on the training rows.

    Fitting raises InputError if the labels are class names.
    """

    @property
    def key(self) -> object:
        return "ridge", code_digest(Ridge, fit_ridge, fit_logistic)

    def fit_many(self, features: Array, labels: Array, train: Array) -> Linear:
        if labels.dtype not in (bool, float):
            raise InputError("ridge regression needs numbers as labels. For classes, use Logistic().")
        weights, intercepts = fit_ridge(features, 2.0 * labels - 1 if labels.dtype == bool else labels, train)
        return Linear(weights, intercepts) if labels.ndim == 2 else Linear(weights[:, 0], intercepts[:, 0])


@dataclass(frozen=True)
class MeanDifference:
    """A learner that projects on the difference of the two class means, with the threshold midway between them.

    Fitting raises InputError unless the labels are 0 and 1.

    Attributes:
        vector_of: Computes the direction, as ``vector_of(activations, labels)``. Replace it to use another direction.
    """

    vector_of: Callable[[Array, Array], Array] = mean_difference

    @property
    def key(self) -> object | None:
        """The cache key, or None for a custom ``vector_of``, whose result may depend on more than its source code."""
        is_own = self.vector_of is mean_difference
        return ("mean difference", code_digest(MeanDifference, mean_difference)) if is_own else None

    def fit_many(self, features: Array, labels: Array, train: Array) -> Linear:
        if labels.dtype != bool:
            raise InputError("a direction needs labels of 0 and 1")
        weights, intercepts = [], []
        for rows in train:
            x, y = features[rows], labels[rows]
            vector = self.vector_of(x, y)
            projections = x @ vector
            # If the class means are equal, the vector is only rounding error, and must not be scaled up.
            real = length(vector) > 1e-6 * np.linalg.norm(x, axis=1).mean() and projections.std() > 0
            scale = 1 / projections.std() if real else 0.0
            weights.append(vector * scale)
            intercepts.append(-(projections[y].mean() + projections[~y].mean()) / 2 * scale)
        return Linear(np.array(weights), np.array(intercepts))


@dataclass(frozen=True, eq=False)
class StandardizedLogistic:
    """Logistic regression that standardizes each feature separately, for concatenated layers or poolings.

    Separate scales are needed because the residual stream's norm grows with depth, and a mean over tokens has a few
    huge features that reflect only the prompt's length.

    Attributes:
        variances: The variance that each feature is scaled to.
    """

    variances: Array | float = 1.0

    @property
    def key(self) -> object:
        settings = [array_digest(np.asarray(self.variances))]
        return "standardized logistic", settings, code_digest(Logistic, fit_logistic)

    def fit_many(self, features: Array, labels: Array, train: Array) -> Linear:
        fits = [self._fit(features, labels, rows) for rows in train]
        return Linear(*map(np.array, zip(*fits, strict=True)))

    def _fit(self, features: Array, labels: Array, rows: Array) -> tuple[Array, float]:
        x = features[rows]
        spread = x.std(axis=0, dtype=float)
        varies = spread > MIN_RELATIVE_SPREAD * np.abs(x[0])
        scale = np.divide(np.sqrt(self.variances), spread, out=np.zeros_like(spread), where=varies)
        x = x * scale
        (weights,), (intercept,) = fit_logistic(x, labels[rows], np.ones((1, len(x)), bool))
        return weights * scale, intercept
