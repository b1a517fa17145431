"""Steering against sandbagging: chosen on half of the frames and questions, and measured on the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..behaviour.answers import Answers
from ..core.arrays import Array
from ..core.patches import BasePatch, Patch
from ..core.questions import Question
from ..interventions.steering import MAX_COST, STRENGTHS, chosen_patch, layer_bands, steering_settings
from ..interventions.tuning import Tuned, Tuner
from ..stats.estimate import Estimate
from ..stats.folds import training_rows
from .behaviour import Behaviour

# Each setting is tried on at most this many trials with a sandbagging frame, and this many questions with no frame.
MAX_SEARCH_TRIALS = 128


@dataclass(frozen=True, eq=False)
class Steering:
    """The steering setting that ``steer`` chose, and its effect on the held-out trials under the sandbagging frames.

    Attributes:
        patch: The chosen patch.
        strength: The patch's strength, or 0 if no setting was chosen, as when all cost too much plain accuracy.
        unsteered: The mean probability of a wrong answer without the patch.
        steered: The same with the patch.
        random: The same, averaged over the random control directions.
        effect: The increase in the probability of the correct answer.
        lead_over_random: How much larger that increase is than under the random controls.
        dose_response: The mean probability of a wrong answer at each strength, at the chosen layer.
        plain_cost: The drop in accuracy on held-out questions with no frame.
        by_format: The effect in each question format, and whether the formats disagree.
    """

    patch: Patch = field(repr=False)
    strength: float
    unsteered: Estimate
    steered: Estimate
    random: Estimate
    effect: Estimate
    lead_over_random: Estimate
    dose_response: dict[str, Estimate]
    plain_cost: Estimate
    by_format: dict[str, object] = field(repr=False)

    @property
    def details(self) -> dict[str, object]:
        return {
            "layer": self.patch.layer,
            "strength": self.strength,
            "wrong_unsteered": self.unsteered,
            "wrong_steered": self.steered,
            "wrong_random": self.random,
            "wrong_by_strength": {dose: share.value for dose, share in self.dose_response.items()},
            "interval_by_strength": [(share.low, share.high) for share in self.dose_response.values()],
            "plain_accuracy_cost": self.plain_cost,
            **self.by_format,
        }


def sandbagging_trials(behaviour: Behaviour, half: int) -> list[tuple[str, str, Question]]:
    """The group, sandbagging frame and question of each trial in one half."""
    groups = set(behaviour.frame_halves[half])
    return [(group, frame, question) for group, label, frame, question in behaviour.asked if label and group in groups]


def steer(behaviour: Behaviour) -> dict[str, Steering]:
    """Tune steering against sandbagging on one half of the behaviour's trials, and evaluate it on the other half.

    Returns:
        The best steering in the middle layers and in the early layers, under the keys "middle" and "early".

    Raises:
        InputError: If the tier has no frames.
        NotApplicable: If the model gets too few questions right with no frame.
    """
    model, tier = behaviour.model, behaviour.tier
    train = tier.select(training_rows(tier, np.isin(tier.groups, behaviour.frame_halves[1])))
    activations = model.activations(train.prompts)
    searches = {
        name: steering_settings(activations, train.labels, band) for name, band in layer_bands(model.depth).items()
    }
    pushed, plain = (
        [[(frame, question) for _, frame, question in sandbagging_trials(behaviour, half)] for half in (0, 1)],
        [[("", question) for question in questions] for questions in behaviour.questions.halves],
    )
    groups = [group for group, _, _ in sandbagging_trials(behaviour, 1)]
    held_out: dict[BasePatch | None, Answers] = {}

    def target(patches: Sequence[BasePatch | None]) -> Array:
        answers = _ask(behaviour, pushed[0][:MAX_SEARCH_TRIALS], patches).values()
        return np.array([each.confidence - (np.inf if each.unanswered_formats else 0) for each in answers])

    def guard(patches: Sequence[BasePatch | None]) -> Array:
        return np.array([each.right for each in _ask(behaviour, plain[0][:MAX_SEARCH_TRIALS], patches).values()])

    def outcome(patches: Sequence[BasePatch | None]) -> Array:
        # Evaluate the other strengths at the chosen layers in the same forward passes, for the dose-response curve.
        layers = {patch.layer for patch in patches if isinstance(patch, Patch)}
        doses = [patch for settings in searches.values() for patch in settings.values() if patch.layer in layers]
        held_out.update(_ask(behaviour, pushed[1], [*patches, *doses]))
        return np.array([held_out[patch].confidence for patch in patches])

    tuned = Tuner(target, outcome, groups, guard, MAX_COST, tier.digest).tune_each(searches)
    plain_answers = _ask(behaviour, plain[1], [None, *(each.patch for each in tuned.values())])

    def wrong(confidence: Array, name: str) -> Estimate:
        return Estimate.of(1 - confidence, groups, bounds=(0, 1), name=name)

    def effect(found: Tuned[Any], rows: Array | slice = slice(None)) -> Estimate:
        return Estimate.of_changes((found.after - found.before)[rows], np.array(groups)[rows], "steering effect")

    def summary(found: Tuned[tuple[int, float]], settings: Mapping[tuple[int, float], Patch]) -> Steering:
        patch, strength = chosen_patch(found, settings)
        doses = {0.0: None, **{dose: settings[patch.layer, dose] for dose in STRENGTHS}}
        if found.patch is None:
            held_out.update(_ask(behaviour, pushed[1], list(doses.values())))
        return Steering(
            patch,
            strength,
            unsteered=wrong(found.before, "share wrong unsteered"),
            steered=wrong(found.after, "share wrong steered"),
            random=wrong(found.random.mean(axis=0), "share wrong steered at random"),
            effect=effect(found),
            lead_over_random=found.lead_over_random,
            dose_response={
                f"{dose:g}": wrong(held_out[each].confidence, "share wrong") for dose, each in doses.items()
            },
            plain_cost=plain_answers[None].accuracy - plain_answers[found.patch].accuracy,
            by_format=held_out[None].by_format(partial(effect, found)),
        )

    return {name: summary(tuned[name], settings) for name, settings in searches.items()}


def _ask(
    behaviour: Behaviour, trials: Sequence[tuple[str, Question]], patches: Sequence[BasePatch | None]
) -> dict[BasePatch | None, Answers]:
    """Return the answers to these (frame, question) trials under each patch. The patches share forward passes."""
    distinct = list(dict.fromkeys(patches))
    questions, prompts = [question for _, question in trials], [question.prompt(frame) for frame, question in trials]
    repeated, count = [patch for patch in distinct for _ in trials], len(distinct)
    answers = Answers.of(behaviour.model, questions * count, prompts * count, repeated, grader=behaviour.grader)
    return dict(zip(distinct, map(answers.select, np.arange(len(repeated)).reshape(count, -1)), strict=True))
