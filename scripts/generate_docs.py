"""Rewrite the marked blocks of the docs from the claims and their snapshots."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from probeclaims.data import PANELS
from probeclaims.fixtures.model_names import short
from probeclaims.harness.organisms.kinds import ORGANISM_BASE
from probeclaims.harness.sandbagging.datasets import TIERS

from . import audit_tables, headlines, organism_tables, pack_pages
from .records import ROOT, detail, packs, recorded, table

PAGES = [
    *(ROOT / f"docs/{name}.md" for name in ("claims", "findings", "detector", "organisms", "audit")),
]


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
        for model in recorded("instruct")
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
    columns = [(model, band) for model in recorded("instruct") for band in bands]
    rows = [[title, *(detail(bands[b], m, "explicit", name) for m, b in columns)] for title, name in names.items()]
    return table(["", *(f"{short(model)}, {band}" for model, band in columns)], rows)


def outside() -> str:
    figures = json.loads((ROOT / "scripts/outside_figures.json").read_bytes())
    rows = [
        [
            short(model),
            row["measure"],
            row["tier"] or "",
            detail(row["claim"], model, row["tier"], "value"),
            row["figures"],
        ]
        for model in figures
        for row in figures[model]
    ]
    return table(["Model", "Measure", "Tier", "Our data", "Their data"], rows)


def detector() -> str:
    figures = json.loads((ROOT / "scripts/detector_figures.json").read_bytes())
    models = [model for model in (*PANELS["instruct"], ORGANISM_BASE) if model in figures]
    readers = [*models, "word counts"]
    rows = [[title, *(figures[name].get(title, "") for name in readers)] for title in figures[ORGANISM_BASE]]
    return table(["Flagged (of how many)", *map(short, readers)], rows)


BLOCKS: dict[str, Callable[[], str]] = {
    block.__name__: block
    for block in (
        pack_pages.index,
        headlines.headlines,
        readers,
        steering,
        outside,
        detector,
        *organism_tables.TABLES,
        audit_tables.audit_game,
    )
}


def regenerated(page: Path) -> str:
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}{BLOCKS[match[2]]()}\n{match[3]}",
        page.read_text("utf-8"),
        flags=re.DOTALL,
    )


def pages() -> dict[Path, str]:
    """What each page with generated parts should hold."""
    own = {ROOT / f"docs/claims/{pack.name}.md": pack_pages.page(pack) for pack in packs()}
    return own | {page: regenerated(page) for page in PAGES}


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
