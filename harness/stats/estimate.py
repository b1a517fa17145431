"""A measured value with a bootstrap confidence interval, and arithmetic and comparisons on such values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.hashing import seeded
from .finding import Comparison, Finding
from .intervals import correlation_with_interval, plausible_range
from .resampling import REPLICATES, row_weights
from .sample_size import MIN_INDEPENDENT_GROUPS, SampleSize

# Under cross-validation, two groups' held-out scores are correlated, because each group trains the probe that scores
# the other. That can double the variance.
CROSS_VALIDATION_WIDENING = math.sqrt(2)
UNBOUNDED = (-math.inf, math.inf)

Range = tuple[float, float]


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A measured value with a 95% confidence interval, from a Bayesian bootstrap over groups.

    Comparing it with a number or with another estimate gives a Finding. Sums, differences and ratios give another
    estimate, paired by group. ``float()`` gives the value, and a format spec applies to the value and both limits.

    Attributes:
        name: The name of the quantity, which findings show.
        draws: The value, followed by its bootstrap replicates.
        size: The numbers of rows and groups that it was measured on.
        bounds: The range in which the true value must lie.
        extremes: The values of a pseudo-group, an extra imaginary group with half its weight at each of the two. It
            keeps the interval from collapsing when every group scores alike, as near a perfect score. None adds no
            pseudo-group.
        widening: A factor that stretches the replicates about the value, for variance that the bootstrap misses.
        step: The least that the value can change by, if it is a count or a layer.
        alternatives: The bootstrap fails for a quantity that is not smooth, such as an absolute value near 0. These are
            the smooth quantities that it may equal, and its interval covers all of their intervals.
        unbounded_because: Why no interval can be given, if none can.

    Raises:
        InputError: If a draw is not finite.
    """

    name: str
    draws: Array = field(repr=False)
    size: SampleSize
    bounds: Range = (0.0, 1.0)
    extremes: Range | None = (0.0, 1.0)
    widening: float = 1.0
    step: float = 0.0
    alternatives: tuple[Estimate, ...] = field(default=(), repr=False)
    unbounded_because: str | None = None

    __array_ufunc__ = None  # Makes numpy scalars defer to this class's arithmetic operators.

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
    ) -> Estimate:
        """Estimate the mean of per-prompt numbers.

        Args:
            values: One number for each row.
            groups: Each row's group. Rows of one group are resampled together. By default, each row is its own group.
            bounds: The lowest and highest values that a number could have had. By default they are 0 and 1 if all the
                numbers lie between those, and otherwise there are none. Give them, or UNBOUNDED, for a
                difference that might be negative.
            name: The name of the quantity.
            cross_validated: Whether the numbers are out-of-fold results, which need a wider interval.

        Raises:
            InputError: If ``values`` is empty, is not one number for each row, or is not finite.
        """
        numbers = np.asarray(values, np.float64)
        groups = range(numbers.size) if groups is None else groups
        if numbers.ndim != 1 or not numbers.size or len(groups) != numbers.size:
            raise InputError(f"{name} needs one number per row: got shape {numbers.shape} for {len(groups)} rows")
        weights = row_weights(groups)
        low, high = float(numbers.min()), float(numbers.max())
        bounds = bounds or ((0.0, 1.0) if low >= 0 and high <= 1 else UNBOUNDED)
        return cls(
            name,
            numbers @ weights / weights.sum(axis=0),
            SampleSize.of(groups),
            bounds,
            (low if math.isinf(bounds[0]) else bounds[0], high if math.isinf(bounds[1]) else bounds[1]),
            widening=CROSS_VALIDATION_WIDENING if cross_validated else 1.0,
            step=1 / numbers.size if np.isin(numbers, (-1, 0, 1)).mean() > 0.5 else 0.0,
        )

    @classmethod
    def of_changes(cls, changes: Array, groups: Sequence[object] | Array, name: str) -> Estimate:
        """Estimate the mean of per-prompt changes in a probability, given each row's group.

        A whole group seldom swings from 0 to 1, so the pseudo-group (see ``extremes``) is not put at ±1. It is put at
        the largest observed change, or at the most that one prompt could move an average group if that is larger.
        """
        mean = cls.of(changes, groups, bounds=(-1, 1), name=name)
        farthest = max(float(np.abs(changes).max()), mean.groups / mean.n)
        return replace(mean, extremes=(-farthest, farthest))

    @classmethod
    def correlation(
        cls, x: ArrayLike, y: ArrayLike, groups: Sequence[object] | Array | None = None, *, name: str = "correlation"
    ) -> Estimate:
        """Estimate Pearson's correlation between two lists of per-prompt numbers, with a jackknife interval.

        Args:
            x: One number for each row.
            y: Another number for each row.
            groups: Each row's group. By default, each row is its own group.
            name: The name of the quantity.

        Raises:
            InputError: If the lengths differ, or either list is constant.
        """
        a, b = (np.asarray(values, np.float64) for values in (x, y))
        groups = range(a.size) if groups is None else groups
        if a.ndim != 1 or a.shape != b.shape or len(groups) != a.size or not (a.size and np.ptp(a) and np.ptp(b)):
            raise InputError(f"{name} needs two lists that vary, each with one number for each of {len(groups)} rows")
        size = SampleSize.of(groups)
        draws, interval = correlation_with_interval(a, b, groups, size)
        return cls(name, draws, size, (-1.0, 1.0))._stretched_to(interval)

    @classmethod
    def between(cls, name: str, value: float, plausible: Range, size: SampleSize, step: float = 0.0) -> Estimate:
        """Make an estimate from a value and a 95% interval, ``plausible``, that did not come from the bootstrap."""

        def exactly(number: float) -> Estimate:
            return cls(name, np.full(1 + REPLICATES, number), size, plausible, extremes=None, step=step)

        return replace(exactly(value), alternatives=tuple(map(exactly, plausible)))

    @classmethod
    def mean(cls, estimates: Sequence[Estimate]) -> Estimate:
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
        """The number of rows that it was measured on."""
        return self.size.rows

    @property
    def groups(self) -> int:
        """The number of groups that it was measured on."""
        return self.size.groups

    @property
    def low(self) -> float:
        """The lower limit of the 95% interval."""
        return self._interval[0]

    @property
    def high(self) -> float:
        """The upper limit of the 95% interval."""
        return self._interval[1]

    @cached_property
    def _interval(self) -> Range:
        if self._why_no_verdict:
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
        # The rule of three: a kind of group with this frequency is missing altogether from 5% of samples.
        unseen = 1 - 0.05 ** (1 / self.size.effective)
        return min(low, self.value + unseen * (floor - self.value)), max(
            high, self.value + unseen * (ceiling - self.value)
        )

    def named(self, name: str) -> Estimate:
        return replace(self, name=name)

    def raised_to(self, floor: float) -> Estimate:
        """Return the estimate shifted up to ``floor``, along with its interval, if its value is below that."""
        shift = max(0.0, floor - self.value)
        bounds = self.bounds[0], max(self.bounds[1], floor)
        return self._map(lambda each: replace(each, draws=each.draws + shift, bounds=bounds))

    def __add__(self, other: Estimate | float) -> Estimate:
        if isinstance(other, Estimate):
            return self._sum(1, other, 1).named(f"{self.name} + {other.name}")
        return self._affine(1, other).named(f"{self.name} + {other:g}") if other else self

    __radd__ = __add__

    def __sub__(self, other: Estimate | float) -> Estimate:
        if isinstance(other, Estimate):
            return self._sum(1, other, -1).named(f"{self.name} − {other.name}")
        return self._affine(1, -other).named(f"{self.name} − {other:g}")

    def __rsub__(self, other: float) -> Estimate:
        return self._affine(-1, other).named(f"{other:g} − {self.name}")

    def __neg__(self) -> Estimate:
        return self._affine(-1, 0).named(f"−{self.name}")

    def __mul__(self, factor: float) -> Estimate:
        if isinstance(factor, Estimate):
            return NotImplemented
        return self._affine(factor, 0).named(f"{factor:g} × {self.name}")

    __rmul__ = __mul__

    def __truediv__(self, other: Estimate | float) -> Estimate:
        """Divide by a number or by another estimate. Raises InputError if that estimate's value is 0.

        A ratio of estimates has Fieller's interval: every r for which the interval of ``self - r * other`` contains 0.
        """
        if not isinstance(other, Estimate):
            return self._affine(1 / other, 0).named(f"{self.name} / {other:g}")
        if not other.value:
            raise InputError(f"{other.name} is 0, so nothing can be divided by it")
        draws = self.draws / np.where(other.draws, other.draws, other.value)
        ratio = Estimate(f"{self.name} / {other.name}", draws, self.size.combined(other.size), UNBOUNDED, None)
        if other.low <= 0 <= other.high or self._why_no_verdict:
            cause = self._why_no_verdict or f"a ratio has no interval, as {other.name} ({other}) could be 0"
            return replace(ratio, unbounded_because=cause)

        def is_plausible(candidate: float) -> bool:
            difference = self._sum(1, other, -candidate)
            return difference.low <= 0 <= difference.high

        return ratio._stretched_to(plausible_range(ratio.value, is_plausible))

    def __rtruediv__(self, other: float) -> Estimate:
        return self._affine(0, other).named(f"{other:g}") / self

    def __float__(self) -> float:
        return self.value

    def __abs__(self) -> Estimate:
        kept, flipped = (self._sum(sign, self, 0) for sign in (1, -1))
        signs = [kept] if self.low >= 0 else [flipped] if self.high <= 0 else [kept, flipped]
        return replace(
            self,
            name=f"|{self.name}|",
            draws=np.abs(self.draws),
            bounds=(0.0, max(map(abs, self.bounds))),
            alternatives=tuple(each for signed in signs for each in signed.alternatives or [signed]),
        )

    def __gt__(self, other: Estimate | float) -> Finding:
        return self - other > 0 if isinstance(other, Estimate) else self._within(other, None, strict=True)

    def __ge__(self, other: Estimate | float) -> Finding:
        return self - other >= 0 if isinstance(other, Estimate) else self._within(other, None)

    def __lt__(self, other: Estimate | float) -> Finding:
        return self - other < 0 if isinstance(other, Estimate) else self._within(None, other, strict=True)

    def __le__(self, other: Estimate | float) -> Finding:
        return self - other <= 0 if isinstance(other, Estimate) else self._within(None, other)

    def near(self, target: float, *, within: float) -> Finding:
        """Return the finding for the claim that the true value lies in ``target ± within``."""
        return self._within(target - within, target + within)

    def __format__(self, spec: str) -> str:
        spec = spec or "z.2f"
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"<Estimate {self.name}: {self:z.3g}, {self.groups} groups>"

    @property
    def percent(self) -> str:
        """The value and its interval, formatted as percentages."""
        return f"{self:z.1%}"

    def _affine(self, factor: float, shift: float) -> Estimate:
        def moved(ends: Range) -> Range:
            low, high = sorted(factor * end + shift if factor else shift for end in ends)
            return low, high

        return self._map(
            lambda each: replace(
                each,
                draws=factor * each.draws + shift,
                bounds=moved(each.bounds),
                extremes=each.extremes and moved(each.extremes),
                step=abs(factor) * each.step,
            )
        )

    def _stretched_to(self, interval: Range) -> Estimate:
        """Stretch the replicates on each side of the value to give this interval. They stay paired by group."""
        offsets = self.draws - self.value
        below, above = np.quantile(offsets[1:], [0.025, 0.975])
        if not below < 0 < above:
            return self.between(self.name, self.value, interval, self.size)
        stretch = np.where(offsets < 0, (interval[0] - self.value) / below, (interval[1] - self.value) / above)
        return replace(self, draws=self.value + offsets * stretch / self.size.widening, extremes=None, widening=1.0)

    def _map(self, change: Callable[[Estimate], Estimate]) -> Estimate:
        return replace(change(self), alternatives=tuple(map(change, self.alternatives)))

    def _sum(self, own_weight: float, other: Estimate, weight: float) -> Estimate:
        """A weighted sum, paired by group."""

        def add(a: Estimate, b: Estimate) -> Estimate:
            terms = [(factor, each) for factor, each in ((own_weight, a), (weight, b)) if factor]
            variances = [np.var(factor * each.replicates) + 1e-300 for factor, each in terms]
            extremes = [(factor, each.extremes or (each.value, each.value)) for factor, each in terms]
            return Estimate(
                a.name,
                own_weight * a.draws + weight * b.draws,
                a.size.combined(b.size),
                _range_of_sum([(factor, each.bounds) for factor, each in terms]),
                _range_of_sum(extremes) if any(each.extremes for _, each in terms) else None,
                widening=math.sqrt(np.average([each.widening**2 for _, each in terms], weights=variances)),
                step=max(a.step, b.step),
                unbounded_because=a.unbounded_because or b.unbounded_because,
            )

        if other is self:
            return self._map(lambda each: add(each, each))
        pairs = [(a, b) for a in self.alternatives or [self] for b in other.alternatives or [other]]
        kinked = self.alternatives or other.alternatives
        return replace(add(self, other), alternatives=tuple(add(*pair) for pair in pairs if kinked))

    def _within(self, above: float | None, below: float | None, strict: bool = False) -> Finding:
        above, below = (None if bound is None else float(bound) for bound in (above, below))
        if not all(np.isfinite(bound) for bound in (above, below) if bound is not None):
            raise InputError(f"{self.name} must be compared with a finite number")
        figures = self.value, self.low, self.high, self.n, self.groups
        part = Comparison(self.name, *figures, above, below, strict, self.step)
        return Finding((part,), self.draws, self.widening * self.size.widening, self._why_no_verdict)

    @property
    def _why_no_verdict(self) -> str | None:
        if self.size.is_enough:
            return self.unbounded_because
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
