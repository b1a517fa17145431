"""lmprobe: its pooled cache, on length-sorted prompts. Its own sweep is not cross-validated, so it gets our folds."""

from functools import partial

import numpy as np
from lmprobe import Probe, UnifiedCache

from .job import Array, Capture, Job, cross_validated


def load(job: Job) -> Capture:
    cache = UnifiedCache(job.folder, compute_perplexity=False, device="cpu", batch_size=job.batch_size, dtype="float32")
    width = cache.model.config.hidden_size

    def capture() -> Array:
        pooled, _ = cache.get_activations([job.texts[row] for row in job.by_length])
        return np.asarray(pooled.numpy().reshape(len(job.texts), -1, width)[np.argsort(job.by_length)])

    return capture


def fit(strength: float, train: Array, labels: Array, test: Array) -> Array:
    probe = Probe(normalize_layers=False, classifier_kwargs={"C": strength})
    probe.fit_from_activations(train, labels, n_layers=2)  # With one layer it would rescale each feature.
    return np.asarray(probe.classifier_.decision_function(test))


def sweep(job: Job, activations: Array) -> Array:
    return cross_validated(job, activations, partial(fit, job.strength))
