"""A pack in a user's project, and what it gets for free."""

import re
from itertools import product
from pathlib import Path

import pytest

import tiny
from scripts.records import claims, packs

DOCS = Path(__file__).parent.parent / "docs"
CONTROLS = {"beats_word_counts", "beats_random_weights", "beats_shuffled_labels"}


@pytest.fixture
def folder(tmp_path):
    """A new project, with the pack of the docs' example."""
    tiny.cli("init", tmp_path)
    files = re.findall(r"```python\n(.*?)```", (DOCS / "tutorial-pack.md").read_text(), re.DOTALL)
    assert len("".join(files).splitlines()) < 40
    (tmp_path / "claims/numbers").mkdir()
    for name, code in zip(("pack.py", "test_numbers.py"), files, strict=True):
        (tmp_path / "claims/numbers" / name).write_text(code)
    return tmp_path


def collected(folder, *options, expect=0):
    output = tiny.run_pytest(folder, "--collect-only", "-q", "--model=m", *options, expect=expect)
    return set(re.findall(r"::test_(\w+)\[m(?:-(\w+))?\]", output))


def test_a_pack_gets_controls_snapshots_and_a_section_of_the_report(folder, llama_folder):
    options = ["claims/numbers", f"--model={llama_folder}", "--device=cpu"]
    output = tiny.run_pytest(folder, *options, "--snapshot-update", "--claims-report=report", "-n", "2")
    rows = {row["claim"]: row for row in tiny.results(folder / "report").values()}
    assert set(rows) == {"age_is_linear", "the_direction_ages_people", *CONTROLS}
    assert {(row["pack"], row["tier"], "reason" in row) for row in rows.values()} == {("numbers", "ages", False)}
    assert rows["beats_word_counts"]["details"]["probe_r2"] == rows["age_is_linear"]["estimate"]["value"]
    assert re.search("^numbers +(held|failed|undecided)", output, re.MULTILINE)

    page = (folder / "report/index.html").read_text()
    assert all(text in page for text in ('<section id="pack-numbers">', "My notes", "held-out R² by layer"))
    assert not re.search("sandbag|article", page + output, re.IGNORECASE)

    snapshot = folder / "claims/numbers/__snapshots__/tiny-llama.json"
    tiny.run_pytest(folder, *options)
    snapshot.write_text(re.sub(r'"value": [-\d.]+', '"value": 9', snapshot.read_text()))
    assert "5 failed" in tiny.run_pytest(folder, *options, expect=1)


def test_the_command_line_narrows_every_pack_and_the_configuration_only_its_own(folder):
    assert {tier for _, tier in collected(folder, "claims/", "--tier=ages")} == {"ages", ""}
    with (folder / "pyproject.toml").open("a") as settings:
        settings.write('claims_tiers = ["explicit"]\n')
    found = collected(folder, "claims/")
    assert {tier for _, tier in found} == {"ages", "explicit", ""}
    assert set(product(CONTROLS, ("ages", "explicit"))) <= found
    assert collected(folder, "claims/numbers/pack.py") == {(claim, "ages") for claim in CONTROLS}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"ages"', '{"explicit"', "numbers/pack.py: the pack sandbagging already has a tier named explicit"),
        ("title=", "name=", "numbers/pack.py, line 8: TypeError"),
        ("DATA})", '"ages.csv"})', "numbers/pack.py: its tiers must be a dict of datasets"),
        ("PACK = Pack", "pack = Pack", "numbers/pack.py: it must set PACK = Pack(...)"),
    ],
)
def test_a_bad_pack_gets_one_error(folder, old, new, message):
    path = folder / "claims/numbers/pack.py"
    path.write_text(path.read_text().replace(old, new))
    output = tiny.run_pytest(folder, "claims/", expect=4)
    assert message in output
    assert "Traceback" not in output


def test_an_unrelated_file_of_that_name_is_not_run(folder):
    (folder / "claims/pack.py").write_text("raise SystemExit('it was run')")
    assert ("age_is_linear", "ages") in collected(folder, "claims/")


def test_init_writes_the_packs_that_are_asked_for(tmp_path):
    tiny.cli("init", tmp_path, "--pack=sandbagging")
    found = {claim for claim, _ in collected(tmp_path, "claims/")}
    assert {"linearly_separable", "blocks_add_to_the_words", *CONTROLS} <= found
    assert "organism_sandbags" not in found
    assert "unknown pack 'nope'" in tiny.cli("init", tmp_path / "other", "--pack=nope", expect=2).stderr


def test_the_plugin_and_the_general_harness_name_no_claim_tier_or_paper():
    names = {name for pack in packs() for name in (*claims(pack.name), *pack.tiers)}
    floors = ("core", "files", "stats", "backend", "models", "probes", "interventions", "behaviour")
    folders = [DOCS.parent / "fixtures", *(DOCS.parent / "harness" / floor for floor in floors)]
    for path in (path for folder in folders for pattern in ("*.py", "*.jinja") for path in folder.rglob(pattern)):
        assert not names & set(re.findall(r"[\"'](\w+)[\"']", path.read_text())), path.name
        assert path.parent.name == "files" or not re.search("sandbag|article's", path.read_text()), path.name


def test_a_pack_may_have_subfolders_and_the_name_of_a_shipped_one_that_is_not_run(folder):
    own = (folder / "claims/numbers").rename(folder / "claims/truth")
    (own / "more").mkdir()
    (own / "test_numbers.py").rename(own / "more/test_numbers.py")
    assert {tier for _, tier in collected(folder, "claims/truth")} == {"ages"}
