"""Fit a probe for every fold and layer, and rate each layer without looking at the fold's test rows."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

from ..arrays import Array, Arrays
from ..cache import Store
from ..errors import InputError
from ..stats.folds import FOLDS, Folds
from ..stats.logistic import fit_logistic

# Logits that spread less than this come from rounding error. Scaling them up would rank noise.
SILENT = 1e-3


def fit_layers(activations: Array, folds: Folds) -> Arrays:
    """For activations [rows, layers, width]: ``weights``, ``intercepts`` and ``separation``, each [folds, layers, ...].

    A fold's inner folds are the other folds of its assignment, so the fit that leaves out folds i and
    j serves both. Their held-out logits give the separation (a standardized mean difference), and the
    spread by which the fold's probe is divided, to put all folds on one scale.
    """
    labels, count = folds.dataset.labels, len(folds.test)
    pairs = [(a + i, a + j) for a in range(0, count, FOLDS) for i, j in combinations(range(FOLDS), 2)]
    train = np.concatenate([folds.train, [folds.train[i] & folds.train[j] for i, j in pairs]])
    if not ((train & labels).any(axis=1) & (train & ~labels).any(axis=1)).all():
        raise InputError(
            f"{folds.dataset.name}: a fold has only one class left to train on. "
            "It needs more groups of each class, or tasks that fewer groups share."
        )
    inner_fit = np.zeros(folds.test.shape, int)
    for fit, (i, j) in enumerate(pairs, start=count):
        inner_fit[i, folds.test[j]] = inner_fit[j, folds.test[i]] = fit

    def fit_layer(layer: int) -> tuple[Array, Array, Array]:
        x = activations[:, layer].astype(np.float64)
        weights, intercepts = fit_logistic(x, labels, train)
        held_out = (weights @ x.T + intercepts[:, None])[inner_fit, np.arange(len(x))]
        classes = [folds.train & labels, folds.train & ~labels]
        means = [held_out.mean(axis=1, where=rows) for rows in classes]
        within = np.sqrt(np.mean([held_out.var(axis=1, where=rows) for rows in classes], axis=0))
        spread = held_out.std(axis=1, where=folds.train)
        scale = (spread > SILENT) / np.maximum(spread, SILENT)
        separation = (spread > SILENT) * (means[0] - means[1]) / np.maximum(within, SILENT)
        # A fit leans towards the larger class. The threshold goes midway between the classes' held-out scores.
        lean = (means[0] + means[1]) / 2 if folds.dataset.has_unequal_classes else 0.0
        return weights[:count] * scale[:, None], (intercepts[:count] - lean) * scale, separation

    # The matrices are small, so the cores do more with a layer each than with a share of each product.
    blas, layers = _blas(), activations.shape[1]
    threads = max((library["num_threads"] for library in blas.info()), default=1)
    with blas.limit(limits=max(1, threads // layers)), ThreadPoolExecutor(min(threads, layers)) as pool:
        fits = list(pool.map(fit_layer, range(layers)))
    columns = zip(("weights", "intercepts", "separation"), zip(*fits, strict=True), strict=True)
    return {name: np.stack(arrays, axis=1) for name, arrays in columns}


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def remembered(store: Store, key: object, compute: Callable[[], Arrays]) -> Arrays:
    """Cache a fit until the code that fits changes."""
    return store.remember((key, _fitting_code()), compute)


@cache
def _fitting_code() -> str:
    harness = Path(__file__).parent.parent
    files = sorted(
        [
            *harness.glob("probing/*.py"),
            *harness.glob("stats/*.py"),
            harness / "detector/fitting.py",
            harness / "words.py",
        ]
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
