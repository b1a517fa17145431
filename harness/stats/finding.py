"""Verdicts: where an interval lies against what a claim requires."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NoReturn

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.trace import current_trace

# The smallest effect that matters, which the shipped claims about rates and AUROCs use as their margin.
SMALLEST_EFFECT = 0.05
# The same for logit differences and their slopes.
SMALLEST_LOGIT_EFFECT = 0.1
ROUNDING_TOLERANCE = 1e-9
# A value that is closer to its threshold than this, in half-widths of its interval, is too close to call: deciding it
# would take over 100 times the data.
MIN_CLEARANCE = 0.1


class Verdict(StrEnum):
    """The outcome of a claim.

    It is supported if the 95% interval lies inside the claimed range, refuted if it lies outside, and otherwise
    inconclusive. ``Finding.with_margin`` adjusts those rules. It is not applicable if a premise fails or no interval
    can be given.
    """

    SUPPORTED = "supported"
    INCONCLUSIVE = "inconclusive"
    REFUTED = "refuted"
    NOT_APPLICABLE = "not_applicable"


@dataclass(frozen=True)
class Comparison:
    """A measured quantity with its 95% interval, and the range that it is claimed to lie in.

    ``margin`` is the smallest effect that matters: how far inside that range the quantity must be.
    """

    quantity: str
    value: float
    low: float
    high: float
    n: int
    groups: int
    above: float | None = None
    below: float | None = None
    strict: bool = False
    step: float = 0.0
    margin: float = 0.0

    @property
    def verdict(self) -> Verdict:
        if self._is_above(self.low) and self._is_below(self.high) and self.met:
            return Verdict.SUPPORTED
        if self._is_above(self.high - self.margin) and self._is_below(self.low + self.margin):
            return Verdict.INCONCLUSIVE
        return Verdict.REFUTED

    @property
    def met(self) -> bool:
        """Whether the value itself is in the claimed range, whatever its interval."""
        margin = max(0.0, self.margin - ROUNDING_TOLERANCE)  # A value exactly at the margin counts as meeting it.
        return self._is_above(self.value - margin) and self._is_below(self.value + margin)

    @property
    def data_needed(self) -> float:
        """The factor by which the number of groups must grow to decide the comparison, if the value stays the same.

        It is infinite if the value is too close to the threshold to call.
        """
        down, up = self.value - self.low, self.high - self.value
        margin = 0.0 if self.met else self.margin
        # For each threshold: how far inside the claimed range the value is, and the interval's half-widths towards the
        # outside and towards the inside of that range.
        sides = [] if self.above is None else [(self.value - self.above - margin, down, up)]
        sides += [] if self.below is None else [(self.below - self.value - margin, up, down)]
        if self.met:
            clearance = min(inside / outwards if outwards else math.inf for inside, outwards, _ in sides)
        else:
            clearance = max(-inside / max(inwards, ROUNDING_TOLERANCE) for inside, _, inwards in sides)
        return clearance**-2 if clearance >= MIN_CLEARANCE else math.inf

    @property
    def margin_at(self) -> float | None:
        """The value that just meets the margin, if there is one."""
        if self.above is not None:
            return self.above + self.margin if self.margin else None
        return self.below - self.margin if self.margin and self.below is not None else None

    @property
    def claimed(self) -> str:
        digits = self._digits
        if self.above is not None and self.below is not None:
            return f"in [{self.above:.{digits}f}, {self.below:.{digits}f}]"
        margin = f" by {self.margin:g}" if self.margin else ""
        if self.above is not None:
            return f"{'>' if self.strict else '≥'} {self.above:.{digits}f}{margin}"
        return f"{'<' if self.strict else '≤'} {self.below:.{digits}f}{margin}"

    @property
    def figures(self) -> str:
        return "{:z.{n}f} [{:z.{n}f}, {:z.{n}f}]".format(self.value, self.low, self.high, n=self._digits)

    @property
    def _digits(self) -> int:
        """Two decimals, or more where a threshold would otherwise show as 0."""
        small = [abs(each) for each in (self.above, self.below) if each and abs(each) < 0.01]
        return min(8, 1 - math.floor(math.log10(min(small)))) if small else 2

    def __str__(self) -> str:
        return f"{self.quantity} {self.figures}, claimed {self.claimed}"

    def _is_above(self, x: float) -> bool:
        return self.above is None or (x > self.above if self.strict else x >= self.above)

    def _is_below(self, x: float) -> bool:
        return self.below is None or (x < self.below if self.strict else x <= self.below)


@dataclass(frozen=True, repr=False)
class Finding:
    """The result of comparing estimates: one or more comparisons that must all hold.

    ``a & b`` joins two findings, and has the worse of their verdicts. ``bool()`` raises TypeError, because a finding
    can be inconclusive.

    Attributes:
        parts: The comparisons.
        no_verdict: Why there is no verdict, if a part has no interval, as with too few groups.
    """

    parts: tuple[Comparison, ...]
    # The first part's value and bootstrap replicates, and their widening. The gate compares them between model
    # versions.
    draws: Array = field(default_factory=lambda: np.empty(0), compare=False, repr=False)
    widening: float = field(default=1.0, compare=False, repr=False)
    no_verdict: str | None = None

    @property
    def worst(self) -> Comparison:
        """The comparison with the worst verdict: refuted, then inconclusive, then supported."""
        return max(self.parts, key=lambda part: list(Verdict).index(part.verdict))

    @property
    def verdict(self) -> Verdict:
        """The verdict of the ``worst`` comparison, or not applicable if ``no_verdict`` is set."""
        return Verdict.NOT_APPLICABLE if self.no_verdict else self.worst.verdict

    @property
    def more_groups(self) -> int | None:
        """About how many more groups would decide an inconclusive finding. None if it is too close to call."""
        undecided = [part for part in self.parts if part.verdict is Verdict.INCONCLUSIVE]
        failing = [part for part in undecided if not part.met]
        # One failing part would refute it, but it takes all of them to support it.
        needed = (min if failing else max)(
            (part.groups * (part.data_needed - 1) for part in failing or undecided), default=0
        )
        return None if math.isinf(needed) else math.ceil(float(f"{needed:.2g}"))

    def with_margin(self, margin: float) -> Finding:
        """Return a copy with a margin, the smallest effect that matters, so that a zero effect can be refuted.

        The finding is then supported when its interval clears the threshold and its value does so by ``margin``, and
        refuted when all of its interval falls short of that margin.

        Raises:
            InputError: If ``margin`` is negative, or a comparison is two-sided, as those from ``near`` are.
        """
        if margin < 0 or any(None not in (part.above, part.below) for part in self.parts):
            raise InputError("a margin must not be negative, and goes with > or <, not with near()")
        return replace(self, parts=tuple(replace(part, margin=float(margin)) for part in self.parts))

    def __and__(self, other: Finding) -> Finding:
        return replace(self, parts=self.parts + other.parts, no_verdict=self.no_verdict or other.no_verdict)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A finding can be inconclusive, so it is neither true nor false. "
            "Write `assert supported(finding)`, and join findings with `&`."
        )

    def __str__(self) -> str:
        return f"{self.verdict}: {self.no_verdict or self.worst}"

    def __repr__(self) -> str:
        return f"<Finding {self}>"


class NotApplicable(Exception):
    """Raise this from a test or a fixture when a claim's premise fails, to give the verdict "not applicable".

    Args:
        reason: Why the claim does not apply.
        premise: The finding that was not supported, if there is one.
    """

    def __init__(self, reason: str, premise: Finding | None = None) -> None:
        super().__init__(reason)
        self.reason, self.premise = reason, premise


class OutOfScope(NotApplicable):
    """A NotApplicable for a claim that never applies to this kind of model or data, so the gate can safely skip it."""


def require(premise: Finding, otherwise: str) -> None:
    """Check a claim's premise, and record it for the claim's result if it is supported.

    Args:
        premise: The finding that must be supported.
        otherwise: The reason to report if it is not.

    Raises:
        NotApplicable: If the premise is not supported.
    """
    if premise.no_verdict:
        raise NotApplicable(premise.no_verdict)
    if premise.verdict is not Verdict.SUPPORTED:
        raise NotApplicable(otherwise, premise)
    current_trace().premises[otherwise] = premise
