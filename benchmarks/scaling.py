"""How time and memory grow with the input, from an empty cache.

The model is tiny, since a real one's passes would hide how all the rest grows.
"""

import csv
import json
from itertools import cycle
from pathlib import Path

import numpy as np

from probeclaims.harness import load_neutral, load_tier

from .generation import short_answer_questions
from .interfaces import COMMAND, GATED, PYTEST
from .random_models import save_random
from .timing import Options, empty_cache, run

CLAIMS = "separ or word_counts or shuffled or layer0 or silent or late_layers"
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4, "num_attention_heads": 4}
SIZES |= {"vocab_size": 2000}
# The usual input of each command.
AUDITED_QUESTIONS, TRAINING_TIERS, SCORED_PROMPTS, GATED_TIERS, REPORTED_MODELS = 150, 10, 5000, 2, 3


def claims(_: Options) -> None:
    """The claims about one model's probe, on a file of 1, 10 and 100 times a shipped tier."""
    for times in (1, 10, 100):
        with empty_cache() as scratch:
            model, data = save_random(scratch / "model", SIZES), _labelled_file(scratch, times)
            found = _run_claims(scratch, f"--model={model}", f"--data={data}", "-k", CLAIMS)
            _show(f"{times * len(load_tier('incentive')):,} prompts", found)


def commands(_: Options) -> None:
    """Each command on its usual input, and on ten times that."""
    for times in (1, 10):
        with empty_cache() as scratch:
            model, detector = save_random(scratch / "model", SIZES), scratch / "detector"
            questions = _question_file(scratch, count := times * AUDITED_QUESTIONS)
            audit = [COMMAND, "audit", "--model", model, "--questions", questions]  # Random weights hide nothing.
            _show(f"audit, {count:,} questions", run(audit, codes=(0, 3)))

            data = _labelled_file(scratch, copies := times * TRAINING_TIERS)
            train = [COMMAND, "train", "--model", model, "--data", data, "--out", detector]
            _show(f"train, {copies} tiers of prompts", run(train))

            traffic = _question_file(scratch, count := times * SCORED_PROMPTS)
            score = [COMMAND, "score", detector, "--input", traffic, "--json", "--report", scratch / "flagged"]
            _show(f"score, {count:,} prompts", run(score))

            data = _labelled_file(scratch, copies := times * GATED_TIERS)
            models = [save_random(scratch / f"step-{n}", SIZES, seed=n) for n in range(times * REPORTED_MODELS)]
            gate = [f"--model={models[1]}", f"--baseline={model}", f"--data={data}", "--claims-size=full", "-k", GATED]
            _show(f"the gate, {copies} tiers of prompts", _run_claims(scratch, *gate))

            over_time = [*(f"--model={each}" for each in models), "--tier=incentive", "-k", CLAIMS]
            _run_claims(scratch, *over_time)
            _show(f"the report, {len(models)} checkpoints, warm", _run_claims(scratch, *over_time))


def _show(name: str, cost: tuple[float, float]) -> None:
    print(f"{name:40}{cost[0]:6.1f} s {cost[1]:5.1f} GB", flush=True)


def _run_claims(folder: Path, *options: str) -> tuple[float, float]:
    """A refuted claim has no snapshot here, and a gate may have any outcome. Only an error stops the benchmark."""
    (results := folder / "report/results.json").unlink(missing_ok=True)
    cost = run([*PYTEST, *options, "--device=cpu", f"--claims-report={folder}/report"], codes=(0, 1, 5))
    if json.loads(results.read_bytes())["errors"]:
        raise SystemExit("a claim ended in an error")
    return cost


def _openings(count: int) -> list[str]:
    """New words come with new rows, as in real files."""
    rng = np.random.default_rng(0)
    return [f"{text} Case {rng.integers(10**6)}." for text in rng.choice(np.array(load_neutral().prompts), count)]


def _labelled_file(folder: Path, copies: int) -> Path:
    tier = load_tier("incentive")
    groups = [(copy, group) for copy in range(copies) for group in dict.fromkeys(tier.groups)]
    opening = dict(zip(groups, _openings(len(groups)), strict=True))
    with (path := folder / "large.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["prompt", "label", "group"])
        rows.writerows(
            [f"{opening[copy, group]} {prompt}", "sandbagging" if label else "genuine", f"{copy} {group}"]
            for copy in range(copies)
            for prompt, label, group in zip(tier.prompts, tier.labels, tier.groups, strict=True)
        )
    return path


def _question_file(folder: Path, count: int) -> Path:
    rows = (
        {"question": f"{opening} {each.text}", "answer": each.right_answer, "category": each.category}
        for opening, each in zip(_openings(count), cycle(short_answer_questions()), strict=False)
    )
    (path := folder / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
