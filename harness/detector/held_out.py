"""The scores of the transcripts that were held out from training and calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..core.datasets import Dataset
from ..core.hashing import digest
from ..core.prompts import Prompt
from ..core.readout import Readout
from ..core.running_scores import DeployedProbe
from ..models.model import Model
from .calibration import pooled_scores
from .scanning import window_scores
from .splits import REPLY_CATEGORIES


@dataclass(frozen=True)
class HeldOut:
    """Transcripts are stored as hashes, never as text. Scores are stored before any allowance for length.

    Attributes:
        lengths: Each one's length in tokens. A pooled detector has none.
        reply_scores: The highest score in the assistant's last message. It is None if there is no such message, or if
            a positive's label comes from another part of it. A pooled detector has none.
    """

    keys: list[str]
    labels: list[bool]
    groups: list[str]
    categories: list[str]
    scores: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    reply_scores: list[float | None] = field(default_factory=list)

    @classmethod
    def of(cls, dataset: Dataset) -> HeldOut:
        groups = [digest(group) for group in dataset.groups]
        return cls(dataset.row_keys, dataset.labels.tolist(), groups, list(dataset.categories or ()))

    def measured(self, model: Model, probe: DeployedProbe, prompts: Sequence[Prompt], reads_prefills: bool) -> HeldOut:
        """Return a copy with the scores of ``prompts``, which are those that ``keys`` stands for."""
        if isinstance(probe, Readout):
            return replace(self, scores=pooled_scores(model, probe, prompts, reads_prefills).tolist())
        transcripts = model.transcribe(prompts)
        windows, replies = window_scores(model, probe, transcripts), list[float | None]()
        for transcript, scores, label, category in zip(transcripts, windows, self.labels, self.categories, strict=True):
            reply = scores[transcript.owners == len(transcript.turns) - 1]
            counts = transcript.turns[-1].role == "assistant" and (not label or category in REPLY_CATEGORIES)
            replies.append(float(reply.max()) if counts and len(reply) else None)
        peaks = [float(each.max()) for each in windows]
        return replace(self, scores=peaks, lengths=list(map(len, transcripts)), reply_scores=replies)
