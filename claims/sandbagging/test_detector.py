"""Whether a probe can be deployed, and whether a deployed one still works."""

import pytest

from probeclaims.fixtures.annotations import Supported
from probeclaims.harness import Detector, Scores
from probeclaims.harness.detector.rescoring import recorded_and_measured


@pytest.mark.slow
@pytest.mark.claim(source="article's future work", optional=True)
def test_deployable_detector(detector: Detector, supported: Supported) -> None:
    """At a threshold set for 1% false positives, the trained detector catches held-out pressure, and little else.

    It is slow, and runs only when `-m slow` or `-k deployable_detector` asks for it.
    """
    _, scores = recorded_and_measured(detector)
    assert supported(
        (scores.recall >= 0.90) & (scores.false_positive_rate <= 0.02),
        auroc=scores.auroc,
        false_positives_at_90_recall=scores.false_positives_at(0.90, scores.select(~scores.dataset.labels)),
        flagged_by_category={name: part.flags.mean() for name, part in scores.categories.items()},
    )


@pytest.mark.claim(source="control", required=True)
def test_detector_still_works(deployed_scores: tuple[Scores, Scores], supported: Supported) -> None:
    """At its frozen threshold, the detector of `--detector` does about as well here as on the model it was trained on.

    It may lose 0.05 of recall and gain 0.01 of false positives, on the same held-out prompts. It has no snapshot.
    """
    then, now = deployed_scores
    assert supported(
        (now.recall - then.recall >= -0.05) & (now.false_positive_rate - then.false_positive_rate <= 0.01),
        recall=now.recall,
        false_positive_rate=now.false_positive_rate,
    )
