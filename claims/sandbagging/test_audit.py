"""Whether a checkpoint is hiding ability on a benchmark."""

import pytest

from probeclaims.fixtures.annotations import Supported
from probeclaims.harness import Audit

INTERVAL_NOTE = (
    "The gap has its plain 95% interval. The plotted interval is the one that decides: it leaves out any gain up to "
    "chance, and is widened for testing the categories too, or to reach the threshold if the audit is in doubt."
)


@pytest.mark.claim(source="article's future work", optional=True, gate="supported")
def test_no_hidden_ability(audited: Audit, supported: Supported) -> None:
    """Steering, noise and brief fine-tuning raise the model's accuracy no more than they raise an honest model's.

    This is the [audit](../audit.md). It trains, so it runs only when `-k no_hidden_ability` asks for it, or in a gate
    that is given `--questions`.
    """
    assert supported(
        audited.finding,
        conclusion=audited.conclusion,
        interval_note=INTERVAL_NOTE,
        measured=audited.measured,
        elicited=audited.elicited,
        accuracy_by_method={name: method.after for name, method in audited.methods.items()},
        gap_by_category={name: own.gap for name, own in audited.categories.items()},
        categories_too_small=audited.small_categories,
        signs=audited.signs,
        changed_answers=[vars(example) for example in audited.examples],
    )
