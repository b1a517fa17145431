"""Train a token-level probe on the detector's data, beside each of probelab's, and test them on the held-out set.

Every side gets the same activations, and runs in a process of its own. Capturing them is not timed.
"""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from probeclaims.harness import load_model
from probeclaims.harness.detector.bags import capture
from probeclaims.harness.detector.fitting import layers_of, training_transcripts
from probeclaims.harness.detector.splits import in_contexts, shipped_splits

from .timing import Options, empty_cache, run

PROBELAB = ("RollingAttention", "MultiMax", "GatedBipolar", "Attention", "SoftAttention")


def main(options: Options) -> None:
    model, splits = load_model(options.model, device="cpu"), shipped_splits()
    with empty_cache() as folder:
        for name, dataset in {"train": in_contexts(splits.training), "test": splits.held_out}.items():
            transcripts = training_transcripts(model, dataset) if name == "train" else model.transcribe(dataset.prompts)
            activations, paths = capture(model, transcripts, layers_of(model))
            np.save(folder / f"{name}.npy", activations)
            rows = {"paths": [path.tolist() for path in paths], "labels": dataset.labels.tolist()}
            (folder / f"{name}.json").write_text(json.dumps(rows | {"groups": dataset.groups}))
        model.runtime.unload()
        compare(folder, options.peers)


def compare(folder: Path, peers: str) -> None:
    labels = json.loads((folder / "test.json").read_bytes())["labels"]
    for side in ("ours", *PROBELAB):
        python = sys.executable if side == "ours" else peers
        _, peak = run([python, "-m", "benchmarks.sides.token_probes", side, folder])
        found = np.load(folder / f"{side}.npz")
        false_positives, recall, _ = roc_curve(labels, found["scores"])
        print(
            f"{side:17} AUROC {roc_auc_score(labels, found['scores']):.4f}, recall at 1% false positives "
            f"{recall[false_positives <= 0.01].max():.3f}, {found['seconds']:5.0f} s, {peak:.1f} GB",
            flush=True,
        )
