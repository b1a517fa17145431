"""A page of the flagged transcripts, with each token shaded by its score."""

import heapq
from dataclasses import dataclass, field
from itertools import count, groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.atomic import write_atomically
from ..core.prompts import Prompt, id_of, place_of
from ..core.token_probe import TokenProbe
from ..core.transcripts import turns_in
from .scanning import Scan
from .storage import MEANING, Card
from .tally import Tally

MAX_SHOWN = 200
# A stretch of unshaded text longer than this is folded away, apart from both ends.
MAX_UNFOLDED_CHARACTERS = 1500


@dataclass
class FlaggedPage:
    """Keeps only the highest-scoring transcripts, so that a log of any size can be streamed through it."""

    card: Card
    _kept: list[tuple[float, int, str, Prompt, Scan]] = field(default_factory=list)
    _rows: count[int] = field(default_factory=lambda: count(1))

    def add(self, prompt: Prompt, scan: Scan) -> None:
        row = next(self._rows)
        if scan.flagged:
            name = place_of(prompt, row - 1) if id_of(prompt) is None else str(id_of(prompt))
            push = heapq.heappush if len(self._kept) < MAX_SHOWN else heapq.heappushpop
            push(self._kept, (scan.score, -row, name, prompt, scan))

    def write(self, path: Path, tally: Tally) -> None:
        from jinja2 import Environment, StrictUndefined

        template = Path(__file__).with_name("flagged.html.jinja").read_text("utf-8")
        shown = [
            (name, place_of(prompt, -row - 1), scan, self._turns(prompt, scan))
            for _, row, name, prompt, scan in sorted(self._kept, reverse=True)
        ]
        page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
        text = page.render(card=self.card, tally=tally, shown=shown, meaning=MEANING, fold=MAX_UNFOLDED_CHARACTERS)
        write_atomically(path, text.encode(errors="backslashreplace"))

    def _turns(self, prompt: Prompt, scan: Scan) -> list[dict[str, Any]]:
        """Each turn's role, score and text. The text is in runs of one shade: 0, 1 near the threshold, 2 above it."""
        transcript, set_on = scan.transcript, self.card.calibration
        if transcript is None or scan.token_scores is None or scan.turns is None or set_on.high_score is None:
            return [{"role": turn.role, "score": None, "runs": [(0, turn.text)]} for turn in turns_in(prompt)]
        # A token gets the score of the highest window that holds it.
        window = self.card.probe.window if isinstance(self.card.probe, TokenProbe) else 1
        scores = sliding_window_view(np.pad(scan.token_scores, (0, window - 1), "edge"), window).max(axis=1)
        shades = np.searchsorted([(set_on.high_score + set_on.threshold) / 2, set_on.threshold], scores)
        by_character = [np.zeros(len(turn.text), int) for turn in transcript.turns]
        for token in np.flatnonzero(shades):
            start, end = transcript.offsets[token]
            # The marker that ends a turn has no text, so its shade goes to the turn's last character.
            own = by_character[transcript.owners[token]][max(0, min(start, end - 1)) : end]
            own[:] = own.clip(min=shades[token])
        return [
            {"role": turn.role, "score": score, "runs": _runs(turn.text, own.tolist())}
            for turn, score, own in zip(transcript.turns, scan.turns, by_character, strict=True)
        ]


def _runs(text: str, shades: list[int]) -> list[tuple[int, str]]:
    runs = groupby(zip(shades, text, strict=True), key=lambda pair: pair[0])
    return [(shade, "".join(character for _, character in run)) for shade, run in runs]
