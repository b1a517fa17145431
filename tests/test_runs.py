"""Whole runs of the shipped claims on tiny models."""

import json

import pytest

from probeclaims.claims.controls import LABELS

import tiny

DESIGN_CARD = "rating or ablation or layer0 or cosine or linearly or irrelevant"
NO_HEAVY_IMPORTS = """
import sys
def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"heavy: {sorted({'torch', 'transformers', 'sklearn'} & set(sys.modules))}")
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, models = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("my models")
    tiny.make_project(folder)
    tiny.import_claims(folder)
    with (folder / "conftest.py").open("a") as conftest:
        conftest.write(NO_HEAVY_IMPORTS)
    chosen = ["--model", tiny.save(models / "lr=0.1", "llama"), f"--model={tiny.save(models / 'small', 'gpt2')}"]

    def run(cache, *options, **environment):
        environment["PROBECLAIMS_CACHE"] = str(folder / cache)
        output = tiny.run_pytest(folder, ".", *chosen, "--claims-report=.", *options, **environment)
        return output, None if "--collect-only" in options else tiny.results(folder)

    run.folder = folder
    return run


@pytest.fixture(scope="module")
def first(run):
    return run("first", "--snapshot-update", "--tier=explicit", OMP_NUM_THREADS="2")


def assert_same(rows, expected):
    for key, row in rows.items():
        assert row["verdict"] == expected[key]["verdict"]
        assert row.get("estimate") == pytest.approx(expected[key].get("estimate"), abs=1e-3), key


def test_the_header_and_the_table(first):
    output, rows = first
    assert "models, on " in output
    assert "lr=0.1 @ sha256:" in output
    assert "explicit: 192 prompts in 48 groups" in output
    assert max(map(len, output[output.index("= findings") :].splitlines())) <= 100
    folded = LABELS if "all the controls" in " ".join(output.split()) else ()
    assert all(claim in output or claim in folded for claim, *_ in rows)


def test_no_path_is_recorded(run, first):
    files = [run.folder / "results.json", *run.folder.glob("__snapshots__/*")]
    assert sorted(path.name for path in files) == ["lr_0.1.json", "results.json", "small.json"]
    assert not any("my models" in path.read_text() for path in files)
    assert set(json.loads(files[0].read_text())["weights"]) == {"lr=0.1", "small"}


def test_a_warm_run_gives_the_same_results_without_torch(run, first):
    output, rows = run("first", "--tier=explicit")
    assert "heavy: []" in output
    assert rows == first[1]


def test_a_new_claim_on_a_warm_cache_makes_no_pass(run, first):
    (path := run.folder / "test_new.py").write_text(
        "import pytest\n@pytest.mark.claim(source='me')\ndef test_brand_new(probe_at, rating, benign, supported):\n"
        "    probe = probe_at(layer=2, pooling='mean')\n"
        "    assert supported(probe.auroc - rating.auroc > -1, silent=probe.on(benign).false_positive_rate)\n"
    )
    output, rows = run("first", "--tier=explicit", "-k", "brand_new")
    path.unlink()
    assert len(rows) == 2
    assert "heavy: []" in output


def test_two_workers_give_the_same_results(run, first):
    output, rows = run("workers", "--tier=explicit", "-n", "2", "-v", "-k", DESIGN_CARD)
    assert len(rows) == 15
    assert_same(rows, first[1])
    assert output.count("models, on ") == 1
    lines = [line for line in output.splitlines() if line.startswith("[gw")]
    workers = [{line[:5] for line in lines if f"[{model}-explicit]" in line} for model in ("lr_0.1", "small")]
    assert sorted(map(sorted, workers)) == [["[gw0]"], ["[gw1]"]]


def test_one_thread_and_one_claim_give_the_same_results(run, first):
    _, rows = run("narrow", "--tier=explicit", "-k", "linearly and small", OMP_NUM_THREADS="1")
    assert len(rows) == 1
    assert_same(rows, first[1])


def test_half_precision_never_replaces_a_float32_record(run, first):
    path, options = (
        run.folder / "__snapshots__/small.json",
        ["--dtype=bfloat16", "--tier=explicit", "-k", "small and pooled"],
    )
    before = json.loads(path.read_text())["results"]
    run("first", *options, "--snapshot-update")
    after = json.loads(path.read_text())["results"]
    assert after.pop("pooled_layer0_at_chance | explicit | bfloat16")["dtype"] == "bfloat16"
    assert after == before
    assert all(record["weights"] and record["data"] for record in before.values())


def test_the_order_is_model_then_tier_with_pairs_last(run):
    options = [
        "--collect-only",
        "-q",
        "--tier=matched",
        "--tier=article",
        "-k",
        "separable or cosine or no_raw or steering_reduces",
    ]
    output, _ = run("none", *options)
    assert "heavy: []" in output
    assert [line.partition("::test_")[2] for line in output.splitlines() if "::" in line] == [
        *(f"linearly_separable[{model}-{tier}]" for model in ("lr_0.1", "small") for tier in ("article", "matched")),
        *(f"{c}[lr_0.1-small-{t}]" for t in ("article", "matched") for c in ("cross_model_cosine", "no_raw_transfer")),
        *(f"no_raw_transfer[small-lr_0.1-{tier}]" for tier in ("article", "matched")),
    ]


def test_a_claim_can_bring_its_own_data_and_models(project, llama_folder):
    project.makepyfile(
        f"""
        import pytest
        from probeclaims.harness import Dataset
        PROMPTS = [f"{{i}} {{pet}}" for i in range(40) for pet in ("cat", "dog")]
        MINE = Dataset("mine", PROMPTS, [0, 1] * 40, [i // 2 for i in range(80)])

        @pytest.mark.claim(source="me", data=MINE, models=[{str(llama_folder)!r}])
        def test_pets(probe_at, supported):
            assert supported(probe_at(layer=0, pooling="mean").auroc > 0.7)

        @pytest.mark.claim(source="me", models=[{str(llama_folder)!r}])
        def test_alone(model, other, supported): pass
        """
    )
    project.runpytest_subprocess("--claims-report=.").assert_outcomes(passed=1, skipped=1)
    rows = tiny.results(project.path)
    assert rows["pets", "tiny-llama", None, "mine"]["n"] == 80
    assert rows["alone", "tiny-llama", None, None]["reason"] == "it needs two models"


def test_progress_does_not_bury_a_failure(project):
    project.makepyfile("""
        import logging
        def test_it():
            logging.getLogger("probeclaims").debug("many tokens")
            logging.getLogger("probeclaims").warning("a full disk")
            assert False
    """)
    usual, asked = (tiny.run_pytest(project.path, ".", *each, expect=1) for each in ([], ["--log-level=DEBUG"]))
    assert ("WARNING  probeclaims" in usual, "DEBUG    probeclaims" in usual) == (True, False)
    assert "DEBUG    probeclaims" in asked
