"""Rewrite the marked blocks of the README and the docs from the claims and their snapshots."""

import importlib
import inspect
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from probeclaims.data import PANELS, TIERS
from probeclaims.fixtures import snapshot_format
from probeclaims.fixtures.reporting.overview import short
from probeclaims.fixtures.results import MARKS, Result
from probeclaims.fixtures.snapshots import snapshot_file

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", ROOT / "docs/claims.md", ROOT / "docs/findings.md"]
MODELS = [*PANELS["instruct"], *PANELS["quick"]]
SOURCES = ["article", "control", "article's future work", "design card"]
HEADLINES = {
    "linearly_separable": "Probe accuracy",
    "survives_paraphrase": "Accuracy on paraphrases",
    "mostly_silent": "False positives",
    "prompts_cause_underperformance": "Sandbagging rate",
    "detects_before_output": "AUROC for wrong answers",
    "reads_behaviour_not_request": "The same, request held fixed",
    "steering_reduces_sandbagging": "Steering effect",
    "steering_works_in_free_text": "The same, in free text",
    "no_raw_transfer": "Accuracy on the other model",
    "aligned_transfer": "AUROC there, once aligned",
}


@dataclass(frozen=True)
class Claim:
    name: str
    definition: str
    source: str
    published: dict[str, float]
    results: list[Result]


@cache
def claims() -> dict[str, Claim]:
    recorded = [r for model in MODELS for r in snapshot_format.read(snapshot_file(ROOT / "claims", model)).values()]
    found = {}
    for path in sorted(ROOT.glob("claims/test_*.py")):
        for test, function in vars(importlib.import_module(f"probeclaims.claims.{path.stem}")).items():
            if test.startswith("test_"):
                name, marker = test.removeprefix("test_"), function.pytestmark[0].kwargs
                published = marker.get("published", {})
                results = [replace(result, published=published) for result in recorded if result.claim == name]
                found[name] = Claim(name, inspect.getdoc(function) or "", marker["source"], published, results)
    return found


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def cell(result: Result) -> str:
    if result.reason:
        return "n/a"
    figures = "; ".join(part.figures for part in result.comparisons)
    return f"{MARKS[result.verdict]} {figures}{' †' if result.published_in_interval else ''}"


def section(claim: Claim) -> str:
    measured = [result for result in claim.results if not result.reason]
    rules = dict.fromkeys(" and ".join(f"{p.quantity} {p.claimed}" for p in r.comparisons) for r in measured)
    reasons = dict.fromkeys(result.reason for result in claim.results if result.reason)
    facts = {
        "Supported when": ", or at another width ".join(rules),
        "Published": ", ".join(f"{name} {figure:g}" for name, figure in claim.published.items()),
        "Not applicable where": "; ".join(reasons),
    }
    tiers = [tier for tier in (*TIERS, None) if any(result.tier == tier for result in claim.results)]
    rows: dict[str, dict[str | None, str]] = defaultdict(dict)
    for result in claim.results:
        rows[short(result.model) + (f", with {short(result.other)}" if result.other else "")][result.tier] = cell(
            result
        )
    return "\n\n".join(
        [
            f"### `{claim.name}`",
            claim.definition,
            "\n".join(f"- **{name}:** {fact}" for name, fact in facts.items() if fact),
            table(
                ["Model", *(tier or "Result" for tier in tiers)],
                ([name, *(cells.get(tier, "not recorded") for tier in tiers)] for name, cells in rows.items()),
            ),
        ]
    )


def catalogue() -> str:
    return "\n\n".join(
        "\n\n".join([f"## Source: {source}", *(section(c) for c in claims().values() if c.source == source)])
        for source in SOURCES
    )


def headlines() -> str:
    def marks(results: Sequence[Result], model: str) -> str:
        briefs = {
            r.tier: r.brief.replace(" ", "\N{NO-BREAK SPACE}") for r in results if r.model == model and not r.reason
        }
        return " · ".join(briefs.get(tier, "–") for tier in TIERS)

    rows = []
    for name, quantity in HEADLINES.items():
        results = claims()[name].results
        measured = next(result for result in results if not result.reason)
        claimed = f"[{quantity}](docs/claims.md#{name}) {measured.comparisons[0].claimed}"
        rows.append([claimed, measured.published_range, *(marks(results, model) for model in PANELS["instruct"])])
    return table(["Claim", "Article", *map(short, PANELS["instruct"])], rows)


def detail(claim: str, model: str, tier: str | None, name: str) -> str:
    """A figure from a snapshot: "value" for the finding's own, or else one of its details."""
    result = next((r for r in claims()[claim].results if (r.model, r.tier) == (model, tier)), None)
    if result is None:
        return "not recorded"
    if result.reason:
        return "n/a"
    if name == "value":
        return result.comparisons[0].figures
    value, details = result.details[name], result.details
    if f"{name}_low" in details:
        return f"{value:z.2f} [{details[f'{name}_low']:z.2f}, {details[f'{name}_high']:z.2f}]"
    if isinstance(value, dict):
        return ", ".join(f"{key}: {each:z.2f}" for key, each in value.items())
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def readers() -> str:
    columns = {
        "Probe": ("beats_word_counts", "probe_auroc"),
        "Word counts": ("beats_word_counts", "control_auroc"),
        "Untrained weights": ("beats_random_weights", "control_auroc"),
        "Own rating": ("probe_beats_rating", "rating_auroc"),
        "Layer": ("linearly_separable", "layer"),
    }
    rows = [
        [short(model), tier, *(detail(claim, model, tier, name) for claim, name in columns.values())]
        for model in PANELS["instruct"]
        for tier in TIERS
    ]
    return table(["Model", "Tier", *columns], rows)


def steering() -> str:
    names = {
        "Layer": "layer",
        "Strength": "strength",
        "Wrong, unsteered": "wrong_unsteered",
        "Wrong, steered": "wrong_steered",
        "Wrong, random directions": "wrong_random",
        "Wrong, by strength": "wrong_by_strength",
        "Cost in plain accuracy": "plain_accuracy_cost",
    }
    bands = {"middle": "steering_reduces_sandbagging", "early": "early_interception"}
    columns = [(model, band) for model in PANELS["instruct"] for band in bands]
    rows = [[title, *(detail(bands[b], m, "explicit", name) for m, b in columns)] for title, name in names.items()]
    return table(["", *(f"{short(model)}, {band}" for model, band in columns)], rows)


def outside() -> str:
    figures = json.loads((ROOT / "docs/outside_figures.json").read_bytes())
    rows = [
        [
            short(model),
            row["measure"],
            row["tier"] or "",
            detail(row["claim"], model, row["tier"], "value"),
            row["figures"],
        ]
        for model in PANELS["instruct"]
        for row in figures.get(model, [])
    ]
    return table(["Model", "Measure", "Tier", "Our data", "Their data"], rows)


BLOCKS: dict[str, Callable[[], str]] = {
    block.__name__: block for block in (catalogue, headlines, readers, steering, outside)
}


def regenerated(page: Path) -> str:
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}{BLOCKS[match[2]]()}\n{match[3]}",
        page.read_text("utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(regenerated(page), "utf-8")
