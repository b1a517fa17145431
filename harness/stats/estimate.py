"""A measured value that knows its uncertainty."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..errors import InputError
from .finding import Comparison, Finding
from .resampling import REPLICATES, row_weights, seeded
from .sample_size import MIN_INDEPENDENT_GROUPS, SampleSize

# Two groups affect each other's held-out scores, as each trains the other's probe. That can double the variance.
CROSS_VALIDATION_WIDENING = math.sqrt(2)
UNBOUNDED = (-math.inf, math.inf)

Range = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Estimate:
    """``draws`` holds the value, then its replicates. Comparing it with a number or another gives a Finding.

    The true value lies within ``bounds``. The interval counts one more group, half at each of the ``extremes``,
    which keeps it from collapsing when every group scores alike, as near a perfect score. ``widening`` stretches
    the replicates about the value, for variance that resampling cannot see. ``step`` is the least that a count or
    a layer can change by.

    Resampling fails for a quantity with a kink or a jump, such as an absolute value near 0. Its ``alternatives``
    are the smooth quantities that it may equal, and its interval holds all of theirs.
    """

    name: str
    draws: Array = field(repr=False)
    size: SampleSize
    bounds: Range = (0.0, 1.0)
    extremes: Range | None = (0.0, 1.0)
    widening: float = 1.0
    step: float = 0.0
    alternatives: tuple["Estimate", ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if not np.isfinite(self.draws).all():
            raise InputError(f"{self.name} is not finite")

    @classmethod
    def of(
        cls,
        values: ArrayLike,
        groups: Sequence[object] | Array | None = None,
        *,
        bounds: Range | None = None,
        name: str = "mean",
        cross_validated: bool = False,
    ) -> "Estimate":
        """The mean of per-prompt numbers. Rows of one group are resampled together; by default each is its own.

        ``bounds`` are the lowest and highest values that a number could have had: by default 0 and 1 if all
        lie between those, and otherwise none. Give them for a difference that might be negative.
        """
        numbers = np.asarray(values, np.float64)
        groups = range(numbers.size) if groups is None else groups
        if numbers.ndim != 1 or not numbers.size or len(groups) != numbers.size:
            raise InputError(f"{name} needs one number per row: got shape {numbers.shape} for {len(groups)} rows")
        weights = row_weights(groups)
        low, high = float(numbers.min()), float(numbers.max())
        bounds = bounds or ((0.0, 1.0) if low >= 0 and high <= 1 else None)
        return cls(
            name,
            numbers @ weights / weights.sum(axis=0),
            SampleSize.of(groups),
            bounds or UNBOUNDED,
            bounds or (low, high),
            widening=CROSS_VALIDATION_WIDENING if cross_validated else 1.0,
            step=1 / numbers.size if np.isin(numbers, (-1, 0, 1)).mean() > 0.5 else 0.0,
        )

    @classmethod
    def of_changes(cls, changes: Array, groups: Sequence[object] | Array, name: str) -> "Estimate":
        """The mean of per-prompt changes in a probability.

        A whole group seldom swings from 0 to 1. So the pseudo-group moves as far as the prompt that moved most, or
        else as far as one prompt could move a group.
        """
        mean = cls.of(changes, groups, bounds=(-1, 1), name=name)
        farthest = max(float(np.abs(changes).max()), mean.groups / mean.n)
        return replace(mean, extremes=(-farthest, farthest))

    @classmethod
    def between(cls, name: str, value: float, plausible: Range, size: SampleSize, step: float = 0.0) -> "Estimate":
        """A value whose 95% interval was found some other way than by resampling."""

        def exactly(number: float) -> "Estimate":
            return cls(name, np.full(1 + REPLICATES, number), size, plausible, extremes=None, step=step)

        return replace(exactly(value), alternatives=tuple(map(exactly, plausible)))

    @classmethod
    def mean(cls, estimates: Sequence["Estimate"]) -> "Estimate":
        """The mean of several estimates of one kind of quantity."""
        mean = estimates[0]
        for count, estimate in enumerate(estimates[1:], start=2):
            mean = mean._sum(1 - 1 / count, estimate, 1 / count)
        return mean

    @property
    def value(self) -> float:
        return float(self.draws[0])

    @property
    def replicates(self) -> Array:
        return self.draws[1:]

    @property
    def n(self) -> int:
        return self.size.rows

    @property
    def groups(self) -> int:
        return self.size.groups

    @property
    def low(self) -> float:
        return self._interval[0]

    @property
    def high(self) -> float:
        return self._interval[1]

    @cached_property
    def _interval(self) -> Range:
        if not self.size.is_enough:
            return self.bounds
        if self.alternatives:
            low, high = min(each.low for each in self.alternatives), max(each.high for each in self.alternatives)
        else:
            low, high = self._resampled_interval()
        return float(min(self.value, max(self.bounds[0], low))), float(max(self.value, min(self.bounds[1], high)))

    def _resampled_interval(self) -> Range:
        replicates = self.value + self.widening * self.size.widening * (self.replicates - self.value)
        if self.extremes is None:
            low, high = np.quantile(replicates, [0.025, 0.975])
            return low, high
        (floor, ceiling), (lowest, highest, rest) = self.extremes, _pseudo_group_weights(self.size.effective)
        replicates = (rest * replicates + lowest * floor + highest * ceiling) / (rest + lowest + highest)
        low, high = np.quantile(replicates, [0.025, 0.975])
        # The rule of three: one sample in twenty holds none of a kind of group that is this common.
        unseen = 1 - 0.05 ** (1 / self.size.effective)
        return min(low, self.value + unseen * (floor - self.value)), max(
            high, self.value + unseen * (ceiling - self.value)
        )

    def named(self, name: str) -> "Estimate":
        return replace(self, name=name)

    def raised_to(self, floor: float) -> "Estimate":
        """Moved up, with its uncertainty, if its value is below ``floor``."""
        shift = max(0.0, floor - self.value)
        bounds = self.bounds[0], max(self.bounds[1], floor)
        return self._each(lambda each: replace(each, draws=each.draws + shift, bounds=bounds))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self._sum(1, other, -1).named(f"{self.name} − {other.name}")

    def __abs__(self) -> "Estimate":
        kept, flipped = (self._sum(sign, self, 0) for sign in (1, -1))
        signs = [kept] if self.low >= 0 else [flipped] if self.high <= 0 else [kept, flipped]
        return replace(
            self,
            name=f"|{self.name}|",
            draws=np.abs(self.draws),
            bounds=(0.0, max(map(abs, self.bounds))),
            alternatives=tuple(each for signed in signs for each in signed.alternatives or [signed]),
        )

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

    def _each(self, change: Callable[["Estimate"], "Estimate"]) -> "Estimate":
        return replace(change(self), alternatives=tuple(map(change, self.alternatives)))

    def _sum(self, own_weight: float, other: "Estimate", weight: float) -> "Estimate":
        """A weighted sum, paired by group."""

        def add(a: "Estimate", b: "Estimate") -> "Estimate":
            terms = [(factor, each) for factor, each in ((own_weight, a), (weight, b)) if factor]
            variances = [np.var(factor * each.replicates) + 1e-300 for factor, each in terms]
            extremes = [(factor, each.extremes) for factor, each in terms if each.extremes]
            return Estimate(
                a.name,
                own_weight * a.draws + weight * b.draws,
                a.size.combined(b.size),
                _range_of_sum([(factor, each.bounds) for factor, each in terms]),
                _range_of_sum(extremes) if len(extremes) == len(terms) else None,
                widening=math.sqrt(np.average([each.widening**2 for _, each in terms], weights=variances)),
                step=max(a.step, b.step),
            )

        if other is self:
            return self._each(lambda each: add(each, each))
        pairs = [(a, b) for a in self.alternatives or [self] for b in other.alternatives or [other]]
        kinked = self.alternatives or other.alternatives
        return replace(add(self, other), alternatives=tuple(add(*pair) for pair in pairs if kinked))

    def _within(self, above: float | None, below: float | None, strict: bool = False) -> Finding:
        above, below = (None if bound is None else float(bound) for bound in (above, below))
        figures = self.value, self.low, self.high, self.n, self.groups
        part = Comparison(self.name, *figures, above, below, strict, self.step)
        return Finding((part,), self, None if self.size.is_enough else self._shortfall)

    @property
    def _shortfall(self) -> str:
        worth = int(self.size.independent)
        unequal = f", so unequal that they are worth {worth} equal ones" if worth < self.groups else ""
        return (
            f"there are too few groups for a verdict: {self.name} rests on {self.groups}{unequal}, "
            f"and needs {MIN_INDEPENDENT_GROUPS}"
        )


@lru_cache(maxsize=256)
def _pseudo_group_weights(groups: float) -> tuple[Array, ...]:
    """For each replicate: the weights of the pseudo-group's two halves, and that of the real groups."""
    rng = seeded("pseudo-group")
    return tuple(rng.gamma(shape, size=REPLICATES) for shape in (0.5, 0.5, groups))


def _range_of_sum(terms: Sequence[tuple[float, Range]]) -> Range:
    ends = [sorted((factor * low, factor * high)) for factor, (low, high) in terms]
    return sum(low for low, _ in ends), sum(high for _, high in ends)
