"""A score for each prompt of a dataset, and the estimates that follow from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array
from ..core.datasets import Dataset
from ..core.errors import InputError
from ..core.prompts import Quote, text_of
from ..core.trace import note_method
from .estimate import Estimate
from .finding import NotApplicable
from .folds import Folds
from .resampling import row_weights, weighted_auroc, weighted_false_positives, weighted_r2
from .sample_size import SampleSize

# The factor that widens the interval of a cross-validated AUROC or accuracy, by its distance from chance.
# With no signal, the folds' probes fit each other's noise, which adds variance. With a strong signal, they hardly
# depend on which groups they were trained on.
AUROC_WIDENING = {0.10: 1.62, 0.38: 1.25}
ACCURACY_WIDENING = {0.10: 1.45, 0.38: 1.25}
# The same for R², by its value.
R2_WIDENING = {0.05: 1.6, 0.30: 1.25}
# Resampling understates how much a quantile varies, and a threshold for a given recall is one.
THRESHOLD_WIDENING = 1.1
# The ``tie_zone`` of Scores for scores whose standard deviation is 1, as a probe's is.
TIE_ZONE = 0.01
METRICS = {"binary": "auroc", "classes": "accuracy", "numbers": "r2"}


@dataclass(frozen=True, eq=False)
class Scores:
    """A prediction for each prompt of a dataset, and estimates of how good the predictions are.

    A metric raises InputError if it does not suit the kind of labels, and NotApplicable if the labels do not allow it,
    as with an AUROC on one class.

    Attributes:
        name: The name that the estimates are given.
        dataset: The prompts and their labels.
        scores: With labels of 0 and 1, a score for each prompt. With numbers as labels, the predicted numbers. With
            several classes, a column for each of ``classes``.
        cross_validated: Whether the scores are out of fold, which needs wider intervals.
        threshold: With labels of 0 and 1, a prompt is flagged when it scores above this.
        strata: Each prompt's stratum, for scores that share no scale. The AUROC then compares only prompts of the same
            stratum.
        tie_zone: A prompt whose score is within this distance of ``threshold`` counts as partly flagged, so that
            floating-point error cannot make a rate jump.
        classes: The names of the classes, if there are several.
    """

    name: str
    dataset: Dataset
    scores: Array
    cross_validated: bool = False
    threshold: float = 0.0
    strata: Array | None = None
    tie_zone: float = 0.0
    classes: tuple[str, ...] = ()

    @property
    def metric(self) -> str:
        """The name of the property that ``performance`` returns: "auroc", "accuracy" or "r2"."""
        return METRICS[self.dataset.kind]

    @property
    def performance(self) -> Estimate:
        """The usual measure for this kind of label: AUROC, accuracy for several classes, or R² for numbers."""
        return cast(Estimate, getattr(self, self.metric))

    @property
    def chance(self) -> float:
        """The ``performance`` at chance level."""
        return 0.0 if self.dataset.kind == "numbers" else 1 / max(2, len(set(self.dataset.labels)))

    @cached_property
    def r2(self) -> Estimate:
        self.dataset.require_kind("numbers", "R²")
        targets, groups = self.dataset.labels, self.dataset.groups
        if not np.ptp(targets, axis=0).all():
            raise NotApplicable(f"the labels of {self.dataset.name} do not vary, so there is no R²")
        draws = weighted_r2(self.scores, targets, row_weights(groups))
        widening = float(np.interp(draws[0], list(R2_WIDENING), list(R2_WIDENING.values())))
        return Estimate(f"{self.name} R²", draws, SampleSize.of(groups), (-np.inf, 1.0), None, widening)

    @property
    def flags(self) -> Array:
        """For each prompt, 1 if it is flagged and 0 if not, or a fraction if its score is within the tie zone."""
        self.dataset.require_kind("binary", "a rate of flags")
        above = self.scores - self.threshold
        return np.asarray((1 + (np.clip(above / self.tie_zone, -1, 1) if self.tie_zone else np.sign(above))) / 2)

    @cached_property
    def auroc(self) -> Estimate:
        self.dataset.require_kind("binary", "an AUROC")
        labels, groups = self.dataset.labels, self.dataset.groups
        strata = np.zeros(len(labels)) if self.strata is None else self.strata
        parts = [rows for name in np.unique(strata) if len(set(labels[rows := strata == name])) == 2]
        if not parts:
            raise NotApplicable(f"{self.dataset.name} has only one class, so there is no AUROC")
        weights = row_weights(groups)
        aurocs = [weighted_auroc(self.scores[rows], labels[rows], weights[rows]) for rows in parts]
        draws = np.average(aurocs, axis=0, weights=[rows @ weights for rows in parts])
        return self._widened(Estimate(f"{self.name} AUROC", draws, SampleSize.of(groups, labels)), AUROC_WIDENING)

    @property
    def accuracy(self) -> Estimate:
        """Balanced accuracy: each class weighs the same, so always giving the commoner of two labels scores 0.5."""
        if self.dataset.kind == "classes":
            return self._accuracy_over_classes()
        labels = self.dataset.labels
        right = np.where(labels, self.flags, 1 - self.flags)
        if not self.dataset.has_unequal_classes:
            return self._widened(self._mean(right, "accuracy"), ACCURACY_WIDENING)
        note_method("unequal classes")
        balanced = Estimate.mean([self.select(rows)._mean(right[rows], "accuracy") for rows in (labels, ~labels)])
        return self._widened(replace(balanced, size=SampleSize.of(self.dataset.groups, labels)), ACCURACY_WIDENING)

    @property
    def recall(self) -> Estimate:
        self.dataset.require_kind("binary", "recall")
        positives = self.select(self.dataset.labels)
        return positives._mean(positives.flags, "recall")

    @property
    def false_positive_rate(self) -> Estimate:
        self.dataset.require_kind("binary", "a false-positive rate")
        negatives = self.select(~self.dataset.labels)
        return negatives._mean(negatives.flags, "false-positive rate")

    def false_positives_at(self, recall: float, benign: Scores) -> Estimate:
        """The share of ``benign`` that is flagged, at the threshold where these scores have this recall."""
        positives = self.select(self.dataset.labels)
        own, others = positives.dataset.groups, benign.dataset.groups
        draws = weighted_false_positives(positives.scores, row_weights(own), benign.scores, row_weights(others), recall)
        size = replace(SampleSize.of(own).combined(SampleSize.of(others)), rows=len(others))
        return Estimate("false-positive rate", draws, size, widening=THRESHOLD_WIDENING)

    @property
    def categories(self) -> dict[str, Scores]:
        """The scores of each category of the dataset, by its name."""
        names = np.array(self.dataset.categories or [])
        return {name: replace(self.select(names == name), name=name) for name in sorted(set(names.tolist()))}

    def highest(self, count: int = 5) -> list[dict[str, object]]:
        """Return the ``count`` highest-scoring prompts, each with its category, its score and the threshold."""
        rows, categories = np.argsort(-self.scores, kind="stable")[:count].tolist(), self.dataset.categories
        return [
            {"prompt": Quote(text_of(self.dataset.prompts[row]))}
            | ({} if categories is None else {"category": categories[row]})
            | {"score": self.scores[row], "threshold": float(self.threshold)}
            for row in rows
        ]

    def select(self, keep: ArrayLike) -> Scores:
        """Return the scores of the rows that ``keep`` picks. It is a boolean mask or a list of indices."""
        rows = np.asarray(keep)
        strata = None if self.strata is None else self.strata[rows]
        return replace(self, dataset=self.dataset.select(rows), scores=self.scores[rows], strata=strata)

    def predicting(self, outcomes: ArrayLike) -> Scores:
        """Return the same scores with ``outcomes``, one for each prompt, in place of the dataset's labels."""
        # If all the rows are of one class, the outcomes are unrelated to the training labels, so the intervals need no
        # widening for cross-validation.
        cross_validated = self.cross_validated and len(set(self.dataset.labels)) == 2
        dataset = replace(self.dataset, labels=np.asarray(outcomes))
        return replace(self, dataset=dataset, cross_validated=cross_validated)

    def _accuracy_over_classes(self) -> Estimate:
        right = np.array(self.classes)[self.scores.argmax(axis=1)] == self.dataset.labels
        names, codes = np.unique(self.dataset.labels, return_inverse=True)
        recalls = [self.select(codes == code)._mean(right[codes == code], "accuracy") for code in range(len(names))]
        return replace(Estimate.mean(recalls), size=SampleSize.of(self.dataset.groups, codes))

    def _widened(self, estimate: Estimate, by_distance: dict[float, float]) -> Estimate:
        widening = np.interp(abs(estimate.value - 0.5), list(by_distance), list(by_distance.values()))
        return replace(estimate, widening=float(widening)) if self.cross_validated else estimate

    def _mean(self, values: Array, what: str) -> Estimate:
        if not len(values):
            raise NotApplicable(f"{self.dataset.name} has no prompts of the class that {what} needs")
        return Estimate.of(
            values, self.dataset.groups, name=f"{self.name} {what}", cross_validated=self.cross_validated
        )


def out_of_fold(name: str, folds: Folds, dataset: Dataset, by_fold: Array) -> Scores:
    """Average predictions [folds, rows, ...] over the folds that have not seen each row.

    A row that every fold was trained on, as with a file's own split, is left out.
    """
    unseen = folds.unseen(dataset)
    if not (scored := unseen.any(axis=0)).all():
        if foreign := set(dataset.select(~scored).row_keys) - set(folds.dataset.row_keys):
            raise InputError(
                f"{dataset.name}: {len(foreign)} prompts are in groups that every fold of {folds.dataset.name} was "
                "trained on. Leave them out or, if they are unrelated, give their groups other names."
            )
        dataset, by_fold, unseen = dataset.select(scored), by_fold[:, scored], unseen[:, scored]
    # Rounding makes identical prompts tie, instead of being ranked by floating-point error in the sum.
    scores = np.round(by_fold.mean(axis=0, where=unseen.reshape(unseen.shape + (1,) * (by_fold.ndim - 2))), 9)
    classes = tuple(np.unique(folds.dataset.labels).tolist()) if folds.dataset.kind == "classes" else ()
    return Scores(name, dataset, scores, cross_validated=not unseen.all(), tie_zone=TIE_ZONE, classes=classes)
