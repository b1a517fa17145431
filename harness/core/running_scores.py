"""Score a batch of growing texts a token at a time. Each row's state has a fixed size, however long its text gets."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import Array
from .errors import InputError
from .readout import POOLINGS, Readout
from .token_probe import NO_TOKEN, TokenProbe

DeployedProbe = Readout | TokenProbe


class RunningReadout:
    """A readout's score of the text so far. A token's two outputs are its share of the last token's and the mean's."""

    def __init__(self, readout: Readout, convert: Callable[[Array], Any]) -> None:
        if not set(readout.poolings) <= set(POOLINGS):
            raise InputError("a monitor reads the last token and the mean, and this readout has another pooling")
        weights = np.zeros((len(POOLINGS), *readout.weights.shape[1:]), np.float32)
        weights[[POOLINGS.index(each) for each in readout.poolings]] = readout.weights
        self._weights = dict(zip(readout.layers, map(convert, weights.transpose(1, 2, 0).copy()), strict=True))
        self._intercept = readout.intercept

    def project(self, layer: int, activations: Any) -> Any:
        return activations @ self._weights[layer]

    def outputs(self, projected: Any) -> Any:
        return projected

    def start(self, outputs: Array, is_token: Array) -> Array:
        self._total, self._count = outputs[..., 1].sum(axis=1, where=is_token), is_token.sum(axis=1)
        return np.asarray(outputs[:, -1, 0] + self._total / self._count + self._intercept)

    def step(self, outputs: Array) -> Array:
        self._total, self._count = self._total + outputs[:, 1], self._count + 1
        return np.asarray(outputs[:, 0] + self._total / self._count + self._intercept)


class RunningWindows:
    """A token-level probe's score of each prompt, and then that of the window which ends at each new token."""

    def __init__(self, probe: TokenProbe, convert: Callable[[Array], Any]) -> None:
        self._probe = probe.converted(convert)
        self.project, self.outputs = self._probe.project, self._probe.outputs

    def start(self, outputs: Array, is_token: Array) -> Array:
        outputs = np.where(is_token[..., None], outputs, NO_TOKEN)
        self._recent, self._count = outputs[:, -self._probe.window :].copy(), is_token.sum(axis=1)
        highest = self._probe.window_scores(outputs).max(axis=1, where=is_token, initial=-np.inf)
        return np.asarray(highest - self._probe.allowance(self._count))

    def step(self, outputs: Array) -> Array:
        self._recent = np.concatenate([self._recent, outputs[:, None]], axis=1)[:, -self._probe.window :]
        self._count = self._count + 1
        return np.asarray(self._probe.window_scores(self._recent)[:, -1] - self._probe.allowance(self._count))


def running_scores(probe: DeployedProbe, convert: Callable[[Array], Any]) -> RunningReadout | RunningWindows:
    """Return the scorer for this probe. ``convert`` turns its weights into the activations' kind of array.

    The sum of its ``project`` over the layers goes to ``outputs``, which gives two numbers a token. Those of the
    prompts go to ``start``, as [rows, tokens, 2], and those of each new token to ``step``.
    """
    return RunningWindows(probe, convert) if isinstance(probe, TokenProbe) else RunningReadout(probe, convert)
