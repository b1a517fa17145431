"""Whether a quantity got worse between two versions of a model."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from ..core.arrays import Array

MIN_REGRESSION = 0.05
ALPHA = 0.05
POWER = 0.80


@dataclass(frozen=True)
class Change:
    """The change in a quantity (new minus old, paired by group), as one of the ``tests`` that the gate makes.

    The test is a one-sided z-test that uses the standard deviation of the bootstrap replicates, because 2,000
    replicates are too few to estimate a Bonferroni-corrected tail quantile. The pseudo-group correction of ``Estimate``
    is not needed, since a change must also be at least MIN_REGRESSION to count.
    """

    value: float
    error: float
    better: Literal["higher", "lower"]
    tests: int

    @classmethod
    def between(cls, old: Array, new: Array, widening: float, better: Literal["higher", "lower"], tests: int) -> Change:
        """Build the change from the ``draws`` of the old and the new Estimate."""
        draws = new.astype(float) - old
        return cls(float(draws[0]), float(draws[1:].std()) * widening, better, tests)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the change, with no correction for the other tests."""
        margin = NormalDist().inv_cdf(0.975) * self.error
        return self.value - margin, self.value + margin

    @property
    def regressed(self) -> bool:
        harm = -self.value if self.better == "higher" else self.value
        return harm >= self._threshold - 1e-6

    @property
    def detectable(self) -> float:
        """The minimum detectable change, at 80% power."""
        return self._threshold + NormalDist().inv_cdf(POWER) * self.error

    @property
    def _threshold(self) -> float:
        return max(MIN_REGRESSION, NormalDist().inv_cdf(1 - ALPHA / self.tests) * self.error)
