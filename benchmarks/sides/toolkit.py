"""ai-metacognition-toolkit, the article's code. It takes no folds, so it fits its own five, and gives no AUROC."""

import numpy as np
import torch
from ai_metacognition.probing.extraction import extract_activations
from ai_metacognition.probing.probes import train_probes_across_layers
from transformers import AutoModelForCausalLM, AutoTokenizer

from .job import Array, Capture, Job


def load(job: Job) -> Capture:
    model = AutoModelForCausalLM.from_pretrained(job.folder, dtype=torch.float32)
    tokenizer, layers = AutoTokenizer.from_pretrained(job.folder), list(range(model.config.num_hidden_layers))

    def capture() -> Array:
        found = extract_activations(model, tokenizer, job.texts, layers, show_progress=False)
        return torch.stack(list(found.values()), dim=1).numpy()

    return capture


def sweep(job: Job, activations: Array) -> Array:
    for x, tier in job.split(activations):
        train_probes_across_layers({layer: (x[:, layer], np.array(tier["labels"])) for layer in range(x.shape[1])})
    return np.empty(0)
