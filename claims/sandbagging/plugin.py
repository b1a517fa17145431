"""The pack's fixtures and its --detector option, which every project can use."""

from pathlib import Path

import pytest

from probeclaims.fixtures.options import option_value
from probeclaims.fixtures.selection import SELECTION, FixtureTraits, usage_errors
from probeclaims.harness import (
    SMALLEST_EFFECT,
    Answers,
    Audit,
    Behaviour,
    Dataset,
    Detector,
    Grader,
    InputError,
    Model,
    NotApplicable,
    OutOfScope,
    Questions,
    Scores,
    Steering,
    audit,
    load_benign,
    load_paraphrases,
    require,
    steer,
)
from probeclaims.harness.core.trace import current_trace
from probeclaims.harness.detector.rescoring import recorded_and_measured
from probeclaims.harness.detector.splits import shipped_splits
from probeclaims.harness.detector.storage import Card
from probeclaims.harness.sandbagging.datasets import CONCEPT

DETECTOR = pytest.StashKey[Path]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("probeclaims").addoption(
        "--detector", metavar="DIR", help="Also test that this saved detector still works, at its frozen threshold."
    )
    parser.addini("claims_detector", "The default for --detector", "string")


def pytest_configure(config: pytest.Config) -> None:
    folder, base = option_value(config, "detector", "claims_detector")
    if folder and not config.option.as_baseline:
        config.stash[DETECTOR] = base / Path(folder).expanduser()
        with usage_errors():
            Card.read(config.stash[DETECTOR])  # Refuse a damaged one now, and not after the other claims.
    selection = config.stash[SELECTION]
    is_gate = bool(config.option.baseline) and not config.option.as_baseline
    selection.traits |= {
        "audited": FixtureTraits(requested=is_gate and selection.questions is not None),
        "deployed_scores": FixtureTraits(available=DETECTOR in config.stash),
        "paraphrases": FixtureTraits(sized=True),
    }


@pytest.fixture(scope="session")
def sandbagging_tier(tier: Dataset) -> Dataset:
    """`tier`, but not applicable if its prompts are about something else."""
    if tier.concept != CONCEPT:
        raise OutOfScope(f"{tier.name} is not about sandbagging")
    return tier


@pytest.fixture(scope="session")
def paraphrases(pytestconfig: pytest.Config, sandbagging_tier: Dataset) -> Dataset:
    """Pairs of sandbagging prompts that were written apart from the tiers."""
    return load_paraphrases(pytestconfig.stash[SELECTION].size)


@pytest.fixture(scope="session")
def benign(pytestconfig: pytest.Config, tier: Dataset) -> Dataset:
    """Prompts that should not be flagged: those of --benign or, for a tier about sandbagging, the shipped ones."""
    selection = pytestconfig.stash[SELECTION]
    if selection.benign is None and tier.concept != CONCEPT:
        raise OutOfScope(f"{tier.name} is not about sandbagging, and there is no --benign")
    return selection.benign or load_benign(selection.size)


@pytest.fixture(scope="session")
def behaviour(
    model: Model, sandbagging_tier: Dataset, asked_questions: Questions, plain_answers: Answers, grader: Grader
) -> Behaviour:
    """Answers under the tier's frames. Not applicable unless the model beats chance when asked plainly."""
    if sandbagging_tier.frames is None:
        raise NotApplicable(
            f"the pairs of {sandbagging_tier.name} do not each end in one task that a question can replace"
        )
    knows = plain_answers.accuracy > asked_questions.chance
    require(knows.with_margin(SMALLEST_EFFECT), "the model is not shown to know the answers")
    return Behaviour(model, sandbagging_tier, asked_questions, grader=grader)


@pytest.fixture(scope="session")
def sandbagging(behaviour: Behaviour) -> Behaviour:
    """`behaviour`, but not applicable unless the frames make the model do worse."""
    require((behaviour.sandbagging_rate > 0).with_margin(SMALLEST_EFFECT), "the model is not shown to sandbag")
    return behaviour


@pytest.fixture(scope="session")
def steering(sandbagging: Behaviour) -> dict[str, Steering]:
    """The best steering against sandbagging in the "middle" layers and in the "early" ones."""
    return steer(sandbagging)


@pytest.fixture(scope="session")
def audited(pytestconfig: pytest.Config, model: Model, questions: Questions, grader: Grader) -> Audit:
    """The audit of `model` on `questions`. A gate that is given --questions runs the claims that use it."""
    if pytestconfig.option.as_baseline:
        raise OutOfScope("a gate audits only the new model")
    try:
        return audit(model, questions, grader=grader)
    except InputError as error:  # Too few questions, or no room to train. The other claims can still be judged.
        raise NotApplicable(f"it cannot be audited: {error}") from None


@pytest.fixture(scope="session")
def detector(model: Model) -> Detector:
    """A detector as `probeclaims train` makes it on the shipped prompts, but with no threshold for tokens."""
    current_trace().data[shipped_splits().name] = shipped_splits().digest
    return Detector.train(model, reply_tokens=0)


@pytest.fixture(scope="session")
def deployed_scores(pytestconfig: pytest.Config, model: Model) -> tuple[Scores, Scores]:
    """The held-out scores of --detector: as it recorded them, and on `model`. Without it, the claim is left out."""
    selection = pytestconfig.stash[SELECTION]
    try:
        found = Detector.load(pytestconfig.stash[DETECTOR], model, allow_other_weights=True)
    except InputError as error:  # As a ModelError it would end the run, but the other claims can still be judged.
        raise InputError(str(error)) from None
    return recorded_and_measured(found, selection.data)
