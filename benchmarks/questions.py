"""Accuracy on ARC-Easy with five worked examples, by letter and by text, beside lm-evaluation-harness.

Each side builds its own prompts, and runs in a process of its own. Imports and loading are not timed.
PROBECLAIMS_OUTSIDE_DATA names a folder with arc_easy.jsonl, which docs/findings.md describes.
"""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from probeclaims.harness import load_model, load_questions, read_questions

from .timing import Options, agree, empty_cache, run, show_times

QUESTIONS = 400
EXAMPLES = 5


def main(options: Options) -> None:
    if "PROBECLAIMS_OUTSIDE_DATA" not in os.environ:
        print("skipped: set PROBECLAIMS_OUTSIDE_DATA")
        return
    model = load_model(options.model, device="cpu")
    model.runtime.unload()
    asked = read_questions(Path(os.environ["PROBECLAIMS_OUTSIDE_DATA"]) / "arc_easy.jsonl").items[:QUESTIONS]
    job = {
        name: [
            {"text": each.text.removeprefix("Question: "), "choices": each.choices, "answer": each.answer}
            for each in questions
        ]
        for name, questions in {"questions": asked, "examples": load_questions().items[:EXAMPLES]}.items()
    }
    for format in ("letter", "choice_text"):
        seconds, found = defaultdict(list), {}
        for _ in range(options.repeats):
            for side, python in {"ours": sys.executable, "lm-eval": Path(options.peers).absolute()}.items():
                with empty_cache() as scratch:
                    (scratch / "job.json").write_text(json.dumps(job))
                    run([python, "-m", "benchmarks.sides.questions", side, model.weights.folder, format, scratch])
                    found[side] = dict(np.load(scratch / "found.npz"))
                seconds[side].append(float(found[side]["seconds"]))
        ours, theirs = found.values()
        print(f"{len(asked)} questions by {format}: accuracy {ours['accuracy']:.4f}, theirs {theirs['accuracy']:.4f}")
        agree("accuracies", abs(ours["accuracy"] - theirs["accuracy"]), 0.02)
        agree("the right answers' shares of the probability", np.abs(ours["shares"] - theirs["shares"]).mean(), 0.01)
        show_times(seconds)
