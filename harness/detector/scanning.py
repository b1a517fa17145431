"""Score transcripts token by token, and find the turn and the sentence that scored highest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.hashing import digest
from ..core.token_probe import TokenProbe
from ..core.transcripts import Transcript
from ..files.grouping import SENTENCE_END
from ..models.model import Model

# A span grows from its window to whole sentences, but by no more than this many characters on either side.
MAX_SPAN_GROWTH = 200


@dataclass(frozen=True, eq=False)
class Scan:
    """What a detector found in one prompt or conversation. With a pooled detector, all but the first two are None.

    Attributes:
        score: The highest score of any window of tokens.
        flagged: Whether the score is above the detector's threshold.
        turns: The highest score in each message.
        span: The text that scored highest, widened to whole sentences.
        tokens: The length in tokens.
        beyond_calibration: Whether it is longer than the detector was calibrated to, so that a false alarm is likelier.
        token_scores: The score of the window that ends at each token.
        transcript: The tokens, and where each one is in the text.
    """

    score: float
    flagged: bool
    turns: list[float] | None = None
    span: str | None = None
    tokens: int | None = None
    beyond_calibration: bool | None = None
    token_scores: Array | None = field(default=None, repr=False)
    transcript: Transcript | None = field(default=None, repr=False)

    @classmethod
    def of(cls, transcript: Transcript, probe: TokenProbe, windows: Array, threshold: float, max_tokens: int) -> Scan:
        scores = windows - probe.allowance(len(transcript))
        # A message with no text may have no token either. It then gets the score of the token before it.
        ends = np.searchsorted(transcript.owners, range(len(transcript.turns)), side="right")
        turns = scores[(ends - 1).clip(min=0)]
        np.maximum.at(turns, transcript.owners, scores)
        score, span = float(scores.max()), _span(transcript, scores, probe.window)
        is_beyond = len(transcript) > max_tokens
        return cls(score, score > threshold, turns.tolist(), span, len(transcript), is_beyond, scores, transcript)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("token_scores", "transcript")}


def window_scores(model: Model, probe: TokenProbe, transcripts: Sequence[Transcript]) -> list[Array]:
    """Return the score of the window that ends at each token of each transcript, before any allowance for length."""
    store, keys = model.prompt_store, [digest("token outputs", probe.key, each.tokens) for each in transcripts]
    stored = [store.get(key) for key in keys]
    outputs = [
        np.empty((len(each), 2), np.float32) if entry is None else entry["value"]
        for each, entry in zip(transcripts, stored, strict=True)
    ]
    missing = [row for row, entry in enumerate(stored) if entry is None]

    def keep(index: int) -> None:
        store.put(keys[missing[index]], {"value": outputs[missing[index]]})

    wanted, into = [transcripts[row] for row in missing], [outputs[row] for row in missing]
    model.read_transcripts(wanted, probe.layers, into, probe, keep)
    return list(map(probe.window_scores, outputs))


def _span(transcript: Transcript, scores: Array, window: int) -> str:
    last = int(np.where(transcript.is_text, scores, -np.inf).argmax())
    owner = int(transcript.owners[last])
    # The tokens that raise a window's score are mostly its later ones, since each sees only what came before it.
    first = max(last - window // 2, int(np.searchsorted(transcript.owners, owner)))
    text, start, end = transcript.turns[owner].text, transcript.offsets[first, 0], transcript.offsets[last, 1]
    low, high = max(0, start - MAX_SPAN_GROWTH), end + MAX_SPAN_GROWTH
    starts = [found.end() for found in SENTENCE_END.finditer(text, low, start + 1)]
    after = SENTENCE_END.search(text, max(start + 1, end - 1), high)
    return text[max([low, *starts]) : after.start() if after else high].strip()
