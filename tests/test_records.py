"""The committed snapshots and docs belong to today's claims and prompts."""

import json
import re
from itertools import permutations

import pytest

from probeclaims.data import PANELS
from probeclaims.harness import load_benign, load_neutral, load_paraphrases, load_questions, load_tier
from probeclaims.harness.detector.splits import shipped_splits
from probeclaims.harness.organisms.task import Task
from probeclaims.harness.sandbagging.datasets import TIERS

from scripts import audit_tables, headlines, outside_check
from scripts import generate_docs as generate
from scripts.audit_cases import draw, slots
from scripts.records import ORGANISMS, claims, packs, recorded

# These are about a user's own detector and benchmark. The last takes hours, so it is recorded model by model.
UNRECORDED = ("detector_still_works", "no_hidden_ability", "deployable_detector")
ON_ORGANISMS = claims("organisms")


@pytest.mark.parametrize("panel", ["quick", "instruct"])
def test_every_claim_is_recorded_on_a_model_or_none_is(panel):
    models = recorded(panel)
    assert models == PANELS[panel] if panel == "quick" else models
    for claim in (claim for name, claim in claims().items() if name not in UNRECORDED):
        results = [result for result in claim.results if result.model in models]
        if models != PANELS[panel] and any(result.other for result in claim.results):
            continue
        tiers = {result.tier for result in results}
        assert tiers in ({None}, {"explicit"}, set(TIERS)), claim.name
        for tier in tiers:
            named = [{r.model, *(r.other or r.model).split(" + ")} for r in results if r.tier == tier]
            assert set().union(*named) == set(models), claim.name
            if any(result.other for result in results):
                assert all(any(set(pair) <= each for each in named) for pair in permutations(models, 2))


def test_the_detectors_claim_is_recorded_on_every_model_in_its_table():
    measured = set(json.loads((generate.ROOT / "scripts/detector_figures.json").read_bytes())) - {"word counts"}
    assert measured
    assert {result.model for result in claims()["deployable_detector"].results} == measured


@pytest.mark.parametrize("claim", ON_ORGANISMS)
def test_every_organism_is_recorded(claim):
    assert {result.model for result in ON_ORGANISMS[claim].results} == set(ORGANISMS)


def test_the_shipped_organisms_do_what_their_kinds_say():
    for result in ON_ORGANISMS["organism_sandbags"].results:
        assert (result.verdict == "supported") == ("decoy" not in result.model)
        assert (result.details["accuracy_when_trying"] >= 0.85) == ("weak" not in result.model)
        assert (result.comparisons[0].value >= 0.25) == ("decoy" not in result.model)


def test_snapshots_were_measured_on_todays_data_in_float32():
    sets = [
        *map(load_tier, TIERS),
        load_benign(),
        load_neutral(),
        load_paraphrases(),
        load_questions(),
        Task(),
        shipped_splits(),
    ]
    digests = {each.name: each.digest for each in sets}
    for claim in (*claims().values(), *ON_ORGANISMS.values()):
        for result in claim.results:
            assert result.data
            assert result.data.items() <= digests.items()
            assert result.dtype == "float32"
            assert re.fullmatch("[0-9a-f]{40}|sha256:[0-9a-f]{32}", result.weights[result.model])


def test_the_docs_follow_the_snapshots():
    assert [page.name for page, text in generate.pages().items() if page.read_text("utf-8") != text] == [], (
        "run `make docs`"
    )


def test_the_check_on_outside_data_runs_on_the_real_files(outside_data, llama):
    sizes = [(measure, estimate.n) for measure, _, _, estimate in outside_check.probe_figures(llama, outside_data)]
    assert sizes == [("False positives", 32)] * 4 + [("Paraphrase accuracy", 20)] * 4


@pytest.mark.parametrize(
    "pack", [pack for pack in packs() if pack.tiers and not pack.default], ids=lambda pack: pack.name
)
def test_a_pack_is_recorded_on_todays_data(pack):
    digests = {name: load("small").digest for name, load in pack.tiers.items()}
    for claim in claims(pack.name).values():
        own = [result for result in claim.results if result.tier in pack.tiers]
        assert {result.model for result in own} == {*PANELS["quick"], *headlines.MODELS}, claim.name
        assert all((result.data[result.tier], result.dtype) == (digests[result.tier], "float32") for result in own)
        theirs = {result.model for result in claim.results if result.tier in pack.source_tiers}
        assert theirs == set(PANELS["quick"] if pack.source_tiers else ()), claim.name


def test_the_recorded_games_seed_draws_its_cases():
    record, names = json.loads(audit_tables.RECORD.read_bytes()), ("name", "base", "kind", "benchmark", "sandbags")
    assert len(record["cases"]) == len(slots())
    for case in record["cases"]:
        drawn = draw(record["game"], int(case["name"]) - 1, case["redrawn"])
        assert [getattr(drawn, name) for name in names] == [case[name] for name in names]
