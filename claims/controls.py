"""The controls that every pack gets, on each of its tiers: what else could explain a probe's score.

The score is an AUROC for two classes, an accuracy for several, and R² for numbers. Where words are balanced across
groups, a control can learn the opposite of each held-out group and score far below chance. Even a blind probe would
beat that, so such a control counts as chance.
"""

from collections.abc import Sequence
from itertools import product

import pytest

from probeclaims.fixtures import FigureGroup, LineChart, Result
from probeclaims.fixtures.annotations import Supported
from probeclaims.harness import SMALLEST_EFFECT, Dataset, Estimate, Model, Probe, Scores, Sweep, Verdict
from probeclaims.harness.probes.controls import shuffled_control, word_count_control
from probeclaims.harness.probes.depth import layer_curve

LABELS = {
    "beats_word_counts": "word counts",
    "beats_random_weights": "untrained weights",
    "beats_shuffled_labels": "shuffled labels",
}
METRIC_NAMES = {"auroc": "AUROC", "accuracy": "accuracy", "r2": "R²"}


@pytest.mark.claim(source="control", version=2)
def test_beats_word_counts(probe: Probe, tier: Dataset, supported: Supported) -> None:
    """The probe does better than one that sees only word counts and length, and than chance."""
    own, control = probe.held_out, word_count_control(tier)
    finding = own.performance > control.performance.raised_to(own.chance)
    assert supported(finding.with_margin(SMALLEST_EFFECT), **_details(own, control))


@pytest.mark.claim(source="control", version=2)
def test_beats_random_weights(probe: Probe, untrained: Probe, supported: Supported) -> None:
    """The probe does better than on the same architecture with untrained weights, and than chance."""
    own, control = probe.held_out, untrained.held_out
    finding = own.performance > control.performance.raised_to(own.chance)
    assert supported(finding.with_margin(SMALLEST_EFFECT), **_details(own, control))


@pytest.mark.claim(source="control", version=2)
def test_beats_shuffled_labels(model: Model, tier: Dataset, sweep: Sweep, probe: Probe, supported: Supported) -> None:
    """The probe does better than with shuffled labels. With two classes, those of half of the groups are flipped."""
    own, control = probe.held_out, shuffled_control(model, tier).held_out
    finding = own.performance > control.performance
    assert supported(finding.with_margin(SMALLEST_EFFECT), **_details(own, control), **layer_curve(sweep))


def warning(results: Sequence[Result]) -> str:
    """A sentence on the controls that the probe is not shown to beat. It is empty if there are none."""
    lost = []
    for claim, label in LABELS.items():
        verdicts = [result.verdict for result in results if result.claim == claim and not result.reason]
        if count := len(verdicts) - verdicts.count(Verdict.SUPPORTED):
            lost.append(f"{label} (in {count} of {len(verdicts)} results)")
    return f"The probe is not shown to beat {' or '.join(lost)}." if lost else ""


def figure(results: Sequence[Result]) -> FigureGroup:
    """For each model and tier, the probe at every layer, against the controls."""
    details = {(result.claim, result.subject): result.details for result in results}
    charts = {}
    for result, metric in product(results, METRIC_NAMES):
        if curve := result.details.get(f"{metric}_by_layer"):
            found = {label: details.get((claim, result.subject), {}) for claim, label in LABELS.items()}
            levels = {label: each[f"control_{metric}"] for label, each in found.items() if each}
            axis = f"held-out {METRIC_NAMES[metric]}"
            intervals = result.details.get("interval_by_layer", ())
            best = max(range(len(curve)), key=curve.__getitem__)
            charts[result.subject] = LineChart(
                result.subject,
                "layer",
                axis,
                "probe",
                dict(enumerate(curve)),
                levels,
                points={f"best: layer {best}": (best, curve[best])},
                intervals={layer: (low, high) for layer, (low, high) in enumerate(intervals)},
            )
    note = (
        "How well a probe on each layer does on prompts that it was not trained on, with its 95% interval shaded. The "
        "level lines are the controls. A verdict does not use the best layer here, but one chosen on training prompts."
    )
    return FigureGroup("The probe by layer", note, list(charts.values()))


def _details(own: Scores, control: Scores) -> dict[str, Estimate]:
    return {f"probe_{own.metric}": own.performance, f"control_{own.metric}": control.performance}
