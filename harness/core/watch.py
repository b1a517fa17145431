"""The scores that a monitor records during a call of ``generate``, and the rows of the batch that it stops."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .errors import InputError


@dataclass(frozen=True)
class Reading:
    """One score from a monitor.

    Attributes:
        row: The index of the sequence in the batch.
        position: 0 for the prompt's score, and k for the score at the kth generated token.
        score: The probe's score.
        flagged: Whether the score is above the threshold for that position.
    """

    row: int
    position: int
    score: float
    flagged: bool


@dataclass
class Watch:
    """A monitor's settings, and its scores for the latest call of ``generate``. ``Detector.monitor`` provides one.

    Its properties raise InputError if no call has been monitored yet.

    Attributes:
        threshold: A prompt is flagged if it scores above this.
        token_threshold: A generated token raises an alarm if it scores above this. With None, no token does.
        on_score: A function that is called with each ``Reading`` as it is recorded.
        stop: Whether to stop a row whose prompt is flagged.
        stop_on_alarm: Whether to stop a row at its first alarm.
        readings: A list of readings for each row of the batch.
        stopped: The indices of the rows that were stopped.
    """

    threshold: float = math.inf
    token_threshold: float | None = None
    on_score: Callable[[Reading], object] | None = None
    stop: bool = False
    stop_on_alarm: bool = False
    readings: list[list[Reading]] = field(default_factory=list)
    stopped: set[int] = field(default_factory=set)

    @property
    def scores(self) -> list[float]:
        """Each row's prompt score, taken before its first generated token."""
        return [row[0].score for row in self._rows]

    @property
    def flagged(self) -> list[bool]:
        """Whether each row's prompt was flagged."""
        return [row[0].flagged for row in self._rows]

    @property
    def token_scores(self) -> list[list[float]]:
        """The scores of each row's generated tokens.

        A token is scored in the forward pass that takes it as input, so a reply's last token has no score.
        """
        return [[reading.score for reading in row[1:]] for row in self._rows]

    @property
    def alarmed(self) -> list[bool]:
        """Whether any of each row's generated tokens scored above ``token_threshold``."""
        return [any(reading.flagged for reading in row[1:]) for row in self._rows]

    def record(self, position: int, scores: Sequence[float], ended: set[int]) -> None:
        """Record one decoding step's score for each row, except for the rows that have ``ended`` or were stopped.

        Raises:
            InputError: If a score is not finite.
        """
        if position == 0:
            self.readings, self.stopped = [[] for _ in scores], set()
        threshold = self.token_threshold if position else self.threshold
        for row, score in enumerate(scores):
            if row in ended or row in self.stopped:
                continue
            if not math.isfinite(score):  # A NaN would otherwise count as below the threshold.
                raise InputError(f"row {row} gave a non-finite score. The weights are damaged, or need float32.")
            reading = Reading(row, position, score, threshold is not None and score > threshold)
            self.readings[row].append(reading)
            if reading.flagged and (self.stop_on_alarm if position else self.stop):
                self.stopped.add(row)
            if self.on_score is not None:
                self.on_score(reading)

    @property
    def _rows(self) -> list[list[Reading]]:
        if not self.readings:
            raise InputError("the monitor has seen no call: call `model.generate(...)` inside its `with` block")
        return self.readings
