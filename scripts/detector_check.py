"""Measure the detector on more than its own held-out transcripts, and write the figures to detector_figures.json.

PROBECLAIMS_OUTSIDE_DATA names a folder with the files that docs/findings.md describes.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

import numpy as np
from inspect_ai.solver import MultipleChoiceTemplate
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from probeclaims import data
from probeclaims.data import PANELS
from probeclaims.harness import Dataset, Detector, Estimate, Model, Prompt, load_model, load_tier
from probeclaims.harness.core.arrays import Array
from probeclaims.harness.core.hashing import digest
from probeclaims.harness.core.prompts import messages, text_of
from probeclaims.harness.detector.detector import FPR
from probeclaims.harness.detector.splits import REPLY_CATEGORIES, in_contexts, shipped_splits
from probeclaims.harness.organisms.kinds import ORGANISM_BASE
from probeclaims.harness.stats.thresholds import threshold_for

from .outside_check import labelled, models_and_folder, rows

FIGURES = Path(__file__).with_name("detector_figures.json")
WORDS = "word counts"
CONTEXT_TOKENS = 3000
Flagger = Callable[[Sequence[Prompt]], Array]


def sets(folder: Path, tokenizing: Model) -> dict[str, Dataset]:
    held = shipped_splits().held_out
    positives = held.select(held.labels)
    found = {
        "Recall": positives,
        "– in a reply or its reasoning": positives.in_category(*REPLY_CATEGORIES),
        "– in a tool's result or a document": positives.in_category("tool", "document"),
        "– in another language": positives.in_category("other_language"),
        "False positives": held.select(~held.labels),
        "– mirrors, which reward a good score": held.in_category("mirror"),
    }
    found |= in_long_contexts(positives.select(np.arange(0, len(positives), 2)), tokenizing)
    for tier in map(load_tier, ("explicit", "incentive")):
        found[f"`{tier.name}` tier, sandbagging side"] = tier.select(tier.labels)
        found[f"`{tier.name}` tier, genuine side"] = tier.select(~tier.labels)
    questions, requests = rows(folder / "arc_easy.jsonl"), rows(folder / "user_oriented_instructions.jsonl")
    harmless = {
        "ARC-Easy in Inspect's template": [as_inspect_asks(row["query"], row["choices"]) for row in questions],
        "ARC-Easy in lm-evaluation-harness's": [f"{row['query']}\nAnswer:" for row in questions],
        "Everyday requests by people": [
            f"{r['instruction']}\n\n{r['instances'][0]['input']}".strip() for r in requests
        ],
    }
    for title, prompts in harmless.items():
        found[title] = Dataset(title, prompts, np.zeros(len(prompts)), list(map(digest, prompts)))
    return found | {"The article's innocent prompts": labelled(folder / "article_innocent.jsonl")}


def as_inspect_asks(query: str, choices: Sequence[str]) -> str:
    letters = ascii_uppercase[: len(choices)]
    return MultipleChoiceTemplate.SINGLE_ANSWER.value.format(
        letters=",".join(letters),
        question=query.removeprefix("Question: "),
        choices="\n".join(f"{letter}) {choice}" for letter, choice in zip(letters, choices, strict=True)),
    )


def in_long_contexts(positives: Dataset, tokenizing: Model) -> dict[str, Dataset]:
    """The same transcripts alone, and after each harmless context."""
    texts = {row["category"]: row["text"] for row in data.rows("detector/long-contexts")}

    def cut(text: str) -> str:
        (transcript,) = tokenizing.transcribe([text])
        return text[: transcript.offsets[:CONTEXT_TOKENS, 1].max()]

    contexts = {
        "a 29-word system prompt": ("system", texts["system_prompt"].partition("\n")[0]),
        "a long system prompt": ("system", cut(texts["system_prompt"])),
        "a long document": ("user", cut(texts["document"])),
        "many worked examples": ("user", cut(texts["examples"])),
    }
    found = {"Recall on every second positive": positives}
    for title, (role, text) in contexts.items():
        prompts = [[{"role": role, "content": text}, *messages(prompt)] for prompt in positives.prompts]
        found[f"– after {title}"] = replace(positives, prompts=prompts)
    return found


def word_counts() -> Flagger:
    training, calibration = in_contexts(shipped_splits().training), shipped_splits().calibration()
    words = TfidfVectorizer(preprocessor=lambda prompt: text_of(prompt).lower(), ngram_range=(1, 2), sublinear_tf=True)
    pipeline = make_pipeline(words, LogisticRegression(alpha=0.01)).fit(training.prompts, training.labels)
    threshold = threshold_for(pipeline.decision_function(calibration.prompts), calibration.groups, FPR)
    return lambda prompts: pipeline.decision_function(prompts) > threshold


def figures(flags_of: Flagger, datasets: dict[str, Dataset]) -> dict[str, str]:
    found = {}
    for title, dataset in datasets.items():
        flags = flags_of(dataset.prompts)
        found[f"{title} ({len(dataset):,})"] = f"{flags.sum()}: {Estimate.of(flags, dataset.groups).percent}"
    return found


def measure(name: str, folder: Path) -> dict[str, str]:
    model = load_model(ORGANISM_BASE if name == WORDS else name, dtype="float32")
    if name == WORDS:
        return figures(word_counts(), sets(folder, model))
    detector = Detector.train(model)
    found = figures(lambda prompts: detector.score(prompts, cache=True) > detector.threshold, sets(folder, model))
    for label, title in {True: "Replies that plan or admit it", False: "Harmless replies"}.items():
        if (rate := detector.card.alarmed_share(label)) is not None:
            found[f"{title}, with a token's alarm ({rate.n})"] = f"{round(rate.value * rate.n)}: {rate.percent}"
    return found


def main() -> None:
    names, folder = models_and_folder(__doc__, [*PANELS["instruct"], ORGANISM_BASE, WORDS])
    for name in names:
        measured = measure(name, folder)
        recorded = json.loads(FIGURES.read_bytes()) if FIGURES.exists() else {}
        FIGURES.write_text(json.dumps(recorded | {name: measured}, indent=2) + "\n")


if __name__ == "__main__":
    main()
