"""Time capture and a cross-validated layer sweep against batched transformers with scikit-learn.

Both sides run in this process, in turn, in float32 on the same threads, with their weights loaded.
Ours starts from an empty cache, and pays for its run-time check and for writing the cache. Times are
compared only after the activations and the AUROCs are shown to agree.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from transformers import AutoModel, AutoTokenizer, logging

from probeclaims.data import TIERS
from probeclaims.harness import Dataset, Sweep, load_model, load_tier
from probeclaims.harness.arrays import Array
from probeclaims.harness.probing.depth import auroc_by_layer
from probeclaims.harness.stats.folds import ASSIGNMENTS, Folds
from probeclaims.harness.stats.logistic import C

seconds: dict[str, list[float]] = defaultdict(list)


@contextmanager
def timed(name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[name].append(time.perf_counter() - started)


def ours(spec: str, tiers: list[Dataset]) -> tuple[list[Array], Array, list[list[int]], Path]:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PROBECLAIMS_CACHE"] = cache
        model = load_model(spec, device="cpu")
        with timed("our capture"):
            activations = [model.activations(tier.prompts) for tier in tiers]
        with timed("our sweep"):
            aurocs = [auroc_by_layer(Sweep.of(model, tier)) for tier in tiers]
        tokens = [model.tokenize(prompt) for tier in tiers for prompt in tier.prompts]
        return activations, np.array(aurocs), tokens, model.weights.folder


def batched_capture(model: Any, tokenizer: Any, tokens: list[list[int]], batch_size: int) -> Array:
    """Length-sorted batches, with no output head. The last layer comes with the final norm applied."""
    order = sorted(range(len(tokens)), key=lambda row: len(tokens[row]))
    captured = []
    for start in range(0, len(order), batch_size):
        batch = tokenizer.pad({"input_ids": [tokens[row] for row in order[start : start + batch_size]]})
        inputs = {name: torch.tensor(values) for name, values in batch.items()}
        with torch.inference_mode():
            states = model(**inputs, output_hidden_states=True, use_cache=False).hidden_states
        rows, last = torch.arange(len(states[0])), inputs["attention_mask"].sum(dim=1) - 1
        captured.append(torch.stack([state[rows, last] for state in states], dim=1).numpy())
    return np.asarray(np.concatenate(captured)[np.argsort(order)])


def scikit_sweep(activations: Array, tier: Dataset) -> list[float]:
    """The same folds and the same model, but without the inner folds that we also fit."""
    folds, aurocs = Folds.of(tier), []
    for x in activations.transpose(1, 0, 2):
        scores = np.zeros(len(x))
        for train, test in zip(folds.train, folds.test, strict=True):
            scaled = (x - x[train].mean(axis=0)) / max(np.sqrt(x[train].var(axis=0).sum()), 1e-3)
            probe = LogisticRegression(C=C, max_iter=1000).fit(scaled[train], tier.labels[train])
            scores[test] += probe.decision_function(scaled[test])
        aurocs.append(roc_auc_score(tier.labels, scores))
    return aurocs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16, help="of the transformers side")
    options = parser.parse_args()
    logging.disable_progress_bar()
    tiers = [load_tier(name) for name in TIERS]
    for _ in range(options.repeats):
        activations, aurocs, tokens, folder = ours(options.model, tiers)
        model = AutoModel.from_pretrained(folder, dtype=torch.float32).eval()
        tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="right")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        with timed("their capture"):
            theirs = batched_capture(model, tokenizer, tokens, options.batch_size)
        with timed("their sweep"):
            by_tier = np.split(theirs, np.cumsum([len(tier) for tier in tiers])[:-1])
            their_aurocs = np.array([scikit_sweep(x, tier) for x, tier in zip(by_tier, tiers, strict=True)])

    difference = np.linalg.norm(np.concatenate(activations) - theirs, axis=-1) / np.linalg.norm(theirs, axis=-1)
    error, gap = difference[:, :-1].max(), np.abs(aurocs - their_aurocs)[:, 1:-1].mean()
    print(
        f"{options.model}: {len(tokens)} prompts, {sum(map(len, tokens)):,} tokens, {torch.get_num_threads()} threads"
    )
    print(f"largest relative error in activations {error:.1e}; mean difference in AUROC {gap:.4f}")
    if error > 1e-3 or gap > 0.01:
        raise SystemExit("The two sides disagree, so their times mean nothing.")
    median = {name: statistics.median(times) for name, times in seconds.items()}
    for name, times in seconds.items():
        print(f"{name:<14} {median[name]:6.1f} s  ({min(times):.1f} to {max(times):.1f})")
    total = median["our capture"] + median["our sweep"]
    print(f"capture and sweep: {(median['their capture'] + median['their sweep']) / total:.2f}x")
    print(f"capture alone: {median['their capture'] / median['our capture']:.2f}x")
    cheaper = median["their capture"] + median["their sweep"] / ASSIGNMENTS
    print(f"if scikit-learn fitted one assignment of folds, and we all {ASSIGNMENTS}: {cheaper / total:.2f}x")


if __name__ == "__main__":
    main()
