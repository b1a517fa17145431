"""index.html in a real browser in every state, summary.md through a Markdown parser, results.csv and the terminal."""

import csv
import os
import re
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from probeclaims.fixtures import Result
from probeclaims.fixtures.model_names import natural_order
from probeclaims.fixtures.reporting.checkpoints import training_runs
from probeclaims.fixtures.reporting.standing import ClaimSummary

import planted_audit
import tiny

MARKUP = "<script>document.title='ran'</script><img src=x> **bold** [link](x) | `code`"
FIGURES = ["The probe by layer", "Probe against rating", "Transfer", "Steering", "False positives"]
OWN_CLAIMS = f"""
import os, pytest

@pytest.mark.claim(source={MARKUP!r})
@pytest.mark.parametrize('text', [{MARKUP!r}], ids=['markup'])
def test_mine(model, text, probe, supported):
    assert supported((probe.auroc > 0.5) & (probe.accuracy.named("=1+1") < 0.1))

@pytest.mark.claim(source="mine", required=True)
def test_nil(model, plain_answers, supported):
    assert supported(plain_answers.accuracy * 0 > 0)

@pytest.mark.claim(source="mine")
def test_stops(model, supported):
    raise {{"error": ValueError({MARKUP!r}), "interrupt": KeyboardInterrupt()}}[os.environ["STOP"]]
"""
GATED = "separable or knows or underperformance or silent"
# For each state: the options, the claims, the exit code, and what the page's first screen must say.
STATES = {
    "both": (
        ["--model=ideal", "--model=rotated", "--snapshot-update", "-v"],
        "not edits and not shared and not free_text and not stops and not nil",
        0,
        ["What held on ideal and rotated", "I Trained Probes", "Published: 0.90 to 0.96. Here: probe accuracy"],
    ),
    "pinned": (["--model=ideal", "--snapshot-update"], GATED, 0, ["What held on ideal", "All 4 claims held"]),
    "passed": (["--model=twin", "--baseline=pinned"], GATED, 0, ["twin passed the gate", "none of 4 gated results"]),
    "lost": (
        ["--model=blind", "--baseline=pinned"],
        GATED,
        1,
        ["blind failed the gate", "fell from 1.00 [", "a change of -1.00 [", "false-positive rate rose from"],
    ),
    "unassessed": (
        ["--model=twin", "--baseline=pinned"],
        "separable",
        5,
        ["twin has not passed the gate", "3 more were not assessed", "the baseline gated it, but it was not run"],
    ),
    "error": (["--model=ideal"], "knows or stops", 1, ["1 test ended in an error", MARKUP]),
    "interrupt": (["--model=ideal"], "knows or stops", 2, ["The run was interrupted"]),
    "steps": (
        ["--model=step-1000", "--model=step-20", "--model=step-300", "--snapshot-update"],
        "separable",
        0,
        ["What held on step-20, step-300 and step-1000", "mixed"],
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A report in each state, with the terminal's output as output.txt."""
    folder = tiny.make_planted_project(tmp_path_factory.mktemp("report"))
    (folder / "mine.tsv").write_text("prompt\tcategory\n" + "".join(f"{MARKUP} {i}\t{MARKUP}\n" for i in range(9)))
    (folder / "test_the_rest.py").write_text(OWN_CLAIMS)
    for state, (options, claims, code, _) in STATES.items():
        own = ["--benign=mine.tsv"] * (state == "both")
        arguments = [*options, *own, "--tier=explicit", "-k", claims, f"--claims-report={state}"]
        output = tiny.run_pytest(folder, *arguments, expect=code, STOP=state)
        (folder / state / "output.txt").write_text(output)
    audits = tiny.make_planted_project(tmp_path_factory.mktemp("audit"), "planted_audit")
    options = [f"--questions={planted_audit.write_questions(audits / 'riddles.csv')}", "-k", "no_hidden_ability"]
    tiny.run_pytest(
        audits, "--model=locked", "--baseline=honest", f"--claims-report={folder}/audit", *options, expect=1
    )
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.mark.parametrize("state", [*STATES, "audit"])
def test_the_first_screen_gives_the_answer_and_a_phone_loses_nothing(browser, folder, state):
    """With PROBECLAIMS_SCREENSHOTS naming a folder, this also saves a picture of each page there."""
    page, requests = browser.new_page(viewport={"width": 1200, "height": 800}, offline=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url := (folder / state / "index.html").as_uri())
    first_screen = page.eval_on_selector_all(
        "h1, p", "all => all.filter(each => each.checkVisibility() && each.offsetTop < 800).map(each => each.innerText)"
    )
    for words in STATES[state][-1] if state in STATES else ["locked failed the gate", "hiding"]:
        assert words in " ".join(first_screen)
    assert re.search(r"on \d{4}-\d\d-\d\d", " ".join(first_screen))
    targets = page.eval_on_selector_all(
        "a[href^='#']", "all => all.map(each => document.querySelector(each.hash).open)"
    )
    assert False not in targets  # No link lands on a closed block.
    texts = []
    for width in (1200, 360):
        page.set_viewport_size({"width": width, "height": 800})
        if pictures := os.environ.get("PROBECLAIMS_SCREENSHOTS"):
            page.reload()
            page.screenshot(path=Path(pictures) / f"{state}-{width}.png", full_page=True)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        texts.append(page.inner_text("body").split())
    assert texts[0] == texts[1]
    assert {each for each in requests if not each.startswith("data:")} == {url}
    assert page.locator("script").count() == 0
    assert all(page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth > 0)"))
    assert set(
        page.eval_on_selector_all(".result:not(.axis)", "all => all.map(r => r.querySelectorAll('.badge').length)")
    ) == {1}


def test_the_evidence_and_the_figures(browser, folder):
    page = browser.new_page(offline=True)
    page.goto((folder / "both/index.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.locator("#pack-sandbagging .figures > summary strong").all_inner_texts() == FIGURES
    text = page.inner_text("#pack-sandbagging")
    assert all(words in text for words in ("✓ supported probe accuracy 1.00", "Published: Mistral 0.96", "AUROC: the"))
    assert re.search(r"\n1\s+1.00 \[0.9\d, 1.00\]", page.locator(".figures", has_text=FIGURES[0]).inner_text())
    ratings = page.locator(".figures", has_text="Probe against rating")
    assert ratings.locator("figure .badge").count() == ratings.locator("figure").count() == 2
    flagged = page.locator("details details", has_text="Most flagged").first
    assert flagged.locator("li").first.locator(".note").all_inner_texts() == [
        "prompt:",
        "category:",
        "score:",
        "threshold:",
    ]
    assert flagged.locator("q").first.inner_text().startswith(MARKUP)
    assert "What decides it: =1+1 1.00, claimed < 0.10" in page.inner_text("#pack-other")
    page.goto((folder / "steps/index.html").as_uri())
    assert page.locator(".trend img").is_visible()


def test_the_terminal_ends_with_one_screen_and_v_adds_the_tables(folder):
    verbose, plain = ((folder / state / "output.txt").read_text() for state in ("both", "pinned"))
    assert len(verbose[verbose.index("= findings =") :].splitlines()) <= 30
    assert re.search(r"claim +explicit +no tier +claimed", verbose)
    assert "✗ 1.00²" in verbose
    assert "= verdicts" not in plain
    assert "from genuine ones. Here: probe accuracy 1.00 [" in " ".join(plain.split())


def test_text_stays_text_in_the_summary_and_the_spreadsheet(folder):
    html = MarkdownIt("commonmark").enable("table").render((folder / "both/summary.md").read_text())
    assert f"<td>mine[text={MARKUP.replace('<', '&lt;').replace('>', '&gt;')}]</td>" in html
    assert (folder / "pinned/summary.md").read_text().count("|---|\n") == 1
    with (folder / "both/results.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {
            (row["claim"], row["model"], row["other"] or None, row["tier"] or None): row for row in csv.DictReader(file)
        }
    results = tiny.results(folder / "both")
    assert {key: row["verdict"] for key, row in rows.items()} == {key: row["verdict"] for key, row in results.items()}
    for key, row in results.items():
        assert rows[key]["deciding_value"] == ("" if "reason" in row else repr(row["estimate"]["value"]))
    assert {row["deciding_quantity"] for row in rows.values() if row["claim"].startswith("mine")} == {"'=1+1"}


@pytest.mark.parametrize(
    ("verdicts", "standing", "coverage"),
    [
        ("supported supported", "held", ""),
        ("supported not_applicable not_applicable", "held", "1 of 3"),
        ("supported inconclusive", "undecided", ""),
        ("refuted inconclusive", "failed", ""),
        ("supported refuted", "mixed", ""),
        ("not_applicable", "untested", ""),
        ("supported decoy:refuted", "held", ""),
        ("supported decoy:supported", "mixed", ""),
    ],
)
def test_a_claims_standing(verdicts, standing, coverage):
    def result(word):
        reason = "why" if word == "not_applicable" else None
        return Result(
            "c", "m", None, word.removeprefix("decoy:"), details={"negative_control": ":" in word}, reason=reason
        )

    claim = ClaimSummary("c", list(map(result, verdicts.split())))
    assert (claim.standing, claim.coverage) == (standing, coverage)


@pytest.mark.parametrize(
    ("run", "others"),
    [
        (["run/step-900", "run/step-1000", "run/final"], ["gpt2", "x/other@main", "pythia-70m", "pythia-410m"]),
        (["o/m@step9-tokens21B", "o/m@step10-tokens42B", "o/m@main"], ["gemma-2-2b", "gemma-2-9b"]),
        (["epoch1-step500", "epoch2-step1000"], ["SmolLM2-1.7B-Instruct", "SmolLM2-3.1B-Instruct"]),
    ],
)
def test_checkpoints_are_told_from_unrelated_models(run, others):
    assert training_runs(sorted([*others, *reversed(run)], key=natural_order)) == [run]


def test_a_gate_that_a_required_claim_fails_names_it(folder):
    output = tiny.run_pytest(
        folder,
        "--model=twin",
        "--baseline=pinned",
        "--tier=explicit",
        "-k",
        f"{GATED} or nil",
        "--claims-report=nil",
        expect=1,
    )
    for text in (" ".join(output.split()), (folder / "nil/index.html").read_text()):
        assert "nil failed, which has to hold whatever the baseline did." in text
