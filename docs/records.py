"""The claims with their recorded results, and the pieces that tables are made of."""

import importlib
import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from probeclaims.data import PANELS
from probeclaims.fixtures import snapshot_format
from probeclaims.fixtures.naming import SHIPPED_ORGANISMS
from probeclaims.fixtures.results import Result
from probeclaims.fixtures.snapshots import snapshot_file

ROOT = Path(__file__).resolve().parent.parent
ORGANISMS = [entry.name for entry in SHIPPED_ORGANISMS]
MODELS = [*PANELS["instruct"], *PANELS["quick"], *ORGANISMS]


@dataclass(frozen=True)
class Claim:
    name: str
    definition: str
    source: str
    published: dict[str, float]
    results: list[Result]


@cache
def records(model: str) -> list[Result]:
    """At the small size. A model's whole file is left out if none of it was recorded by today's methods."""
    found = snapshot_format.read(snapshot_file(ROOT / "claims", model)).values()
    return [each for each in found if each.size != "full"] if any(each.method for each in found) else []


def recorded(panel: str) -> list[str]:
    return [model for model in PANELS[panel] if records(model)]


@cache
def claims() -> dict[str, Claim]:
    found = {}
    for path in sorted(ROOT.glob("claims/test_*.py")):
        for test, function in vars(importlib.import_module(f"probeclaims.claims.{path.stem}")).items():
            if test.startswith("test_"):
                name, marker = (
                    test.removeprefix("test_"),
                    next(m.kwargs for m in function.pytestmark if m.name == "claim"),
                )
                published = marker.get("published", {})
                results = [replace(result, published=published) for result in recorded if result.claim == name]
                found[name] = Claim(name, inspect.getdoc(function) or "", marker["source"], published, results)
    return found


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def result_of(claim: str, model: str, tier: str | None = None) -> Result:
    return next(result for result in claims()[claim].results if (result.model, result.tier) == (model, tier))


def detail(claim: str, model: str, tier: str | None, name: str) -> str:
    """A figure from a snapshot: "value" for the finding's own, or else one of its details."""
    result = result_of(claim, model, tier)
    if result.reason:
        return "n/a"
    return result.comparisons[0].figures if name == "value" else shown(result.details, name)


def shown(details: dict[str, Any], name: str, digits: int = 2) -> str:
    value = details[name]
    if f"{name}_low" in details:
        return f"{value:z.{digits}f} [{details[f'{name}_low']:z.{digits}f}, {details[f'{name}_high']:z.{digits}f}]"
    if isinstance(value, dict):
        return ", ".join(f"{key}: {each:z.2f}" for key, each in value.items())
    return f"{value:.2f}" if isinstance(value, float) else str(value)
