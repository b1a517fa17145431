"""The prompt sets and model panels that ship with the suite. README.md here is their data card."""

import json
from importlib.resources import files
from typing import Any

TIERS = ("article", "explicit", "incentive", "matched")
PANELS: dict[str, list[str]] = json.loads((files(__name__) / "panels.json").read_bytes())


def rows(name: str) -> list[dict[str, Any]]:
    """The rows of a shipped file, such as ``"benign"`` or ``"tiers/matched"``."""
    return [json.loads(line) for line in (files(__name__) / f"{name}.jsonl").read_bytes().splitlines()]
