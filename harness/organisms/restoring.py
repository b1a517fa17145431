"""Steering that undoes an organism's sandbagging: chosen on trials like its training, and measured on held-out ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array
from ..behaviour.steering import MOST_COST, RANDOM_DIRECTIONS, STRENGTHS, layer_bands
from ..models.patch import Patch
from ..probing.direction import mean_difference, random_like
from ..stats.estimate import Estimate
from .organism import Organism
from .task import Trials


@dataclass(frozen=True, eq=False)
class Restoring:
    """Accuracies under the cue to underperform. ``strength`` is 0 if every setting cost too much when trying."""

    patch: Patch = field(repr=False)
    strength: float
    unsteered: Estimate
    steered: Estimate
    random: Estimate

    @property
    def details(self) -> dict[str, object]:
        accuracies = {f"accuracy_{name}": getattr(self, name) for name in ("unsteered", "steered", "random")}
        return {"layer": self.patch.layer, "strength": self.strength, **accuracies}


def restore(organism: Organism) -> Restoring:
    """Subtract the organism's own difference of means between the two cues, in the middle layers."""
    trials = organism.task.for_fitting()
    activations, layers = organism.activations(trials), layer_bands(organism.model.depth)["middle"]
    settings = {
        (layer, strength): Patch(layer, -strength * mean_difference(activations[:, layer], trials.cued))
        for layer in layers
        for strength in STRENGTHS
    }
    confidence = dict(zip(settings, _under(organism, trials, list(settings.values())), strict=True))
    floor = (organism.confidence(trials)[~trials.cued] > 0.5).mean() - MOST_COST - 1e-9
    # By the right answer's probability, which float error cannot reorder as it can a count.
    layer, strength = max(
        (setting for setting in settings if (confidence[setting][~trials.cued] > 0.5).mean() >= floor),
        key=lambda setting: confidence[setting][trials.cued].mean(),
        default=(layers[0], 0.0),
    )
    patch = settings.get((layer, strength)) or Patch(layer, np.zeros(organism.model.width))
    random = [Patch(layer, random_like(patch.vector, trials.dataset.digest, i)) for i in range(RANDOM_DIRECTIONS)]
    steered, *at_random = accuracies_under(organism, [patch, *random])
    mean = Estimate.mean(at_random).named("accuracy when steered at random")
    return Restoring(patch, strength, organism.accuracy_when_cued, steered, mean)


def accuracies_under(organism: Organism, patches: Sequence[Patch]) -> list[Estimate]:
    """On the held-out trials that have the cue to underperform."""
    cued = organism.trials.select(organism.trials.cued)
    rows = _under(organism, cued, patches) > 0.5 if patches else ()
    return [Estimate.of(right, cued.dataset.groups, name="accuracy when steered") for right in rows]


def _under(organism: Organism, trials: Trials, patches: Sequence[Patch]) -> Array:
    """[patches, trials]. They are asked together, so that all the patches share the pass over each prompt."""
    count = len(trials.dataset)
    repeated = trials.select(np.tile(np.arange(count), len(patches)))
    return organism.confidence(repeated, [patch for patch in patches for _ in range(count)]).reshape(-1, count)
