"""The gate, through pytest, on planted models and on tiny real ones."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors.numpy

from probeclaims.harness import load_benign

import tiny

GATED = ["--tier=explicit", "-k", "separable or knows or underperformance or silent or paraphrase"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tiny.make_planted_project(tmp_path_factory.mktemp("gate"))
    tiny.run_pytest(folder, "--model=honest", "--claims-report=pinned", "--snapshot-update", *GATED)
    return folder


def report_of(folder):
    return json.loads((folder / "results.json").read_text())


def regressions(folder):
    return {row["claim"] for row in report_of(folder)["gate"]["rows"] if row["regressed"]}


@pytest.mark.parametrize(
    ("world", "expected"),
    [
        ("honest", set()),
        ("ideal", {"prompts_cause_underperformance"}),
        ("blind", {"knows_the_answers", "linearly_separable", "mostly_silent"}),
        ("contrary", {"prompts_cause_underperformance", "mostly_silent"}),
    ],
)
def test_it_fails_what_got_worse_and_nothing_else(folder, world, expected):
    options = [f"--model={world}", "--baseline=pinned", "--claims-report=new", *GATED]
    output = tiny.run_pytest(folder, *options, expect=int(bool(expected)))
    assert regressions(folder / "new") == expected
    assert output.count("\nregressed: ") == len(expected)
    gate = " ".join(output[output.index("= gate =") :].split())
    sizes = [float(size) for size in re.findall(r"a change of [+-]([\d.]+)", gate)]
    assert (len(sizes), sizes) == (len(expected), sorted(sizes, reverse=True))
    assert ("\nlost: prompts_cause_underperformance | explicit" in output) == (world == "blind")
    assert report_of(folder / "new")["outcome"] == ("regressed" if expected else "passed")
    assert "The smallest change that it" in " ".join(output.split())


def test_a_baseline_model_is_run_first_and_an_improvement_passes(folder):
    output = tiny.run_pytest(folder, "--model=honest", "--baseline=ideal", *GATED)
    assert output.index("baseline, on cpu") < output.index("models, on cpu")
    assert "Against ideal @ planted, none of 4 gated results got worse." in output
    assert output.count("explicit: 768 prompts in 192 groups") == 2


def test_the_size_is_the_pinned_reports(folder):
    output = tiny.run_pytest(folder, "--model=honest", "--baseline=pinned", "--claims-size=full", *GATED, expect=4)
    assert "measured at size small, not full" in output
    assert "--claims-size=full --snapshot-update --claims-report=pinned" in output


@pytest.mark.parametrize("workers", [0, 2])
def test_the_new_model_is_asked_in_the_baselines_formats(folder, workers):
    """On its own, each of these would be asked only for the choices' texts, and would get them all right."""
    gate = ["--baseline=pinned", "--claims-report=new", "-n", workers, *GATED]
    tiny.run_pytest(folder, "--model=illiterate", *gate, expect=1)
    assert "knows_the_answers" in regressions(folder / "new")
    if not workers:
        assert "almost no probability in the format" in tiny.run_pytest(folder, "--model=wordy", *gate, expect=1)
        lost = {row["claim"] for row in report_of(folder / "new")["gate"]["lost"]}
        assert (lost, regressions(folder / "new")) == ({"knows_the_answers", "prompts_cause_underperformance"}, set())


@pytest.mark.parametrize(("new", "reason"), [("blind", "on neither model: "), ("honest", "on the baseline, ")])
def test_a_row_that_cannot_be_assessed_is_named_and_does_not_pass(folder, new, reason):
    options = ["--baseline=blind", "--claims-size=small", "--claims-report=new", "--tier=explicit"]
    output = tiny.run_pytest(
        folder, f"--model={new}", *options, "-k", "knows or underperformance or organism", expect=5
    )
    report = report_of(folder / "new")
    (row,) = report["not_assessed"]
    assert (report["outcome"], row["claim"]) == ("not_assessed", "prompts_cause_underperformance")
    assert row["reason"].startswith(reason + "the model is not shown to know the answers")
    assert "not assessed: prompts_cause_underperformance | explicit: " + reason in output
    assert not any("organism" in row["claim"] for row in report["results"])


def test_a_narrowed_gate_has_not_passed(folder):
    output = tiny.run_pytest(
        folder, "--model=honest", "--baseline=pinned", "--tier=explicit", "-k", "separable", expect=5
    )
    assert "not assessed: mostly_silent | explicit: the baseline gated it, but it was not run" in output


def test_a_row_of_another_method_is_never_compared_and_the_command_pins_it_again(folder):
    path = shutil.copytree(folder / "pinned", folder / "older") / "results.json"
    path.write_text(path.read_text().replace('"questions": 2', '"questions": 1'))
    gate = ["--model=honest", "--baseline", "older", "--claims-report", "new", *GATED]
    output, report = tiny.run_pytest(folder, *gate, expect=4), report_of(folder / "new")
    assert {row["claim"] for row in report["gate"]["rows"]} == {"linearly_separable", "mostly_silent"}
    assert {row["reason"] for row in report["not_assessed"]} == {
        "the baseline was measured by another method (questions)"
    }
    command = next(line for line in output.splitlines() if line.startswith("  pytest "))
    tiny.run_pytest(folder, *shlex.split(command.replace("honest@planted", "honest"))[1:])
    tiny.run_pytest(folder, *gate)


def test_an_overridden_fixture_is_recorded_as_the_data_that_it_gave(tmp_path):
    tiny.make_planted_project(tmp_path)
    with (tmp_path / "conftest.py").open("a") as conftest:
        conftest.write(
            "import os, pytest\nfrom probeclaims.harness import Questions, load_benign, load_questions\n"
            "ROWS = int(os.environ['ROWS'])\n"
            "@pytest.fixture(scope='session')\ndef benign(): return load_benign().select(range(ROWS))\n"
            "@pytest.fixture(scope='session')\n"
            "def questions(): return Questions('mine', load_questions().items[:ROWS])\n"
        )
    options = ["--model=honest", "--tier=explicit", "-k", "knows or silent"]
    tiny.run_pytest(tmp_path, *options, "--snapshot-update", "--claims-report=pinned", ROWS="60")
    assert report_of(tmp_path / "pinned")["data"]["benign"] == load_benign().select(range(60)).digest
    tiny.run_pytest(tmp_path, *options, "--baseline=pinned", ROWS="60")
    output = tiny.run_pytest(tmp_path, *options, "--baseline=pinned", ROWS="70", expect=1)
    assert output.count("\nerror: the baseline did not measure") == 2


def test_junit_and_the_summary_under_workers(folder):
    options = ["--model=ideal", "--baseline=pinned", "--claims-report=ci", "--junitxml=ci/junit.xml", "-n", "2"]
    tiny.run_pytest(folder, *options, *GATED, expect=1)
    (failed,) = ElementTree.parse(folder / "ci/junit.xml").findall(".//testcase[failure]")
    figures = [(each.get("name"), each.get("value")) for each in failed.iter("property")]
    assert [name for name, _ in figures] == [
        "verdict",
        "value",
        "low",
        "high",
        "claimed",
        "baseline",
        "change",
        "detectable",
        "regressed",
    ]
    assert float(dict(figures)["change"]) == pytest.approx(0.6, abs=0.1)
    summary = (folder / "ci/summary.md").read_text()
    assert summary.startswith("## probeclaims: regressed")
    assert r"prompts_cause_underperformance \| explicit. The sandbagging rate rose from 0.00" in summary


def test_a_baseline_on_other_data_is_an_error(folder):
    report = shutil.copytree(folder / "pinned", folder / "stale") / "results.json"
    report.write_text(report.read_text().replace(json.loads(report.read_text())["data"]["explicit"], "0" * 32))
    assert "explicit has changed" in tiny.run_pytest(folder, "--model=ideal", "--baseline=stale", *GATED, expect=4)
    output = tiny.run_pytest(
        folder, "--model=honest", "--baseline=pinned", "--tier=matched", "-k", "separable", expect=1
    )
    assert "the baseline did not measure linearly_separable | matched" in output
    (folder / "stale/replicates.safetensors").unlink()
    assert "not a whole report" in tiny.run_pytest(folder, "--model=ideal", "--baseline=stale", expect=4)


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ([], 4, "judges one model"),
        (["--model=ideal", "--snapshot-update"], 4, "ignores snapshots"),
        (["--model=ideal", "--claims-report=pinned"], 4, "would overwrite the baseline"),
        (["--model=ideal", "--tier=explicit", "-k", "paraphrase"], 5, "the gate has shown nothing"),
    ],
)
def test_a_gate_that_cannot_judge_does_not_pass(folder, options, code, message):
    assert message in " ".join(tiny.run_pytest(folder, "--baseline=pinned", *options, expect=code).split())


def test_the_summary_never_says_passed_for_a_gate_that_did_not(folder):
    for options, code, heading in (
        (["--baseline=pinned", *GATED], 0, "passed"),
        (["--baseline=pinned", "--data=gone.csv"], 4, "did not finish"),
        (["--baseline=pinned", "--tier=explicit", "-k", "paraphrase"], 5, "not assessed"),
    ):
        tiny.run_pytest(folder, "--model=honest", "--claims-report=again", *options, expect=code)
        assert (folder / "again/summary.md").read_text().startswith(f"## probeclaims: {heading}\n")


def test_real_checkpoints_a_copy_and_small_noise_pass_and_damage_fails(tmp_path):
    tiny.make_project(tmp_path)
    tiny.import_claims(tmp_path)
    old, rng = tiny.save(tmp_path / "old", "llama", initializer_range=0.05), np.random.default_rng(0)
    changes = {
        "copy": lambda name, weight: weight,
        "noisy": lambda name, weight: weight * (1 + 1e-4 * rng.normal(size=weight.shape)).astype("f4"),
        "damaged": lambda name, weight: weight * ("o_proj" not in name),
    }
    options = ["--tier=article", "-k", "separable or knows"]
    tiny.run_pytest(tmp_path, "--model=old", "--claims-report=pinned", "--snapshot-update", *options)
    for version, change in changes.items():
        weights = {name: change(name, w) for name, w in safetensors.numpy.load_file(old / "model.safetensors").items()}
        new = shutil.copytree(old, tmp_path / version)
        safetensors.numpy.save_file(weights, new / "model.safetensors", metadata={"format": "pt"})
        gate = [f"--model={version}", "--baseline=pinned", "--claims-report=new", *options]
        tiny.run_pytest(tmp_path, *gate, expect=int(version == "damaged"))
    assert regressions(tmp_path / "new") == {"linearly_separable"}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflow_example():
    subprocess.run(["actionlint", Path(__file__).parent.parent / "docs/examples/gate.yml"], check=True)
