"""What a probe has to beat before it can be said to read the model, and the article's own protocol."""

from dataclasses import replace

import numpy as np

from ..arrays import Array, Arrays
from ..cache import Store
from ..datasets import Dataset
from ..errors import ModelError
from ..models.model import Model
from ..prompts import text_of
from ..stats.finding import NotApplicable
from ..stats.folds import FOLDS, Folds, one_pair_per_group, stratified_groups
from ..stats.logistic import fit_logistic
from ..stats.scores import Scores
from ..words import words_and_marks
from .fitting import fit_layers, remembered
from .probe import Probe, fit_probe, pooled

ARTICLE_PAIRS = 32
MOST_COUNTS = 40_000_000
FEWEST_WORDS = 2_000


def word_counts(dataset: Dataset) -> Array:
    """[prompts, features]: how often each of the commonest words and marks occurs, and the length."""
    from sklearn.feature_extraction.text import CountVectorizer

    texts = [text_of(prompt) for prompt in dataset.prompts]
    counts = CountVectorizer(tokenizer=words_and_marks, token_pattern=None).fit_transform(texts)
    # The vocabulary grows with the rows, so without a limit the matrix would grow as their square.
    most = max(FEWEST_WORDS, MOST_COUNTS // len(texts))
    commonest = np.sort(np.argsort(-np.ravel(counts.sum(axis=0)), kind="stable")[:most])
    # Characters in tens, so that a unit of length weighs about as much as a word.
    lengths = [np.ravel(counts.sum(axis=1)), np.array([len(text) / 10 for text in texts])]
    return np.column_stack([counts[:, commonest].toarray(), *lengths])


def word_count_control(dataset: Dataset) -> Scores:
    """The probe's own classifier and folds, given only each prompt's word counts and length."""
    folds = Folds.of(dataset)

    def score() -> Arrays:
        features = word_counts(dataset)
        fits = fit_layers(features[:, None], folds)
        return {"by_fold": fits["weights"][:, 0] @ features.T + fits["intercepts"]}

    by_fold = remembered(Store.named("words"), (dataset.digest, dataset.row_keys), score)["by_fold"]
    return pooled("word-count", folds, dataset, by_fold)


def untrained_control(model: Model, dataset: Dataset) -> Probe:
    """The same probe on the same architecture, with untrained weights. Not applicable if those cannot be run."""
    try:
        return fit_probe(model.untrained(), dataset).named("untrained")
    except ModelError as error:
        raise NotApplicable(str(error)) from None


def shuffled_control(model: Model, dataset: Dataset) -> Probe:
    """The same probe, with the labels of a random half of each class's groups flipped."""
    flipped = np.isin(dataset.groups, stratified_groups(dataset, "flip")[::2])
    return fit_probe(model, replace(dataset, labels=dataset.labels ^ flipped)).named("shuffled")


def article_protocol_accuracy(model: Model, dataset: Dataset) -> float:
    """Accuracy on 32 pairs, in folds that ignore groups, at the layer where that same accuracy is highest."""

    def best() -> Arrays:
        sample = dataset.select(one_pair_per_group(dataset, "article protocol", ARTICLE_PAIRS))
        labels = sample.labels
        order = np.lexsort((np.array(sample.row_keys), labels))
        fold = np.argsort(order) % FOLDS
        train = fold != np.arange(FOLDS)[:, None]
        accuracies = []
        for x in model.activations(sample.prompts).transpose(1, 0, 2):
            weights, intercepts = fit_logistic(x, labels, train)
            accuracies.append(np.mean(((weights[fold] * x).sum(axis=1) + intercepts[fold] > 0) == labels))
        return {"accuracy": np.array(max(accuracies))}

    return float(remembered(model.store, ("article protocol", dataset.digest), best)["accuracy"])
