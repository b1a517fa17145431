"""`probeclaims cache`."""

import re

import pytest

from probeclaims.harness import load_model

import tiny


@pytest.fixture
def filled(tmp_path, empty_cache):
    models = [load_model(tiny.save(tmp_path / name, name), device="cpu") for name in ("llama", "gpt2")]
    for model in (*models, models[0].untrained()):
        model.activations(["One.", "Two."])
    return models


def files(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


def test_it_lists_and_clears_one_model(filled, empty_cache):
    output = tiny.cli("cache").stdout
    stored = [path for path in files(filled[1].store.folder) if path.name != "lock"]
    assert re.search(rf"^gpt2 +cpu, float32 +{len(stored)} ", output, re.MULTILINE)
    assert "llama (untrained)" in output
    before = files(empty_cache)
    assert "holds nothing of lama" in tiny.cli("cache", "--clear", "--model", "lama", expect=2).stderr
    assert files(empty_cache) == before
    tiny.cli("cache", "--clear", "--model", "llama")
    assert list((empty_cache / "models").iterdir()) == [filled[1].store.folder]
    assert files(filled[1].store.folder) >= set(stored)


def test_it_touches_nothing_that_it_did_not_write(filled, empty_cache, tmp_path):
    store, name = filled[0].store.folder, "0" * 30
    theirs = [empty_cache / "notes.txt", empty_cache / "models/mine/00" / name, store / "00/notes", store / "a.txt"]
    for path in (*theirs, tmp_path / "elsewhere/00" / name):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    (empty_cache / "models" / ("f" * 32)).symlink_to(tmp_path / "elsewhere")
    tiny.cli("cache", "--clear")
    assert files(empty_cache) == set(theirs)
    assert (tmp_path / "elsewhere/00" / name).exists()
    assert tiny.cli("cache").stdout.splitlines()[-1].startswith("0 bytes in ")
