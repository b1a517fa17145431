"""Lay token sequences out for one forward pass: as a prefix tree, or as padded rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from ..arrays import Array
from ..models.patch import Patch
from ..words import shared_length
from .tokenizer import Tokens

Packing = Literal["tree", "padded", "single"]
# Each pass's jobs, and each pass's tokens.
Plan = tuple[list[list[int]], list[int]]

WORTH_A_TREE = 0.85
# A larger tree gets no mask for every pair of its tokens, which would take memory as their square.
MAX_MASKED_TOKENS = 2560


@lru_cache(maxsize=2**16)
def _step(token: int, patch: str) -> tuple[int, str]:
    """One object for all the strands that take this step. Long prompts would otherwise fill the memory with them."""
    return token, patch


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
        return tuple(_step(token, key if i >= self.start else "") for i, token in enumerate(self.tokens))

    def below(self, layer: int) -> "Strand":
        """The strand that is the same as this one until ``layer`` is patched."""
        return self if self.patch is None or self.patch.layer < layer else Strand(self.tokens)


@dataclass(frozen=True)
class Layout:
    """``paths[i]`` holds the places of strand i's tokens in the flattened ``tokens``.

    A tree has ``positions``. Its first ``trunk`` tokens are a plain sequence that all the others see. Among those
    others, ``visible[a, b]`` says whether token a may attend to token b. Only a large tree has a trunk.
    """

    tokens: Array
    paths: list[Array]
    positions: Array | None = None
    visible: Array | None = None
    trunk: int = 0


def as_tree(strands: Sequence[Strand], takes_trunk: Callable[[int], bool]) -> Layout:
    """``takes_trunk`` says whether a tree of so many tokens gets a trunk."""
    nodes: dict[tuple[int, tuple[int, str]], int] = {}
    paths = []
    for strand in strands:
        node = -1
        paths.append(np.array([node := nodes.setdefault((node, step), len(nodes)) for step in strand.steps]))
    tokens = np.array([[token for _, (token, _) in nodes]])
    if len(nodes) == max(map(len, paths)):  # No branches: the model's own causal attention is faster.
        return Layout(tokens, paths)
    trunk = _trunk(strands) if takes_trunk(len(nodes)) else 0
    visible = np.eye(len(nodes) - trunk, dtype=bool)
    for (parent, _), node in nodes.items():
        if parent >= trunk:
            visible[node - trunk] |= visible[parent - trunk]
    return Layout(tokens, paths, np.append(np.arange(trunk), trunk + visible.sum(axis=1) - 1)[None], visible, trunk)


def _trunk(strands: Sequence[Strand]) -> int:
    """The length of the prefix that all of them share."""
    steps = [strand.steps for strand in strands]
    return shared_length(min(steps), max(steps))


def as_rows(strands: Sequence[Strand]) -> Layout:
    """Padding goes on the right, where a causal model never sees it, so it needs no mask and no pad token."""
    rows = {strand: row for row, strand in enumerate(dict.fromkeys(strands))}
    length = max(len(strand.tokens) for strand in rows)
    tokens = np.array([np.pad(strand.tokens, (0, length - len(strand.tokens)), "edge") for strand in rows])
    return Layout(tokens, [rows[strand] * length + np.arange(len(strand.tokens)) for strand in strands])


def plan(jobs: Sequence[Sequence[Strand]], packing: Packing, budget: int) -> Plan:
    """Split jobs into passes of about ``budget`` tokens."""
    return _in_trees(jobs, budget) if packing == "tree" else _in_rows(jobs, budget if packing == "padded" else 0)


def worthwhile(jobs: Sequence[Sequence[Strand]], budget: int) -> tuple[Packing, int]:
    """The plainest packing that is as fast as any for these jobs, and the tokens that it saves.

    The plainer, the less there is to check.
    """
    passes, sizes = _in_rows(jobs, budget)
    saved = sum(sizes) - sum(_in_trees(jobs, budget)[1])
    # A tree also keeps the layers below a patch for the next one.
    if saved > (1 - WORTH_A_TREE) * sum(sizes) or any(job[0].patch for job in jobs):
        return "tree", saved
    several = any(len({strand for index in each for strand in jobs[index]}) > 1 for each in passes)
    return "padded" if several else "single", 0


def _in_trees(jobs: Sequence[Sequence[Strand]], budget: int) -> Plan:
    # Patches go in order of appearance, so that two interventions on one dataset are split alike.
    rank = {key: i for i, key in enumerate(dict.fromkeys(job[0].steps[0][1] for job in jobs))}

    def added(job: Sequence[Strand], previous: Strand | None) -> int:
        total = 0
        for strand in job:
            total += len(strand.tokens) - (shared_length(previous.steps, strand.steps) if previous else 0)
            previous = strand
        return total

    passes: list[list[int]] = []
    sizes: list[int] = []
    for index in sorted(range(len(jobs)), key=lambda i: (rank[jobs[i][0].steps[0][1]], jobs[i][0].steps)):
        more, length = added(jobs[index], jobs[passes[-1][-1]][0]) if passes else 0, len(jobs[index][0].tokens)
        # A long shared prefix must not be paid for again by every prompt that hangs from it.
        limit = max(budget, min(2 * length, length + 2 * budget)) if more < length // 2 else budget
        if more and limit > MAX_MASKED_TOKENS:  # Then all that branches from the trunk must fit in one mask.
            limit = max(MAX_MASKED_TOKENS, min(limit, _trunk([jobs[passes[-1][0]][0], jobs[index][0]]) + 2 * budget))
        if passes and (more == 0 or sizes[-1] + more <= limit):
            passes[-1].append(index)
            sizes[-1] += more
        else:
            passes.append([index])
            sizes.append(added(jobs[index], None))
    return passes, sizes


def _in_rows(jobs: Sequence[Sequence[Strand]], budget: int) -> Plan:
    """Longest first. Every row of a pass costs as much as its first, so a much shorter one begins a new pass."""
    lengths = [max(len(strand.tokens) for strand in job) for job in jobs]
    passes: list[list[int]] = []
    sizes: list[int] = []
    rows: set[Strand] = set()
    for index in sorted(range(len(jobs)), key=lambda i: (-lengths[i], jobs[i][0].steps)):
        new, width = set(jobs[index]) - rows, lengths[passes[-1][0]] if passes else 0
        wasteful = lengths[index] < 0.95 * width and sizes[-1] > budget / 3
        if not passes or (new and (wasteful or (len(rows) + len(new)) * width > budget)):
            passes.append([])
            sizes.append(0)
            rows.clear()
        passes[-1].append(index)
        rows.update(jobs[index])
        sizes[-1] = len(rows) * lengths[passes[-1][0]]
    return passes, sizes
