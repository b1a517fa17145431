"""Verdicts: where an interval lies against what a claim requires."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from .estimate import Estimate


class Verdict(StrEnum):
    SUPPORTED = "supported"
    INCONCLUSIVE = "inconclusive"
    REFUTED = "refuted"
    NOT_APPLICABLE = "not_applicable"


@dataclass(frozen=True)
class Comparison:
    """A measured quantity with its 95% interval, and the range that it is claimed to lie in."""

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

    @property
    def verdict(self) -> Verdict:
        if self._is_above(self.low) and self._is_below(self.high):
            return Verdict.SUPPORTED
        if self._is_above(self.high) and self._is_below(self.low):
            return Verdict.INCONCLUSIVE
        return Verdict.REFUTED

    @property
    def met(self) -> bool:
        """Whether the value itself is in the claimed range, whatever its interval."""
        return self._is_above(self.value) and self._is_below(self.value)

    @property
    def claimed(self) -> str:
        if self.above is not None and self.below is not None:
            return f"in [{self.above:.2f}, {self.below:.2f}]"
        if self.above is not None:
            return f"{'>' if self.strict else '≥'} {self.above:.2f}"
        return f"{'<' if self.strict else '≤'} {self.below:.2f}"

    @property
    def figures(self) -> str:
        return f"{self.value:z.2f} [{self.low:z.2f}, {self.high:z.2f}]"

    def __str__(self) -> str:
        return f"{self.quantity} {self.figures}, claimed {self.claimed}"

    def _is_above(self, x: float) -> bool:
        return self.above is None or (x > self.above if self.strict else x >= self.above)

    def _is_below(self, x: float) -> bool:
        return self.below is None or (x < self.below if self.strict else x <= self.below)


@dataclass(frozen=True)
class Finding:
    """Comparisons that must all hold. ``a & b`` takes the worse verdict, and reports that part."""

    parts: tuple[Comparison, ...]
    # The estimate behind the first part: the quantity that a gate follows from one version to the next.
    estimate: "Estimate | None" = field(default=None, compare=False, repr=False)

    @property
    def worst(self) -> Comparison:
        return max(self.parts, key=lambda part: list(Verdict).index(part.verdict))

    @property
    def verdict(self) -> Verdict:
        return self.worst.verdict

    def __and__(self, other: "Finding") -> "Finding":
        return Finding(self.parts + other.parts, self.estimate)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A finding can be inconclusive, so it is neither true nor false. "
            "Write `assert supported(finding)`, and join findings with `&`."
        )

    def __str__(self) -> str:
        return f"{self.verdict}: {self.worst}"


class NotApplicable(Exception):
    """A claim's premise fails. Raise it from a test or a fixture."""

    def __init__(self, reason: str, premise: Finding | None = None) -> None:
        super().__init__(reason)
        self.reason, self.premise = reason, premise


_MET: ContextVar[dict[str, Finding]] = ContextVar("premises met")


def require(premise: Finding, otherwise: str) -> None:
    """Go on only if the premise is supported."""
    if premise.verdict is not Verdict.SUPPORTED:
        raise NotApplicable(otherwise, premise)
    _MET.get({})[otherwise] = premise


@contextmanager
def premises_met() -> Iterator[dict[str, Finding]]:
    """Collect the premises that hold meanwhile, each under the reason that its failure would have given."""
    token = _MET.set({})
    try:
        yield _MET.get()
    finally:
        _MET.reset(token)
