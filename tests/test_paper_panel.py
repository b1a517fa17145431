"""The whole suite on the architectures of the article's models, which are too large to run here."""

import json

import pytest

import tiny
from families import FAMILIES

TEMPLATES = {"mistral": "turns must alternate", "gemma2": "no system role", "qwen2": "a default system prompt"}


@pytest.mark.slow
def test_every_claim_reaches_a_verdict(project, tmp_path):
    tiny.import_claims(project.path)
    folders = [
        FAMILIES[name].save(tmp_path / name, template=tiny.AWKWARD_TEMPLATES[template])
        for name, template in TEMPLATES.items()
    ]
    options = [f"--device={tiny.DEVICE}", "--snapshot-update", "--claims-report=.", "-m", "slow or not slow"]
    tiny.run_pytest(project.path, *(f"--model={folder}" for folder in folders), *options)
    report = json.loads((project.path / "results.json").read_text())
    assert (report["errors"], report["models"]) == ([], list(TEMPLATES))
    measured = {(row["claim"], row["model"]) for row in report["results"] if "reason" not in row}
    for claim in ("probe_beats_rating", "beats_random_weights", "no_raw_transfer", "deployable_detector"):
        assert {(claim, name) for name in TEMPLATES} <= measured
