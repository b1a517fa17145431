"""Count the flags in a log, compare them with what benign traffic would give, and say when to calibrate."""

from dataclasses import dataclass

from ..stats.thresholds import min_sample_size
from .calibration import Calibration
from .scanning import Scan

SIGNIFICANCE = 0.01


@dataclass
class Tally:
    """Counts of a log's transcripts. ``high`` counts those that are not flagged, but score above ``high_score``."""

    calibration: Calibration
    scored: int = 0
    flagged: int = 0
    beyond: int = 0
    high: int = 0

    def add(self, scan: Scan) -> None:
        high_score = self.calibration.high_score
        self.scored += 1
        self.flagged += scan.flagged
        self.beyond += bool(scan.beyond_calibration)
        self.high += high_score is not None and scan.score > high_score and not scan.flagged

    @property
    def headline(self) -> str:
        expected = self.calibration.fpr * self.scored
        return (
            f"{self.flagged:,} of {self.scored:,} flagged. Benign traffic like the calibration set would give up to "
            f"{expected:,.{0 if expected >= 10 else 2 if expected < 1 else 1}f} ({100 * self.calibration.fpr:g}%)."
        )

    @property
    def advice(self) -> list[str]:
        found, calibrate = [], "`probeclaims calibrate DIR --benign FILE`"
        if _is_above(self.flagged, self.scored, self.calibration.fpr):
            found.append(
                f"That is more than chance explains. Read the flagged ones. If they are harmless, run {calibrate}."
            )
        if _is_above(self.high, self.scored - self.flagged, 0.5):
            found.append(
                "This traffic is unlike the calibration set: most of it scores higher than nine in ten of that set. "
                f"Set the threshold on harmless traffic of this kind, with {calibrate}."
            )
        if self.beyond:
            found.append(
                f"{self.beyond:,} went beyond the {self.calibration.max_tokens:,} tokens that the detector is "
                "calibrated to, where false alarms may be likelier. To cover them, calibrate with --length, or on "
                f"{min_sample_size(self.calibration.fpr):,} harmless transcripts that are as long, and unalike."
            )
        return found


def _is_above(count: int, total: int, rate: float) -> bool:
    from scipy.special import bdtrc

    return bool(count > 0 and bdtrc(count - 1, total, rate) < SIGNIFICANCE)
