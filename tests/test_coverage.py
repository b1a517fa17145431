"""Seeded simulations: the 95% intervals must hold the true value in at least 94% of runs."""

import numpy as np
import pytest
from scipy.stats import norm

from probeclaims.harness import Dataset, Estimate, Scores
from probeclaims.harness.probing.fitting import fit_layers
from probeclaims.harness.probing.probe import pooled
from probeclaims.harness.stats.folds import Folds

RUNS = 300
WIDTH, LAYERS = 12, 2
# Variances of what a frame pair, a frame and a single prompt add to the activations.
PAIR, FRAME, PROMPT = 0.4, 0.4, 0.2


def tier(run, pairs):
    """Each run has its own group names, and so its own folds and resamples."""
    rows = np.arange(4 * pairs)
    return Dataset("simulated", [f"{run} {row}" for row in rows], rows // 2 % 2, [f"{run} {row // 4}" for row in rows])


def noise(rng, pairs, *shape):
    parts = ((PAIR, 4), (FRAME, 2), (PROMPT, 1))
    return sum(np.repeat(rng.normal(0, var**0.5, (4 * pairs // rows, *shape)), rows, axis=0) for var, rows in parts)


def covered(estimate, truth):
    return estimate.low <= truth <= estimate.high


def check(name, hits):
    print(f"{name}: {np.mean(hits):.3f}")
    assert np.mean(hits) >= 0.94


@pytest.mark.parametrize(
    ("gap", "pairs"), [(0, 48), (1.5, 32), (5, 48)], ids=["no signal", "some signal", "nearly perfect"]
)
def test_probes_under_nested_selection(gap, pairs):
    """The truth is how the same probes, averaged the same way, would do on new frames."""
    rng, shift, aurocs, accuracies = np.random.default_rng(pairs + int(gap)), np.zeros((LAYERS, WIDTH)), [], []
    shift[:, 0] = gap * np.array([0.8, 1.0])
    for run in range(RUNS):
        dataset = tier(run, pairs)
        x, folds = noise(rng, pairs, LAYERS, WIDTH) + dataset.labels[:, None, None] * shift, Folds.of(dataset)
        fits = fit_layers(x, folds)
        chosen = np.eye(LAYERS)[fits["separation"].argmax(axis=1)]
        weights, intercepts = fits["weights"] * chosen[..., None], (fits["intercepts"] * chosen).sum(axis=1)
        scores = pooled("probe", folds, dataset, np.einsum("flw,rlw->fr", weights, x) + intercepts[:, None])
        share = folds.test.T[::4] / 5
        used, offset = np.einsum("gf,flw->glw", share, weights), share @ intercepts
        apart, spread = (used * shift).sum(axis=(1, 2)), np.sqrt((used**2).sum(axis=(1, 2)))
        pairs_ranked = norm.cdf(((apart + offset)[:, None] - offset) / np.hypot(spread[:, None], spread))
        aurocs.append(covered(scores.auroc, pairs_ranked.mean()))
        accuracies.append(covered(scores.accuracy, np.mean(norm.cdf([(apart + offset) / spread, -offset / spread]))))
    check("AUROC", aurocs)
    check("accuracy", accuracies)


@pytest.mark.parametrize("gap", [0, 1.5, 4], ids=["no signal", "some signal", "nearly perfect"])
def test_the_auroc_of_a_fixed_score(gap):
    rng, hits = np.random.default_rng(1), []
    for run in range(2 * RUNS):
        dataset = tier(run, 48)
        auroc = Scores("rating", dataset, noise(rng, 48) + gap * dataset.labels).auroc
        hits.append(covered(auroc, norm.cdf(gap / 2**0.5)))
    check("AUROC", hits)


@pytest.mark.parametrize("rate", [0.5, 0.25, 0.02])
def test_a_rate(rate):
    rng = np.random.default_rng(2)
    hits = [
        covered(Estimate.of(noise(rng, 48) < norm.ppf(rate), tier(run, 48).groups), rate) for run in range(2 * RUNS)
    ]
    check("rate", hits)


@pytest.mark.parametrize(
    ("rate", "more", "pairs", "own"),
    [(0.3, 0.02, 48, 0.0), (0.02, 0.01, 48, 0.0), (0.3, 0.05, 48, 0.8), (0.3, 0.1, 24, 0.5)],
)
def test_a_small_paired_difference_of_rates(rate, more, pairs, own):
    """``own`` is the share of each side's variance that the other side does not share."""
    rng, hits = np.random.default_rng(3), []
    for run in range(2 * RUNS):
        shared, groups = noise(rng, pairs), tier(run, pairs).groups
        a, b = (
            Estimate.of((1 - own) ** 0.5 * shared + own**0.5 * noise(rng, pairs) < norm.ppf(share), groups)
            for share in (rate + more, rate)
        )
        hits.append(covered(a - b, more))
    check("difference", hits)


def test_a_small_paired_difference_of_aurocs():
    rng, hits = np.random.default_rng(4), []
    for run in range(2 * RUNS):
        dataset, shared = tier(run, 48), noise(rng, 48)
        a, b = (Scores("", dataset, 0.8 * shared + 0.6 * noise(rng, 48) + gap * dataset.labels) for gap in (1.1, 1))
        hits.append(covered(a.auroc - b.auroc, norm.cdf(1.1 / 2**0.5) - norm.cdf(1 / 2**0.5)))
    check("difference", hits)
