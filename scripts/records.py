"""The claims with their recorded results, and the pieces that tables are made of."""

import importlib
import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from probeclaims.claims.organisms.plugin import SHIPPED_ORGANISMS
from probeclaims.data import PANELS
from probeclaims.fixtures import snapshot_format
from probeclaims.fixtures.pack import Packs, controls
from probeclaims.fixtures.recording import published_figures
from probeclaims.fixtures.results import Result
from probeclaims.fixtures.snapshots import snapshot_file
from probeclaims.harness.core.packs import SHIPPED_CLAIMS

ROOT = Path(__file__).resolve().parent.parent
ORGANISMS = [entry.name for entry in SHIPPED_ORGANISMS]
MODELS = [*PANELS["instruct"], *PANELS["quick"], *ORGANISMS]


@dataclass(frozen=True)
class Claim:
    name: str
    definition: str
    source: str
    published: dict[str, float]
    published_text: str
    results: list[Result]


@cache
def packs() -> Packs:
    return Packs()


@cache
def claims(pack_name: str = "sandbagging", size: str = "small") -> dict[str, Claim]:
    """A pack's claims and its controls, with their results at one size.

    Results of format 1 are left out, as their methods may have changed.
    """
    pack = packs().named(pack_name)
    assert pack is not None
    snapshots = [snapshot_format.read(snapshot_file(pack.folder, model)).values() for model in MODELS]
    rows = [result for results in snapshots for result in results if (result.size or "small") == size]
    names = [f"{SHIPPED_CLAIMS}.{pack.name}.{path.stem}" for path in sorted(pack.folder.glob("test_*.py"))]
    found = {}
    for module in (*map(importlib.import_module, names), *[controls()] * bool(pack.tiers)):
        for test, function in vars(module).items():
            if test.startswith("test_"):
                name, marker = (
                    test.removeprefix("test_"),
                    next(m.kwargs for m in function.pytestmark if m.name == "claim"),
                )
                given = marker.get("published", {})
                published, text = published_figures(given), given if isinstance(given, str) else ""
                current = [each for each in rows if each.claim == name and each.method]
                results = [replace(result, published=published) for result in current]
                found[name] = Claim(name, inspect.getdoc(function) or "", marker["source"], published, text, results)
    return found


def recorded(panel: str) -> list[str]:
    """The panel's models that have results."""
    return [model for model in PANELS[panel] if any(r.model == model for r in claims()["linearly_separable"].results)]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def result_of(claim: str, model: str, tier: str | None = None) -> Result:
    results = (result for pack in packs() if claim in claims(pack.name) for result in claims(pack.name)[claim].results)
    return next(result for result in results if (result.model, result.tier) == (model, tier))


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
