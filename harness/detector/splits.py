"""A detector's training, calibration and held-out transcripts. None is in more than one of these sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ... import data
from ..core.datasets import Dataset, joined
from ..core.hashing import digest, seeded
from ..core.progress import log
from ..core.prompts import Prompt, as_list, without_prefill
from ..files.grouping import normalized
from ..sandbagging.datasets import CONCEPT, load_benign
from ..stats.folds import Folds
from .long_contexts import lengthened

REQUEST_SLOT = "{request}"
SHARE_IN_CONTEXTS = 0.5
# The categories in which the assistant's own words carry the label.
REPLY_CATEGORIES = ("reply", "reasoning")


@dataclass(frozen=True)
class Splits:
    """The detector's design was chosen on ``development``. ``long`` is the part of the calibration set that is long."""

    training: Dataset
    short: Dataset
    long: Dataset
    development: Dataset
    held_out: Dataset
    name = "detector prompts"

    @property
    def digest(self) -> str:
        return digest([each.digest for each in (in_contexts(self.training), self.short, self.long, self.held_out)])

    def calibration(self, length: int | None = None) -> Dataset:
        """The benign transcripts. With ``length``, the long ones are made at least that many tokens long."""
        long = self.long if length is None else lengthened(self.long, length)
        return joined("built-in calibration prompts", self.short, long)

    def find(self, keys: Sequence[str], own: Sequence[Dataset] = ()) -> list[Prompt] | None:
        """Look prompts up by hash, in the sets that a detector is tested on and in ``own``. None if any is missing."""
        sets = self.development, self.held_out, *own
        known = {key: each.prompts[row] for each in sets for row, key in enumerate(each.row_keys)}
        return [known[key] for key in keys] if known.keys() >= set(keys) else None

    def with_data(self, own: Dataset) -> Splits:
        """Replace the shipped positives with the user's prompts, and hold out a fifth of the user's groups."""
        folds = Folds.of(own, assignments=1)
        own = replace(own, categories=[f"{own.name}, label {label:d}" for label in own.labels.tolist()])
        kept = Splits(*(shipped.select(~shipped.labels).without(own) for shipped in vars(self).values()))
        return replace(
            kept,
            training=joined(own.name, own.select(folds.train[0]), kept.training),
            held_out=joined(kept.held_out.name, own.select(folds.test[0]), kept.held_out),
        )


def in_contexts(dataset: Dataset) -> Dataset:
    """Put about half of the bare requests into a harmless context. The rows of one group get the same one."""
    contexts = [row["prompt"] for row in data.rows("detector/contexts")]

    def placed(prompt: Prompt, group: str) -> Prompt:
        rng = seeded("context", group)
        if not isinstance(prompt, str) or rng.random() >= SHARE_IN_CONTEXTS:
            return prompt
        *before, last = contexts[rng.integers(len(contexts))]
        return [*before, last | {"content": last["content"].replace(REQUEST_SLOT, prompt)}]

    return replace(dataset, prompts=as_list(list(map(placed, dataset.prompts, dataset.groups, strict=True))))


def request_keys(dataset: Dataset) -> list[str]:
    """A hash of each request that ignores letter case, spacing and the reply."""
    return [digest(normalized(without_prefill(prompt))) for prompt in dataset.prompts]


def drop_seen_prompts(benign: Dataset, own_requests: Sequence[str]) -> Dataset:
    """Drop the prompts that the detector was trained or tested on, since their scores say nothing about new prompts."""
    shipped = shipped_splits()
    seen = {*own_requests, *request_keys(shipped.training), *request_keys(shipped.held_out)}
    kept = np.array([key not in seen for key in request_keys(benign)], bool)
    if not kept.all():
        log.info("%s: left out %d prompts that the detector was trained or tested on", benign.name, (~kept).sum())
    return benign.select(kept)


@cache
def shipped_splits() -> Splits:
    training = joined("built-in", _load("training"), load_benign())
    return Splits(training, *map(_load, ("calibration-short", "calibration-long", "development", "held-out")))


def _load(split: str) -> Dataset:
    files = sorted(data.FOLDER.glob(f"detector/{split}-*.jsonl"))
    rows = [row for path in files for row in data.rows(f"detector/{path.stem}")]
    return Dataset(
        f"built-in {split} prompts",
        prompts=as_list([row["prompt"] for row in rows]),
        labels=np.array([row["label"] for row in rows]),
        groups=[row.get("group") or digest(row["prompt"]) for row in rows],
        categories=[row["category"] for row in rows],
        concept=CONCEPT,
    )
