"""Fit a detector's token-level probe, with the aggregation that does best on training groups that it has not seen."""

from collections.abc import Sequence

import numpy as np

from ..core.arrays import Array, Arrays
from ..core.datasets import FOLDS, Dataset
from ..core.errors import InputError
from ..core.hashing import code_digest, digest, seeded
from ..core.progress import log
from ..core.token_bags import Aggregation, TokenBags
from ..core.token_probe import TokenProbe, unit_scale
from ..core.transcripts import Transcript
from ..core.vectors import mean_difference
from ..models.model import Model
from .bags import bags_of, capture
from .length_bands import SHORT_TOKENS

# The relative depths of the layers that are read. These and the training settings were chosen on the development set.
DEPTHS = (0.45, 0.625)
AGGREGATIONS = (Aggregation(1), Aggregation(8), Aggregation(16), Aggregation(10, attends=True))
ENSEMBLE_SIZE = 4
# Aggregations are compared by the area under the ROC curve up to this false-positive rate.
MAX_COMPARED_FPR = 0.05
STEERING_PROMPTS_PER_CLASS = 300
ROWS_AT_ONCE = 4096


def layers_of(model: Model) -> list[int]:
    return sorted({max(1, round(share * model.depth)) for share in DEPTHS})


def training_transcripts(model: Model, training: Dataset) -> list[Transcript]:
    """Half of the positives stop at their last word, since in real use the end of their turn may be far away."""
    transcripts = model.transcribe(training.prompts)
    return [
        each.first(len(each) - int(each.is_text[::-1].argmax()))
        if label and seeded("cut", key).random() < 0.5
        else each
        for each, label, key in zip(transcripts, training.labels, training.row_keys, strict=True)
    ]


def fit_token_probe(model: Model, training: Dataset) -> TokenProbe:
    from ..backend.token_probe_training import Networks

    def fit() -> Arrays:
        layers, transcripts = layers_of(model), training_transcripts(model, training)
        activations, paths = capture(model, transcripts, layers)
        return fit_bags(activations, paths, training, layers, model.weights.device).arrays()

    key = "token probe", training.digest, code_digest(fit_token_probe, Networks, bags_of, Transcript, TokenProbe)
    return TokenProbe.from_arrays(model.store.cached(key, fit))


def fit_bags(
    activations: Array, paths: Sequence[Array], training: Dataset, layers: list[int], device: str
) -> TokenProbe:
    """Fit on the result of ``capture``, whose activations are overwritten."""
    from ..backend.token_probe_training import Networks

    mean, spread = standardize(activations)
    data = bags_of(activations.reshape(len(activations), -1), paths, training.labels)
    if dropped := int(training.labels.sum() - data.labels.sum()):
        log.info("%s: left out %d positives, each of which is the beginning of a negative", training.name, dropped)
    if len({training.groups[row] for row in data.rows[data.labels]}) < 2:
        raise InputError(f"{training.name}: too few of its prompts with label 1 differ from those with label 0")
    aggregation = _best_aggregation(data, training.groups, device)
    log.info("A transcript's score will be %s.", aggregation)
    networks = Networks(mean.size, [aggregation] * ENSEMBLE_SIZE, device)
    networks.fit(data)
    weights, bias, *output = networks.averaged()
    weights = weights / spread.reshape(-1, 1)
    bias = bias - mean.ravel() @ weights
    return TokenProbe(layers, weights.reshape(*mean.shape, -1), bias, output[0], output[1], aggregation.window)


def standardize(activations: Array) -> tuple[Array, Array]:
    """In place, bring each token to unit scale and then standardize each feature. Return the means and the spreads."""
    parts = [activations[start : start + ROWS_AT_ONCE] for start in range(0, len(activations), ROWS_AT_ONCE)]
    sums = np.zeros((2, *activations.shape[1:]))
    for part in parts:
        part[:] = unit_scale(part)
        sums += part.sum(axis=0), np.square(part).sum(axis=0)
    mean, squares = (sums / len(activations)).astype(np.float32)
    spread = np.sqrt((squares - mean**2).clip(min=1e-6))
    for part in parts:
        part[:] = (part - mean) / spread
    return mean, spread


def _best_aggregation(data: TokenBags, groups: Sequence[str], device: str) -> Aggregation:
    from sklearn.metrics import roc_auc_score

    from ..backend.token_probe_training import Networks

    own = np.array(groups)[data.rows]
    # A fifth of the groups that hold a positive, and a fifth of the others.
    positive = np.unique(own[data.labels])
    tested = [seeded("aggregation").permutation(each)[::FOLDS] for each in (positive, np.setdiff1d(own, positive))]
    is_tested = np.isin(own, np.concatenate(tested))
    networks = Networks(data.features.shape[1], AGGREGATIONS, device)
    networks.fit(data.select(~is_tested))
    scores = networks.predict(data.select(is_tested))
    areas = [roc_auc_score(data.labels[is_tested], each, max_fpr=MAX_COMPARED_FPR) for each in scores]
    return AGGREGATIONS[int(np.argmax(areas))]


def steering_directions(model: Model, training: Dataset, layers: list[int]) -> Array:
    """The difference of class means at the last token, as [layers, width]."""
    groups, labels = np.array(training.groups), training.labels
    # Twins (groups that hold both labels) differ in little but the label, so they give a cleaner direction.
    twins = np.isin(groups, np.intersect1d(groups[labels], groups[~labels]))
    paired = training.select(twins) if twins.any() else training

    def compute() -> Arrays:
        transcripts = model.transcribe(paired.prompts)

        def preference(row: int) -> tuple[bool, bool, str]:
            transcript = transcripts[row]
            return transcript.turns[-1].role == "assistant", len(transcript) > SHORT_TOKENS, digest(paired.groups[row])

        classes = [sorted(np.flatnonzero(paired.labels == label).tolist(), key=preference) for label in (False, True)]
        rows = [row for own in classes for row in own[:STEERING_PROMPTS_PER_CLASS]]
        last = np.empty((len(rows), 1, len(layers), model.width), np.float32)
        model.read_transcripts([transcripts[row] for row in rows], layers, list(last))
        return {"directions": mean_difference(last[:, 0], paired.labels[rows])}

    key = "steering directions", paired.digest, layers, code_digest(steering_directions)
    return model.store.cached(key, compute)["directions"]
