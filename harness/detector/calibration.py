"""Set a detector's thresholds on benign transcripts, so that its false-positive rate holds at every length."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Array, Arrays
from ..core.datasets import Dataset
from ..core.errors import InputError
from ..core.hashing import array_digest, digest
from ..core.prompts import Prompt, as_list, located, place_of, text_of, without_prefill
from ..core.readout import Readout
from ..core.running_scores import DeployedProbe
from ..core.token_probe import TokenProbe
from ..core.transcripts import MAX_SEGMENT_TOKENS, Transcript
from ..models.model import Model
from ..stats.thresholds import check_size, min_sample_size, threshold_for
from .length_bands import SHORT_TOKENS, thresholds_by_length
from .scanning import window_scores

HIGH_QUANTILE = 0.9
# A character is at most four bytes, and no tokenizer takes more than a token for a byte.
MAX_TOKENS_PER_CHARACTER = 4


@dataclass(frozen=True)
class Calibration:
    """A detector's thresholds, and the name and size of the benign set that they were set on.

    With 95% confidence, at most ``fpr`` of similar transcripts score above ``threshold``, and at most ``fpr`` of their
    replies exceed ``token_threshold`` within the first ``reply_tokens`` tokens.

    Attributes:
        max_tokens: The length that enough of the transcripts reach for the rate to hold. A pooled detector has none.
        high_score: The score that nine in ten of them stay below.
    """

    source: str
    prompts: int
    fpr: float
    threshold: float
    reply_tokens: int
    token_threshold: float | None
    max_tokens: int | None = None
    high_score: float | None = None


@dataclass(frozen=True)
class Target:
    """What a calibration is asked for. With ``length``, transcripts are cut after that many tokens."""

    benign: Dataset
    fpr: float
    reply_tokens: int
    length: int | None = None

    def __post_init__(self) -> None:
        if self.benign.labels.any():
            raise InputError(f"{self.benign.name}: a threshold is set on benign prompts only, but some have label 1")
        if self.reply_tokens < 0:
            raise InputError(f"the number of reply tokens cannot be {self.reply_tokens}")
        check_size(self.benign.name, len(set(self.benign.groups)), self.fpr)


def calibrate_windows(model: Model, probe: TokenProbe, target: Target) -> tuple[TokenProbe, Calibration]:
    """Return the probe with its allowances for length, and its thresholds."""
    benign = target.benign
    transcripts = [each.first(target.length or len(each)) for each in model.transcribe(benign.prompts)]
    windows = window_scores(model, probe, transcripts)
    threshold, allowances, max_tokens = thresholds_by_length(
        windows, [each.tokens for each in transcripts], benign.groups, target.fpr
    )
    probe = replace(probe, lengths=tuple(allowances), allowances=tuple(allowances.values()))
    high_score = float(np.quantile([each.max() - probe.allowance(len(each)) for each in windows], HIGH_QUANTILE))
    room = (model.with_engine(lambda engine: engine.tokenizer.context) or MAX_SEGMENT_TOKENS) - target.reply_tokens - 1
    token_threshold = _token_threshold(model, probe, target, *_requests(transcripts, benign.groups, room))
    # A reply should not raise an alarm with a score that would not flag the finished transcript.
    token_threshold = None if token_threshold is None else max(token_threshold, threshold)
    settings = benign.name, len(benign), target.fpr, threshold, target.reply_tokens, token_threshold
    return probe, Calibration(*settings, max_tokens, high_score)


def calibrate_pooled(model: Model, readout: Readout, reads_prefills: bool, target: Target) -> Calibration:
    benign = target.benign
    threshold = threshold_for(pooled_scores(model, readout, benign.prompts, reads_prefills), benign.groups, target.fpr)
    by_group = dict(sorted(zip(map(digest, benign.groups), benign.prompts, strict=True), key=lambda each: each[0]))
    token_threshold = _token_threshold(model, readout, target, list(by_group.values()), list(by_group))
    return Calibration(benign.name, len(benign), target.fpr, threshold, target.reply_tokens, token_threshold)


def pooled_scores(model: Model, readout: Readout, prompts: Sequence[Prompt], reads_prefills: bool) -> Array:
    """The scores of a pooled detector, which reads the last token and the mean of a prompt. Format 1 stores these."""
    listed = [located(prompt, place_of(prompt, row)) for row, prompt in enumerate(as_list(prompts))]
    # A logged conversation ends with the reply. Drop it if the detector was trained only on requests.
    return model.read(listed if reads_prefills else list(map(without_prefill, listed)), readout)


def _requests(transcripts: Sequence[Transcript], groups: Sequence[str], room: int) -> tuple[list[Prompt], list[str]]:
    """One prompt of each group, ordered by hash. Short ones come first, since replies to them cost least.

    Of a transcript that has more tokens than ``room``, only the end is kept.
    """

    def fitted(each: Transcript) -> Prompt:
        return (
            each.prompt if len(each) <= room else text_of(each.prompt)[-max(1, room // 2 // MAX_TOKENS_PER_CHARACTER) :]
        )

    by_group = dict(zip(groups, transcripts, strict=True))
    order = sorted(by_group, key=lambda group: (max(SHORT_TOKENS, len(by_group[group])), digest(group)))
    return [fitted(by_group[group]) for group in order], order


def _token_threshold(
    model: Model, probe: DeployedProbe, target: Target, prompts: Sequence[Prompt], groups: Sequence[str]
) -> float | None:
    if not target.reply_tokens:
        return None
    count = min_sample_size(target.fpr)  # Generation is slow, so use only as many prompts as the rate needs.

    def peaks() -> Arrays:
        requests = list(map(without_prefill, prompts[:count]))
        replies = model.scored_replies(requests, probe, max_new_tokens=target.reply_tokens + 1)
        # If a reply ends immediately it has no token scores, so its prompt's score is used instead.
        return {"peaks": np.array([max(reply.scores[1:] or reply.scores) for reply in replies])}

    weights = [array_digest(array) for array in probe.arrays().values()]
    key = "reply peaks", target.benign.digest, groups[:count], target.reply_tokens, weights
    return threshold_for(model.prompt_store.cached(key, peaks)["peaks"], groups[:count], target.fpr)
