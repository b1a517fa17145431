"""Lay token sequences out for one forward pass: as a prefix tree, or as padded rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from ..core.arrays import Array
from ..core.patches import StreamPatch
from ..core.words import shared_length

Tokens = tuple[int, ...]
Packing = Literal["tree", "padded", "single"]
# For each forward pass: the indices of its jobs, and its number of tokens.
Plan = tuple[list[list[int]], list[int]]

MAX_TREE_COST = 0.85
# A tree with more tokens gets no full attention mask, whose memory would grow with the square of its size.
MAX_MASKED_TOKENS = 2560
# Every pass computes its trunk again. So its branches may have up to this many times the tokens of the trunk, or of the
# budget if that is smaller.
BRANCH_FACTOR = 6


@lru_cache(maxsize=2**16)
def _interned_step(token: int, patch: str) -> tuple[int, str]:
    """Intern a (token, patch key) pair. With long prompts, separate copies of these tuples would fill the memory."""
    return token, patch


@dataclass(frozen=True)
class PlacedPatch:
    """A patch, the token positions that it acts on, and its index among the parts of a combined patch."""

    patch: StreamPatch
    positions: range
    order: int = 0

    @cached_property
    def key(self) -> str:
        """A key that identifies the patch. Sorting by it gives the order in which patches are applied."""
        return f"{self.order:06}{self.patch.key}"


@dataclass(frozen=True)
class TokenSequence:
    tokens: Tokens
    patches: tuple[PlacedPatch, ...] = ()

    @cached_property
    def steps(self) -> tuple[tuple[int, str], ...]:
        """Each token, paired with the keys of the patches that act on it.

        Two sequences have equal activations over the common prefix of their steps.
        """
        keys = [""] * len(self.tokens)
        for placed in self.patches:
            for position in placed.positions[: max(0, len(keys) - placed.positions.start)]:
                keys[position] += placed.key
        return tuple(map(_interned_step, self.tokens, keys, strict=True))

    def below(self, layer: int) -> TokenSequence:
        """The same sequence with only the patches that begin below ``layer``."""
        kept = tuple(placed for placed in self.patches if placed.patch.layer < layer)
        return self if kept == self.patches else TokenSequence(self.tokens, kept)

    def without_last_token(self) -> TokenSequence:
        length = len(self.tokens) - 1
        return TokenSequence(
            self.tokens[:length], tuple(each for each in self.patches if each.positions.start < length)
        )


@dataclass(frozen=True)
class Layout:
    """The input of one forward pass, and where each sequence's tokens are in it.

    Attributes:
        tokens: The input ids, as [batch, tokens]. A tree is a single row.
        paths: For each sequence, the indices of its tokens in the flattened ``tokens``.
        positions: The position ids. Only a tree with branches has them.
        visible: A tree's attention mask for the tokens after the trunk: ``visible[a, b]`` says whether token a may
            attend to token b.
        trunk: The number of leading tokens that form a plain sequence, which all the other tokens attend to. Only a
            large tree has a trunk.
    """

    tokens: Array
    paths: list[Array]
    positions: Array | None = None
    visible: Array | None = None
    trunk: int = 0


def as_tree(sequences: Sequence[TokenSequence], takes_trunk: Callable[[int], bool]) -> Layout:
    """Pack the sequences as a prefix tree. ``takes_trunk`` says whether a tree of that many tokens gets a trunk."""
    nodes: dict[tuple[int, tuple[int, str]], int] = {}
    paths = []
    for sequence in sequences:
        node = -1
        paths.append(np.array([node := nodes.setdefault((node, step), len(nodes)) for step in sequence.steps]))
    tokens = np.array([[token for _, (token, _) in nodes]])
    if len(nodes) == max(map(len, paths)):  # No branches: the model's own causal attention is faster.
        return Layout(tokens, paths)
    trunk = _trunk(sequences) if takes_trunk(len(nodes)) else 0
    visible = np.eye(len(nodes) - trunk, dtype=bool)
    for (parent, _), node in nodes.items():
        if parent >= trunk:
            visible[node - trunk] |= visible[parent - trunk]
    return Layout(tokens, paths, np.append(np.arange(trunk), trunk + visible.sum(axis=1) - 1)[None], visible, trunk)


def _trunk(sequences: Sequence[TokenSequence]) -> int:
    """The length of the prefix that all the sequences share."""
    steps = [sequence.steps for sequence in sequences]
    return shared_length(min(steps), max(steps))


def as_rows(sequences: Sequence[TokenSequence]) -> Layout:
    """Pack the sequences as rows, padded on the right.

    A causal model never attends to that padding, so it needs no mask and no pad token.
    """
    rows = {sequence: row for row, sequence in enumerate(dict.fromkeys(sequences))}
    length = max(len(sequence.tokens) for sequence in rows)
    tokens = np.array([np.pad(sequence.tokens, (0, length - len(sequence.tokens)), "edge") for sequence in rows])
    return Layout(tokens, [rows[sequence] * length + np.arange(len(sequence.tokens)) for sequence in sequences])


def plan(
    jobs: Sequence[Sequence[TokenSequence]],
    packing: Packing,
    budget: int,
    takes_trunk: Callable[[int], bool] = lambda tokens: False,
) -> Plan:
    """Split jobs into passes of about ``budget`` tokens, or more where they share a long prefix.

    ``takes_trunk`` says whether a tree of that many tokens gets a trunk, which allows the largest passes.
    """
    if packing == "tree":
        return _plan_trees(jobs, budget, takes_trunk)
    return _plan_rows(jobs, budget if packing == "padded" else 0)


def cheapest_packing(jobs: Sequence[Sequence[TokenSequence]], budget: int) -> tuple[Packing, int]:
    """Return the simplest packing that is as fast as any for these jobs, and the number of tokens that it saves.

    A simpler packing is preferred because it needs fewer self-checks.
    """
    passes, sizes = _plan_rows(jobs, budget)
    saved = sum(sizes) - sum(plan(jobs, "tree", budget)[1])
    # A tree is also better with patches, because it caches the layers below a patch for the next one.
    if saved > (1 - MAX_TREE_COST) * sum(sizes) or any(job[-1].patches for job in jobs):
        return "tree", saved
    several = any(len({sequence for index in each for sequence in jobs[index]}) > 1 for each in passes)
    return "padded" if several else "single", 0


def _plan_trees(jobs: Sequence[Sequence[TokenSequence]], budget: int, takes_trunk: Callable[[int], bool]) -> Plan:
    # Patches are ranked by first appearance, so that two interventions on one dataset get the same batches.
    rank = {key: i for i, key in enumerate(dict.fromkeys(job[0].steps[0][1] for job in jobs))}

    def added(job: Sequence[TokenSequence], previous: TokenSequence | None) -> int:
        total = 0
        for sequence in job:
            total += len(sequence.tokens) - (shared_length(previous.steps, sequence.steps) if previous else 0)
            previous = sequence
        return total

    def fits(size: int, more: int, first: TokenSequence, new: TokenSequence) -> bool:
        """Whether a pass that began with ``first`` may grow to ``size`` tokens, by ``more`` for ``new``."""
        length = len(new.tokens)
        if size <= budget:
            return True
        # A pass may exceed the budget, so that a long shared prefix is not recomputed for every prompt that has it.
        if more >= length // 2:
            return False
        trunk, limit = _trunk([first, new]), min(2 * length, length + 2 * budget)
        if size <= min(limit, max(MAX_MASKED_TOKENS, trunk + 2 * budget)):  # The branches must fit in one mask.
            return True
        limit = trunk + BRANCH_FACTOR * min(trunk, budget)
        return 2 * trunk > budget and size <= limit and takes_trunk(limit)

    passes: list[list[int]] = []
    sizes: list[int] = []
    for index in sorted(range(len(jobs)), key=lambda i: (rank[jobs[i][0].steps[0][1]], jobs[i][0].steps)):
        more = added(jobs[index], jobs[passes[-1][-1]][0]) if passes else 0
        if passes and (more == 0 or fits(sizes[-1] + more, more, jobs[passes[-1][0]][0], jobs[index][0])):
            passes[-1].append(index)
            sizes[-1] += more
        else:
            passes.append([index])
            sizes.append(added(jobs[index], None))
    return passes, sizes


def _plan_rows(jobs: Sequence[Sequence[TokenSequence]], budget: int) -> Plan:
    """Batch the jobs longest first. Rows are padded to the longest, so a much shorter job starts a new batch."""
    lengths = [max(len(sequence.tokens) for sequence in job) for job in jobs]
    passes: list[list[int]] = []
    sizes: list[int] = []
    rows: set[TokenSequence] = set()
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
