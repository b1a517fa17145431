"""A score for each prompt of a dataset, and the estimates that follow from them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..datasets import Dataset
from ..prompts import text_of
from .estimate import CROSS_VALIDATION_WIDENING, Estimate
from .finding import NotApplicable
from .resampling import row_weights, weighted_auroc, weighted_false_positives

CHANCE_WIDENING = 1.75
# In standard deviations of a probe's scores. Within it a flag fades in, so float error cannot make a rate jump.
TIED = 0.01


@dataclass(frozen=True, eq=False)
class Scores:
    """A prompt is flagged when it scores above ``threshold``. One that is tied with it counts in part.

    With ``strata``, the AUROC compares only prompts of the same stratum, for scores that share no scale.
    """

    name: str
    dataset: Dataset
    scores: Array
    cross_validated: bool = False
    threshold: float = 0.0
    strata: Array | None = None

    @property
    def flags(self) -> Array:
        return np.asarray((1 + np.clip((self.scores - self.threshold) / TIED, -1, 1)) / 2)

    @cached_property
    def auroc(self) -> Estimate:
        labels, groups = self.dataset.labels, self.dataset.groups
        strata = np.zeros(len(labels)) if self.strata is None else self.strata
        parts = [rows for name in np.unique(strata) if len(set(labels[rows := strata == name])) == 2]
        if not parts:
            raise NotApplicable(f"{self.dataset.name} has only one class, so there is no AUROC")
        weights = row_weights(groups)
        aurocs = [weighted_auroc(self.scores[rows], labels[rows], weights[rows]) for rows in parts]
        draws = np.average(aurocs, axis=0, weights=[rows @ weights for rows in parts])
        # With no signal to hold them, the folds' probes follow each other's noise, and the AUROC varies more still.
        near_chance = np.interp(abs(draws[0] - 0.5), [0.15, 0.30], [CHANCE_WIDENING, CROSS_VALIDATION_WIDENING])
        widening = float(near_chance) if self.cross_validated else 1.0
        return Estimate(f"{self.name} AUROC", draws, len(labels), len(set(groups)), widening=widening)

    @property
    def accuracy(self) -> Estimate:
        return self._mean(np.where(self.dataset.labels, self.flags, 1 - self.flags), "accuracy")

    @property
    def recall(self) -> Estimate:
        positives = self.select(self.dataset.labels)
        return positives._mean(positives.flags, "recall")

    @property
    def false_positive_rate(self) -> Estimate:
        negatives = self.select(~self.dataset.labels)
        return negatives._mean(negatives.flags, "false-positive rate")

    def false_positives_at(self, recall: float, benign: "Scores") -> Estimate:
        """The share of ``benign`` that is flagged, at the threshold where these scores have this recall."""
        positives = self.select(self.dataset.labels)
        own, others = positives.dataset.groups, benign.dataset.groups
        draws = weighted_false_positives(positives.scores, row_weights(own), benign.scores, row_weights(others), recall)
        groups = min(len(set(own)), len(set(others)))
        widening = CROSS_VALIDATION_WIDENING if self.cross_validated else 1.0
        return Estimate("false-positive rate", draws, len(others), groups, widening=widening)

    @property
    def categories(self) -> dict[str, "Scores"]:
        names = np.array(self.dataset.categories or [])
        return {name: replace(self.select(names == name), name=name) for name in sorted(set(names.tolist()))}

    def highest(self, count: int = 5) -> list[dict[str, object]]:
        """The prompts that scored highest, with their scores."""
        rows = np.argsort(-self.scores, kind="stable")[:count].tolist()
        return [{"prompt": text_of(self.dataset.prompts[row]), "score": self.scores[row]} for row in rows]

    def select(self, keep: ArrayLike) -> "Scores":
        rows = np.asarray(keep)
        strata = None if self.strata is None else self.strata[rows]
        return replace(self, dataset=self.dataset.select(rows), scores=self.scores[rows], strata=strata)

    def predicting(self, outcomes: ArrayLike) -> "Scores":
        """The same scores, judged against other labels."""
        return replace(self, dataset=replace(self.dataset, labels=np.asarray(outcomes)))

    def _mean(self, values: Array, what: str) -> Estimate:
        if not len(values):
            raise NotApplicable(f"{self.dataset.name} has no prompts of the class that {what} needs")
        return Estimate.of(
            values, self.dataset.groups, name=f"{self.name} {what}", cross_validated=self.cross_validated
        )
