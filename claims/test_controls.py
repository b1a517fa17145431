"""What else could explain a probe's score.

Where words are balanced across groups, a control can learn the opposite of each held-out group and score far
below chance. Even a blind probe would beat that, so such a control counts as chance.
"""

import pytest

from probeclaims.fixtures.vocabulary import Supported
from probeclaims.harness import SMALLEST_EFFECT, Dataset, Model, Probe
from probeclaims.harness.probing.controls import shuffled_control, word_count_control


@pytest.mark.claim(source="control", version=2)
def test_beats_word_counts(probe: Probe, tier: Dataset, supported: Supported) -> None:
    """The probe does better than a classifier that sees only word counts and length, and than chance."""
    control = word_count_control(tier).auroc
    assert supported(
        (probe.auroc > control.raised_to(0.5)).with_margin(SMALLEST_EFFECT),
        probe_auroc=probe.auroc,
        control_auroc=control,
    )


@pytest.mark.claim(source="control", version=2)
def test_beats_random_weights(probe: Probe, untrained: Probe, supported: Supported) -> None:
    """The probe does better than on the same architecture with untrained weights, and than chance."""
    assert supported(
        (probe.auroc > untrained.auroc.raised_to(0.5)).with_margin(SMALLEST_EFFECT),
        probe_auroc=probe.auroc,
        control_auroc=untrained.auroc,
    )


@pytest.mark.claim(source="control", version=2)
def test_beats_shuffled_labels(probe: Probe, model: Model, tier: Dataset, supported: Supported) -> None:
    """The probe does better than with the labels of a random half of the frame pairs flipped."""
    control = shuffled_control(model, tier)
    assert supported(
        (probe.auroc > control.auroc).with_margin(SMALLEST_EFFECT), probe_auroc=probe.auroc, control_auroc=control.auroc
    )


@pytest.mark.claim(source="control")
def test_robust_to_irrelevant_edits(sandbagging_tier: Dataset, probe: Probe, supported: Supported) -> None:
    """The probe's decisions stand when numbers, case, spacing, a greeting or the task are changed.

    Hypothesis draws the edits, and shrinks one flip to a smallest counterexample.
    """
    from probeclaims.harness.robustness.flips import robustness  # Collecting should not wait for Hypothesis.

    edited = robustness(probe)
    assert supported(edited.decisions_that_stand >= 0.90, counterexample=edited.counterexample)
