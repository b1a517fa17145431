"""Train one token-level probe on the activations in a folder, and leave its test scores and its time there."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

# The activations of each distinct prefix, and each transcript's indices, label and group.
Data = tuple[Any, dict[str, Any]]
Predictor = Callable[[Data], Any]


def ours() -> Callable[[Data], Predictor]:
    from probeclaims.harness import Dataset
    from probeclaims.harness.detector.fitting import fit_bags

    def fit(train: Data) -> Predictor:
        activations, rows = train
        dataset = Dataset("training", rows["groups"], np.array(rows["labels"]), rows["groups"])
        layers = list(range(activations.shape[1]))
        probe = fit_bags(activations, list(map(np.array, rows["paths"])), dataset, layers, "cpu")

        def predict(test: Data) -> Any:
            outputs = probe.outputs(sum(probe.project(layer, test[0][:, layer]) for layer in layers))
            return [probe.window_scores(outputs[path]).max() for path in test[1]["paths"]]

        return predict

    return fit


def probelab(name: str) -> Callable[[Data], Predictor]:
    from probelab import Activations, probes

    def ragged(data: Data) -> Any:
        activations, rows = data
        tokens = torch.from_numpy(activations.reshape(len(activations), -1)[np.concatenate(rows["paths"])])
        offsets = torch.tensor(np.cumsum([0, *map(len, rows["paths"])]))
        return Activations(tokens, "bsh", offsets, torch.ones(len(tokens), dtype=torch.bool))

    def fit(train: Data) -> Predictor:
        probe = getattr(probes, name)(seed=0, device="cpu").fit(ragged(train), torch.tensor(train[1]["labels"]).long())
        return lambda test: probe.eval().predict_logits(ragged(test)).detach().numpy()

    return fit


def main(side: str, folder: Path) -> None:
    def load(name: str) -> Data:
        return np.load(folder / f"{name}.npy"), json.loads((folder / f"{name}.json").read_bytes())

    fit, train = ours() if side == "ours" else probelab(side), load("train")
    started = time.perf_counter()
    predict = fit(train)
    seconds = time.perf_counter() - started
    np.savez(folder / f"{side}.npz", scores=predict(load("test")), seconds=seconds)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
