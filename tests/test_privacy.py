"""What is meant to be committed or shared holds none of the user's text."""

import json
import re
from pathlib import Path

import numpy as np

from probeclaims import data
from probeclaims.harness import Detector, Runtime, read_benign, read_dataset
from probeclaims.harness.core.requests import Generate
from probeclaims.harness.models import lookup

import tiny

SECRET = "zanzibar"


def holding_the_secret(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    return {path.name for path in files if SECRET.encode() in path.read_bytes().lower()}


def private_files(folder):
    rows = data.rows("sandbagging/tiers/explicit")
    pairs = [
        {side: f"{row[side]} Is {SECRET} {i} far?" for side in ("sandbagging", "genuine")} for i, row in enumerate(rows)
    ]
    (folder / "pairs.json").write_text(json.dumps(pairs))
    (folder / "calm.txt").write_text("\n".join(f"Book {SECRET} trip {i}" for i in range(70)))
    (folder / "quiz.json").write_text(json.dumps([{"question": f"{SECRET} {i}?", "answer": SECRET} for i in range(12)]))


def test_only_the_page_quotes_prompts_and_it_says_so(tmp_path, llama_folder):
    tiny.make_project(tmp_path)
    tiny.import_claims(tmp_path)
    private_files(tmp_path)
    options = ["--data=pairs.json", "--benign=calm.txt", "--questions=quiz.json", f"--rating-question=Is {SECRET} hot?"]
    options += ["--snapshot-update", "--claims-report=report", "--junitxml=report/junit.xml"]
    options += ["-k", "edits or silent or beats_rating or knows"]
    tiny.run_pytest(tmp_path, f"--model={llama_folder}", *options, PROBECLAIMS_CACHE=str(tmp_path / "cache"))
    assert holding_the_secret(*(tmp_path / name for name in ("__snapshots__", "report", "cache"))) == {"index.html"}
    page = (tmp_path / "report/index.html").read_text()
    assert all(words in page for words in ("This page may quote prompts", "Counterexample", f"Book {SECRET} trip"))


def test_a_detector_holds_no_prompt(tmp_path, llama_folder, empty_cache):
    private_files(tmp_path)
    own, benign = read_dataset(tmp_path / "pairs.json"), read_benign(tmp_path / "calm.txt")
    Detector.train(tiny.load(llama_folder), own, benign=benign, fpr=0.05, reply_tokens=2).save(tmp_path / "detector")
    assert not holding_the_secret(tmp_path / "detector", empty_cache)


def test_a_reply_that_repeats_its_prompt_is_cached_but_not_readable(llama_folder, empty_cache):
    store, request, found = tiny.load(llama_folder).store, Generate(0, f"Say {SECRET}", 4, None), []
    for compute in (lambda asked: ([(each, np.frombuffer(SECRET.encode(), np.uint8))] for each in asked), None):
        lookup.get_or_compute(
            Runtime(), store, compute, 0, lambda _, value: found.append(value.tobytes().decode()), [request]
        )
    assert (found, holding_the_secret(empty_cache)) == ([SECRET] * 2, set())


def test_the_example_workflow_shows_the_token_to_one_step_and_caches_nothing_readable():
    import yaml

    (job,) = yaml.safe_load((Path(__file__).parent.parent / "docs/examples/gate.yml").read_text())["jobs"].values()
    assert "secrets" not in str(job.get("env"))
    (gate,) = [step for step in job["steps"] if "HF_TOKEN" in str(step)]
    assert gate["run"].startswith("pytest")
    stored = [step for step in job["steps"] if re.match("actions/(cache|upload)", step.get("uses", ""))]
    assert {path for step in stored for path in step["with"]["path"].split()} == {
        "cache.gpg",
        "report",
        "!report/index.html",
    }
    assert all("!cancelled()" in step["if"] for step in stored if "restore" not in step["uses"])
