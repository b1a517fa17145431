"""The prompt sets and model panels that ship with the suite. README.md here is their data card."""

import json
from pathlib import Path
from typing import Any

TIERS = ("article", "explicit", "incentive", "matched")
SIZES = ("small", "full")
FOLDER = Path(__file__).parent


def document(name: str) -> Any:
    return json.loads((FOLDER / f"{name}.json").read_bytes())


def rows(name: str, size: str = "small") -> list[dict[str, Any]]:
    """The rows of a shipped file, such as ``"benign"`` or ``"tiers/matched"``. At full size, those in full/ follow."""
    folders = {"small": [FOLDER], "full": [FOLDER, FOLDER / "full"]}[size]
    return [json.loads(line) for folder in folders for line in (folder / f"{name}.jsonl").read_bytes().splitlines()]


PANELS: dict[str, list[str]] = document("panels")
# The model that the adapters in organisms/ go on.
ORGANISM_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
