"""Capture the training transcripts' activations, each shared prefix once, and divide the tokens into labelled bags."""

from collections.abc import Sequence

import numpy as np

from ..core.arrays import Array
from ..core.memory import empty_or_memmap
from ..core.token_bags import TokenBags
from ..core.transcripts import Transcript
from ..core.words import shared_length
from ..models.model import Model

# A long harmless text is cut into bags of about this many tokens, so that each part of it is learned from.
NEGATIVE_BAG_TOKENS = 64


def prefix_tree(transcripts: Sequence[Transcript]) -> tuple[list[Array], list[range]]:
    """Number the distinct prefixes. Return each transcript's path of numbers, and those that it used first."""
    paths, own = [np.empty(0, int)] * len(transcripts), [range(0)] * len(transcripts)
    total, before = 0, None
    for row in sorted(range(len(transcripts)), key=lambda row: transcripts[row].tokens):
        shared = 0 if before is None else shared_length(transcripts[before].tokens, transcripts[row].tokens)
        own[row] = range(total, total := total + len(transcripts[row]) - shared)
        paths[row], before = np.concatenate([paths[before or 0][:shared], np.array(own[row], int)]), row
    return paths, own


def capture(model: Model, transcripts: Sequence[Transcript], layers: Sequence[int]) -> tuple[Array, list[Array]]:
    """Return the activations of the distinct prefixes as [tokens, layers, width], and each transcript's indices."""
    paths, own = prefix_tree(transcripts)
    activations = empty_or_memmap((sum(map(len, own)), len(layers), model.width))
    model.read_transcripts(transcripts, layers, [activations[each.start : each.stop] for each in own])
    return activations, paths


def bags_of(features: Array, paths: Sequence[Array], labels: Array) -> TokenBags:
    """A token is harmless if it is on the path of any negative transcript. A positive bag holds only the others."""
    parents, is_harmless, bags = np.full(len(features), -1), np.zeros(len(features), bool), []
    for row in np.argsort(labels, kind="stable").tolist():
        path = paths[row]
        parents[path[1:]] = path[:-1]
        if len(new := path[~is_harmless[path]]):
            count = 1 if labels[row] else max(1, round(len(new) / NEGATIVE_BAG_TOKENS))
            bags += [(row, part) for part in np.array_split(new, count)]
            is_harmless[new] = not labels[row]
    rows = np.array([row for row, _ in bags])
    return TokenBags(features, parents, [bag for _, bag in bags], labels[rows], rows)
