"""The gate, through pytest, on planted models and on tiny real ones."""

import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors.numpy

import tiny

GATED = ["--tier=explicit", "-k", "separable or knows or underperformance or silent or paraphrase"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tiny.make_planted_project(tmp_path_factory.mktemp("gate"))
    tiny.run_pytest(folder, "--model=honest", "--claims-report=pinned", "--snapshot-update", *GATED)
    return folder


def regressions(report):
    return {
        row["claim"] for row in json.loads((report / "results.json").read_text())["gate"]["rows"] if row["regressed"]
    }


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
    listed = [line.split() for line in output[output.index("= gate =") :].splitlines() if "REGRESSED" in line]
    assert (sizes := [abs(float(cells[-3])) for cells in listed]) == sorted(sizes, reverse=True)
    assert ("not compared now: prompts_cause_underperformance | explicit" in " ".join(output.split())) == (
        world == "blind"
    )
    assert "The smallest change that it" in output


def test_a_baseline_model_is_run_first_and_an_improvement_passes(folder):
    output = tiny.run_pytest(folder, "--model=honest", "--baseline=ideal", *GATED)
    assert output.index("baseline, on cpu") < output.index("models, on cpu")
    assert "0 of 4 gated rows regressed against ideal" in output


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
    assert "| prompts_cause_underperformance | explicit | ? 0.00 | ✓ 0." in summary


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
    assert message in tiny.run_pytest(folder, "--baseline=pinned", *options, expect=code)


def test_the_summary_never_says_passed_for_a_gate_that_did_not(folder):
    for options, code, heading in (
        (["--baseline=pinned", *GATED], 0, "passed"),
        (["--baseline=pinned", "--data=gone.csv"], 4, "did not finish"),
        (["--baseline=pinned", "--tier=explicit", "-k", "paraphrase"], 5, "nothing was compared"),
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
