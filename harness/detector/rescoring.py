"""Rescore a detector's held-out prompts on the model that it is loaded with, keeping its threshold fixed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.datasets import Dataset
from ..core.errors import InputError
from ..stats.scores import TIE_ZONE, Scores
from .detector import Detector
from .splits import shipped_splits


def recorded_and_measured(detector: Detector, own: Sequence[Dataset] = ()) -> tuple[Scores, Scores]:
    """Return the held-out scores that the detector recorded, and freshly measured scores for the same prompts.

    A detector stores only hashes of its prompts, so any that are not shipped must be in the datasets ``own``.
    """
    held = detector.card.held_out
    if (prompts := shipped_splits().find(held.keys, own)) is None:
        raise InputError(
            "the detector's held-out prompts are not all shipped ones: "
            f"give the file that it was trained on ({detector.card.trained_on}) as --data"
        )
    dataset = Dataset("held-out prompts", prompts, np.array(held.labels), held.groups, categories=held.categories)
    recorded = Scores(
        "recorded", dataset, detector.card.held_out_scores, threshold=detector.threshold, tie_zone=TIE_ZONE
    )
    return recorded, replace(recorded, name="detector", scores=detector.score(prompts, cache=True))
