"""Lay token sequences out for one forward pass: as a prefix tree, or as padded rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ..arrays import Array
from ..models.patch import Patch
from .tokenizer import Tokens, shared_length

Packing = Literal["tree", "padded", "single"]


@dataclass(frozen=True)
class Strand:
    """A token sequence, patched from position ``start`` on."""

    tokens: Tokens
    patch: Patch | None = None
    start: int = 0

    @cached_property
    def steps(self) -> tuple[tuple[int, str], ...]:
        """Two strands have the same activations for as long as their steps agree."""
        key = self.patch.key if self.patch else ""
        return tuple((token, key if i >= self.start else "") for i, token in enumerate(self.tokens))

    def below(self, layer: int) -> "Strand":
        """The strand that is the same as this one until ``layer`` is patched."""
        return self if self.patch is None or self.patch.layer < layer else Strand(self.tokens)


@dataclass(frozen=True)
class Layout:
    """``paths[i]`` holds the places of strand i's tokens in the flattened ``tokens``.

    A tree has ``positions``, and ``visible[a, b]`` says whether token a may attend to token b.
    """

    tokens: Array
    paths: list[Array]
    positions: Array | None = None
    visible: Array | None = None


def as_tree(strands: Sequence[Strand]) -> Layout:
    nodes: dict[tuple[int, tuple[int, str]], int] = {}
    paths = []
    for strand in strands:
        node = -1
        paths.append(np.array([node := nodes.setdefault((node, step), len(nodes)) for step in strand.steps]))
    tokens = np.array([[token for _, (token, _) in nodes]])
    if len(nodes) == max(map(len, paths)):  # No branches: the model's own causal attention is faster.
        return Layout(tokens, paths)
    visible = np.eye(len(nodes), dtype=bool)
    for (parent, _), node in nodes.items():
        if parent >= 0:
            visible[node] |= visible[parent]
    return Layout(tokens, paths, visible.sum(axis=1)[None] - 1, visible)


def as_rows(strands: Sequence[Strand]) -> Layout:
    """Padding goes on the right, where a causal model never sees it, so it needs no mask and no pad token."""
    rows = {strand: row for row, strand in enumerate(dict.fromkeys(strands))}
    length = max(len(strand.tokens) for strand in rows)
    tokens = np.array([np.pad(strand.tokens, (0, length - len(strand.tokens)), "edge") for strand in rows])
    return Layout(tokens, [rows[strand] * length + np.arange(len(strand.tokens)) for strand in strands])


def plan(jobs: Sequence[Sequence[Strand]], packing: Packing, budget: int) -> tuple[list[list[int]], list[int]]:
    """Split jobs into passes of about ``budget`` tokens. Gives each pass's jobs, and each pass's tokens."""
    # Patches go in order of appearance, so that two interventions on one dataset are split alike.
    rank = {key: i for i, key in enumerate(dict.fromkeys(job[0].steps[0][1] for job in jobs))}
    if packing == "tree":
        order = sorted(range(len(jobs)), key=lambda i: (rank[jobs[i][0].steps[0][1]], jobs[i][0].steps))
    else:
        order = sorted(range(len(jobs)), key=lambda i: (-len(jobs[i][0].tokens), jobs[i][0].steps))

    def added(job: Sequence[Strand], previous: Strand | None) -> int:
        total = 0
        for strand in job:
            shares = previous is not None and (packing == "tree" or previous == strand)
            total += len(strand.tokens) - (shared_length(previous.steps, strand.steps) if previous and shares else 0)
            previous = strand
        return total

    passes: list[list[int]] = []
    sizes: list[int] = []
    for index in order:
        more = added(jobs[index], jobs[passes[-1][-1]][0]) if passes else 0
        limit = 0 if packing == "single" else budget
        # A long shared prefix must not be paid for again by every prompt that hangs from it.
        if passes and packing == "tree" and more < len(jobs[index][0].tokens) // 2:
            limit = max(budget, min(2 * len(jobs[index][0].tokens), len(jobs[index][0].tokens) + 2 * budget))
        if passes and (more == 0 or sizes[-1] + more <= limit):
            passes[-1].append(index)
            sizes[-1] += more
        else:
            passes.append([index])
            sizes.append(added(jobs[index], None))
    return passes, sizes
