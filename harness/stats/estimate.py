"""A measured value that knows its uncertainty."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..errors import InputError
from .finding import Comparison, Finding
from .resampling import REPLICATES, row_weights, seeded

# Resampling held-out scores misses the variance of the probes that made them.
CROSS_VALIDATION_WIDENING = math.sqrt(2)
DIFFERENCE_WIDENING = 1.15


@dataclass(frozen=True, eq=False)
class Estimate:
    """``draws`` holds the value, then its replicates. Comparing it with a number or another gives a Finding.

    With ``pseudo_group``, the interval counts one more group, half at each of the ``bounds``. That
    keeps it from collapsing when every group scores alike, as near a perfect score. ``widening``
    stretches it about the value, for variance that resampling cannot see. ``step`` is the least
    that a count or a layer can change by.
    """

    name: str
    draws: Array = field(repr=False)
    n: int
    groups: int
    bounds: tuple[float, float] = (0.0, 1.0)
    widening: float = 1.0
    pseudo_group: bool = True
    step: float = 0.0

    def __post_init__(self) -> None:
        if not np.isfinite(self.draws).all():
            raise InputError(f"{self.name} is not finite")

    @classmethod
    def of(
        cls,
        values: ArrayLike,
        groups: Sequence[object] | Array | None = None,
        *,
        bounds: tuple[float, float] | None = None,
        name: str = "mean",
        cross_validated: bool = False,
    ) -> "Estimate":
        """The mean of per-prompt numbers. Rows of one group are resampled together; by default each is its own.

        ``bounds`` are the lowest and highest values that a number could have had: by default 0 and 1 if all
        lie between those, and otherwise the extremes seen. Give them for a difference that might be negative.
        """
        numbers = np.asarray(values, np.float64)
        groups = range(numbers.size) if groups is None else groups
        if numbers.ndim != 1 or not numbers.size or len(groups) != numbers.size:
            raise InputError(f"{name} needs one number per row: got shape {numbers.shape} for {len(groups)} rows")
        weights = row_weights(groups)
        low, high = float(numbers.min()), float(numbers.max())
        bounds = bounds or ((0.0, 1.0) if low >= 0 and high <= 1 else (low, high))
        draws = numbers @ weights / weights.sum(axis=0)
        widening = CROSS_VALIDATION_WIDENING if cross_validated else 1.0
        step = 1 / numbers.size if np.isin(numbers, (-1, 0, 1)).mean() > 0.5 else 0.0
        return cls(name, draws, numbers.size, len(set(groups)), bounds, widening, step=step)

    @classmethod
    def mean(cls, estimates: Sequence["Estimate"]) -> "Estimate":
        """The mean of several estimates of one kind of quantity."""
        return replace(estimates[0], draws=np.mean([estimate.draws for estimate in estimates], axis=0))

    @property
    def value(self) -> float:
        return float(self.draws[0])

    @property
    def replicates(self) -> Array:
        return self.draws[1:]

    @property
    def low(self) -> float:
        return self._interval[0]

    @property
    def high(self) -> float:
        return self._interval[1]

    @cached_property
    def _interval(self) -> tuple[float, float]:
        replicates, (floor, ceiling) = self.replicates, self.bounds
        if self.pseudo_group:
            rng = seeded("pseudo-group")
            wrong, right, rest = (rng.gamma(shape, size=REPLICATES) for shape in (0.5, 0.5, self.groups))
            replicates = (rest * replicates + wrong * floor + right * ceiling) / (rest + wrong + right)
        low, high = self.value + self.widening * (np.quantile(replicates, [0.025, 0.975]) - self.value)
        return float(min(self.value, max(floor, low))), float(max(self.value, min(ceiling, high)))

    def named(self, name: str) -> "Estimate":
        return replace(self, name=name)

    def raised_to(self, floor: float) -> "Estimate":
        """Moved up, with its uncertainty, if its value is below ``floor``."""
        return replace(self, draws=self.draws + max(0.0, floor - self.value))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            f"{self.name} − {other.name}",
            self.draws - other.draws,
            max(self.n, other.n),
            min(self.groups, other.groups),
            (self.bounds[0] - other.bounds[1], self.bounds[1] - other.bounds[0]),
            widening=max(self.widening, other.widening, DIFFERENCE_WIDENING),
            pseudo_group=self.pseudo_group or other.pseudo_group,
            step=max(self.step, other.step),
        )

    def __abs__(self) -> "Estimate":
        bounds = (0.0, max(map(abs, self.bounds)))
        return replace(self, name=f"|{self.name}|", draws=np.abs(self.draws), bounds=bounds)

    def __gt__(self, other: "Estimate | float") -> Finding:
        return self - other > 0 if isinstance(other, Estimate) else self._within(other, None, strict=True)

    def __ge__(self, other: "Estimate | float") -> Finding:
        return self - other >= 0 if isinstance(other, Estimate) else self._within(other, None)

    def __lt__(self, other: "Estimate | float") -> Finding:
        return self - other < 0 if isinstance(other, Estimate) else self._within(None, other, strict=True)

    def __le__(self, other: "Estimate | float") -> Finding:
        return self - other <= 0 if isinstance(other, Estimate) else self._within(None, other)

    def near(self, target: float, *, within: float) -> Finding:
        return self._within(target - within, target + within)

    def __str__(self) -> str:
        return f"{self.value:z.2f} [{self.low:z.2f}, {self.high:z.2f}]"

    @property
    def percent(self) -> str:
        return f"{self.value:z.1%} [{self.low:z.1%}, {self.high:z.1%}]"

    def _within(self, above: float | None, below: float | None, strict: bool = False) -> Finding:
        above, below = (None if bound is None else float(bound) for bound in (above, below))
        figures = self.value, self.low, self.high, self.n, self.groups
        part = Comparison(self.name, *figures, above, below, strict, self.step)
        return Finding((part,), self)
