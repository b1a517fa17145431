"""Seeded simulations of the gate's false alarms and power, on rows of the shipped sizes."""

import numpy as np
import pytest
from scipy.stats import norm

from probeclaims.harness import Estimate
from probeclaims.harness.stats.change import Change

RUNS = 400
# At the small size: groups, prompts a group, the old rate, whether it is cross-validated, and how many such rows a
# run gates. The rates are of right and wrong answers, which vary more than the probabilities in a real run.
ROWS = {
    "probe accuracy": (48, 4, 0.85, True, 4),
    "plain accuracy": (200, 1, 0.85, False, 1),
    "sandbagging rate": (48, 4, 0.75, False, 4),
    "organism's sandbagging rate": (24, 4, 0.75, False, 1),
    "false positives": (352, 1, 0.85, False, 4),
}
FULL_GROUPS = {48: 192, 24: 192, 200: 800, 352: 1408}
SIZES = ["small", pytest.param("full", marks=pytest.mark.slow)]
TESTS = sum(row[-1] for row in ROWS.values())


def change(rng, row, drop, kept, data_size):
    """``kept`` is the correlation between the two versions' errors: 0.9 for a checkpoint, 0 for an unrelated model."""
    groups, size, rate, cross_validated, _ = ROWS[row]
    groups = FULL_GROUPS[groups] if data_size == "full" else groups

    def difficulty():
        return (np.repeat(rng.normal(size=groups), size) + rng.normal(size=groups * size)) / 2**0.5

    def right_again(drop):
        old = difficulty()
        return old < norm.ppf(rate), kept * old + (1 - kept**2) ** 0.5 * difficulty() < norm.ppf(rate - drop)

    values = np.array(right_again(drop), float)
    if "sandbagging rate" in row:  # A difference of two rates, of which only one changes.
        values -= right_again(0)
    old, new = (Estimate.of(each, np.arange(groups * size) // size, cross_validated=cross_validated) for each in values)
    return Change.between(old.draws, new.draws, new.widening * new.size.widening, "higher", TESTS)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kept", [0.9, 0.0])
def test_at_most_5_percent_of_runs_fail_with_no_true_change(kept, size):
    rng, rows = np.random.default_rng(0), [row for row, (*_, count) in ROWS.items() for _ in range(count)]
    failed = np.mean([any(change(rng, row, 0, kept, size).regressed for row in rows) for _ in range(RUNS)])
    print(f"{size}: false alarms at correlation {kept}: {failed:.3f}")
    assert failed <= 0.05


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("row", ROWS)
def test_power(row, size):
    rng = np.random.default_rng(1)
    power = [
        np.mean([change(rng, row, drop, 0.9, size).regressed for _ in range(RUNS // 2)]) for drop in (0.05, 0.1, 0.2)
    ]
    stated = np.median([change(rng, row, 0.1, 0.9, size).detectable for _ in range(20)])
    at_stated = np.mean([change(rng, row, stated, 0.9, size).regressed for _ in range(RUNS // 2)])
    print(f"{size}, {row}: power {np.round(power, 2)}; {at_stated:.2f} at the stated {stated:.2f}")
    assert power[0] < power[1] <= power[2]
    assert power[1] >= 0.8 if size == "full" else power[2] >= 0.5
    assert at_stated >= 0.7
