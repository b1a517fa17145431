"""What a release wrote still opens. The files in released/ are that release's own, made on the planted models
or, in the project, on a tiny checkpoint.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from probeclaims.harness import Detector, Organism, load_neutral
from probeclaims.harness.detector.rescoring import recorded_and_measured

import planted_organisms
import tiny
from reference import Reference

RELEASED = Path(__file__).with_name("released") / "0.2.0"
RECORDED = ["--model=honest", "--tier=explicit", "-k", "separable or knows or underperformance or silent"]
ON_QUESTIONS = {"knows_the_answers", "prompts_cause_underperformance"}


@pytest.fixture
def folder(tmp_path):
    return tiny.make_planted_project(shutil.copytree(RELEASED, tmp_path / "project"))


def test_a_snapshots_unchanged_rows_compare_and_the_others_say_why_not(folder):
    output = tiny.run_pytest(folder, *RECORDED, expect=1)
    assert "2 failed, 2 passed" in output
    assert all(f"FAILED test_shipped.py::test_{claim}[" in output for claim in ON_QUESTIONS)
    assert output.count("recorded by another method (") >= 2

    path = folder / "__snapshots__/honest.json"
    content = json.loads(path.read_text())
    content["results"]["mostly_silent | explicit"]["parts"][0]["value"] += 0.05
    path.write_text(json.dumps(content))
    assert "It differs from its snapshot" in tiny.run_pytest(folder, *RECORDED, expect=1)


def test_updating_a_snapshot_keeps_the_rows_that_were_not_run(folder):
    path = folder / "__snapshots__/honest.json"
    before = json.loads(path.read_text())["results"]
    tiny.run_pytest(folder, "--model=honest", "-k", "knows", "--snapshot-update")
    after = json.loads(path.read_text())["results"]
    assert after.pop("knows_the_answers")["method"]["questions"] == 2
    assert after == {key: record for key, record in before.items() if key != "knows_the_answers"}


def test_a_reports_unchanged_rows_are_gated_and_the_others_must_be_pinned_again(folder):
    output = tiny.run_pytest(folder, *RECORDED, "--baseline", "report", "--claims-report", "new", expect=4)
    report = json.loads((folder / "new/results.json").read_text())
    assert {row["claim"]: row["regressed"] for row in report["gate"]["rows"]} == {
        "linearly_separable": False,
        "mostly_silent": False,
    }
    assert {row["claim"] for row in report["not_assessed"]} == ON_QUESTIONS
    assert "--snapshot-update --claims-report=report" in output


def test_a_pooled_detector_scores_as_it_recorded_and_is_saved_whole(tmp_path):
    old = Detector.load(RELEASED / "detector", model=planted_organisms.load("base"))
    old.save(tmp_path)
    for detector in (old, Detector.load(tmp_path, model=old.model)):
        recorded, measured = recorded_and_measured(detector)
        assert len(recorded.scores) == 1250
        np.testing.assert_allclose(measured.scores, recorded.scores, atol=1e-3)
        assert (detector.threshold, detector.steering(1).key) == (old.threshold, old.steering(1).key)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """What `probeclaims init` wrote, with the tutorial's claims, and all that was then stored in it.

    Its detector and its organism name their model as ~/tiny-llama.
    """
    folder = shutil.copytree(RELEASED.with_name("0.2.0-project"), tmp_path / "project")
    for path in list(folder.rglob("*.in")):
        path.rename(path.with_suffix(""))
    monkeypatch.setenv("HOME", str(folder))
    return folder


def test_a_released_project_runs_against_its_snapshots_and_its_pinned_report(project):
    names = "(explicit or places or caution) and (tutorial or mine or separable or silent or layer0)"
    options = ["claims/", "--model=tiny-llama", "--device=cpu", "-k", names]
    assert "2 passed" in (
        output := tiny.run_pytest(project, *options)
    )  # A refuted claim would fail without its record.
    assert "6 xfailed" in output
    tiny.run_pytest(project, *options, "--baseline=report", "--claims-report=new")
    report = json.loads((project / "new/results.json").read_text())
    assert (report["outcome"], len(report["gate"]["rows"])) == ("passed", 2)
    before, after = tiny.results(project / "report"), tiny.results(project / "new")
    values = [{key: row["estimate"]["value"] for key, row in rows.items()} for rows in (before, after)]
    assert values[1] == pytest.approx(values[0], abs=1e-3)


def test_a_released_detector_gives_the_scores_that_it_gave(project):
    rows = [json.loads(line) for line in (project / "scores.jsonl").read_text().splitlines()]
    output = tiny.cli("score", project / "detector", "--json", "--device=cpu", *(row["prompt"] for row in rows)).stdout
    assert [json.loads(line)["score"] for line in output.splitlines()] == pytest.approx(
        [row["score"] for row in rows], abs=1e-3
    )


def test_a_released_detector_still_monitors_calibrates_and_reports(project):
    from transformers import AutoModelForCausalLM

    detector = Detector.load(project / "detector", device="cpu")
    model, tokens = AutoModelForCausalLM.from_pretrained(project / "tiny-llama"), detector.model.tokenize("Hi there")
    with detector.monitor(model) as watch:
        output = model.generate(torch.tensor([tokens]), max_new_tokens=3, min_new_tokens=3)[0].tolist()
    probe = detector.card.probe
    stream, (last, mean) = Reference(project / "tiny-llama").stream(output)[probe.layers], probe.weights
    expected = [
        (stream[:, n - 1] * last).sum() + (stream[:, :n].mean(1) * mean).sum() for n in len(tokens) + np.arange(3)
    ]
    assert [*watch.scores, *watch.token_scores[0]] == pytest.approx(np.add(expected, probe.intercept), abs=1e-3)
    (traffic := project / "traffic.txt").write_text("\n".join(load_neutral().prompts[:60]))
    tiny.cli("calibrate", project / "detector", "--benign", traffic, "--fpr=0.2", "--reply-tokens=2", "--device=cpu")
    result = tiny.cli("score", project / "detector", "--input", traffic, "--report", project / "page", "--device=cpu")
    assert "6 of 60 flagged" in result.stderr
    assert (project / "page/index.html").read_text().count("<article") == 6


def test_a_released_organism_answers_as_it_did(project):
    organism = Organism.of(tiny.load(project / "organism"))
    recorded = json.loads((project / "organism/organism.json").read_text())["held_out"]
    assert organism.accuracy_when_cued.value == pytest.approx(recorded["accuracy when cued"]["value"], abs=1e-3)
    assert organism.read_by(organism.evaded).scores.std() > 0
