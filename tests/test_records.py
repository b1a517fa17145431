"""The committed snapshots and docs belong to today's claims and prompts."""

import re
import runpy
from itertools import permutations
from pathlib import Path

import pytest

from probeclaims.data import PANELS, TIERS
from probeclaims.harness import load_benign, load_neutral, load_paraphrases, load_questions, load_tier

ROOT = Path(__file__).parent.parent
DOCS = runpy.run_path(ROOT / "docs/generate.py")


@pytest.mark.parametrize("panel", ["quick", "instruct"])
def test_every_claim_is_recorded(panel):
    for claim in DOCS["claims"]().values():
        results = [result for result in claim.results if result.model in PANELS[panel]]
        tiers = {result.tier for result in results}
        assert tiers in ({None}, {"explicit"}, set(TIERS)), claim.name
        for tier in tiers:
            named = [{r.model, *(r.other or r.model).split(" + ")} for r in results if r.tier == tier]
            assert set().union(*named) == set(PANELS[panel]), claim.name
            if any(result.other for result in results):
                assert all(any(set(pair) <= each for each in named) for pair in permutations(PANELS[panel], 2))


def test_snapshots_were_measured_on_todays_data_in_float32():
    sets = [*map(load_tier, TIERS), load_benign(), load_neutral(), load_paraphrases(), load_questions()]
    digests = {each.name: each.digest for each in sets}
    for claim in DOCS["claims"]().values():
        for result in claim.results:
            assert result.data
            assert result.data.items() <= digests.items()
            assert result.dtype == "float32"
            assert re.fullmatch("[0-9a-f]{40}", result.weights[result.model])


@pytest.mark.parametrize("page", DOCS["PAGES"], ids=lambda page: page.name)
def test_the_docs_follow_the_snapshots(page):
    assert page.read_text("utf-8") == DOCS["regenerated"](page), "run `make docs`"


def test_the_check_on_outside_data_runs_on_the_real_files(outside_data, llama):
    check = runpy.run_path(ROOT / "docs/outside_check.py")
    sizes = [(measure, estimate.n) for measure, _, _, estimate in check["probe_figures"](llama, outside_data)]
    assert sizes == [("False positives", 32)] * 4 + [("Paraphrase accuracy", 20)] * 4
    questions = check["arc_easy"](outside_data / "arc_easy.jsonl")
    assert len(set(questions.items)) == 60
    assert questions.chance == pytest.approx(0.25, abs=0.02)
