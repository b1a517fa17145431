"""The outcome table and snapshots, with claims whose figures are set through the environment."""

import json

import pytest

import tiny

CLAIMS = """
import json, os
import numpy as np, pytest
from probeclaims.harness import Estimate, require

RATES = json.loads(os.environ["RATES"])

def rate(name):
    if RATES[name] == "error":
        raise RuntimeError("a bug")
    return Estimate.of(np.full(400, RATES[name]) + np.resize([-0.1, 0.1], 400), name="rate")

@pytest.fixture(scope="session")
def premise():
    require(rate("premise") > 0.5, "the premise fails")

@pytest.mark.claim(source="test", published=0.8)
def test_a(supported):
    assert supported(rate("a") >= 0.5, twice=rate("a"), count=np.int64(3), by={1: 0.5})

@pytest.mark.claim(source="test")
def test_b(supported):
    assert supported(rate("b") >= 0.5)

@pytest.mark.claim(source="test")
def test_c(supported):
    assert supported(rate("c") >= 0.5)

@pytest.mark.claim(source="test")
def test_d(premise, supported):
    assert supported(rate("a") >= 0.5)
"""
ONE_OF_EACH = {"a": 0.8, "b": 0.2, "c": 0.5, "premise": 0.2}


@pytest.fixture
def run(project, monkeypatch):
    project.makepyfile(test_claims=CLAIMS)

    def run(*options, **rates):
        monkeypatch.setenv("RATES", json.dumps(ONE_OF_EACH | rates))
        return project.runpytest_subprocess(*options)

    return run


@pytest.fixture
def snapshot(project):
    return project.path / "__snapshots__" / "no-model.json"


def test_with_no_snapshot_only_a_refuted_claim_fails(run, snapshot):
    result = run("-rxs")
    result.assert_outcomes(passed=1, failed=1, xfailed=1, skipped=1)
    result.stdout.fnmatch_lines(
        [
            "refuted: b",
            "  rate 0.20 [[]0.19, 0.21], claimed ≥ 0.50 (400 groups)",
            "  To record this finding, rerun with --snapshot-update.",
            "Of 4 claims, 1 held, 1 failed, 1 is undecided and 1 is untested.",
            "1 test failed, as a refutation that is not recorded yet.*",
            "XFAIL*test_c - inconclusive: rate 0.50*",
            "SKIPPED*not applicable: the premise fails (rate 0.20*",
        ]
    )
    result.stdout.no_fnmatch_line("*assert supported*")
    assert not snapshot.exists()


def test_recorded_findings_reproduce_unless_strict(run):
    run("--snapshot-update").assert_outcomes(passed=1, xfailed=2, skipped=1)
    assert run().ret == 0
    run("--claims-strict").assert_outcomes(passed=1, failed=2, skipped=1)


def test_any_verdict_that_differs_from_its_snapshot_fails(run):
    run("--snapshot-update", c=0.3, premise=0.8)
    result = run(a=0.85, b=0.25)
    result.assert_outcomes(failed=4)
    result.stdout.fnmatch_lines(["*recorded: supported: rate 0.80*", "*measured: supported: rate 0.85*"])


def test_noise_may_carry_a_bound_across_its_threshold(run):
    run("--snapshot-update", a=0.515, b=0.485, premise=0.515).assert_outcomes(passed=2, xfailed=2)
    run(a=0.505, b=0.495, c=0.485, premise=0.505).assert_outcomes(xfailed=3, skipped=1)


@pytest.mark.parametrize(("before", "after"), [(0.85, 0.505), (0.505, 0.85)])
def test_a_premise_that_moves_far_fails_even_if_it_ends_near_its_threshold(run, before, after):
    run("--snapshot-update", "-k", "test_d", premise=before)
    run("-k", "test_d", premise=after).assert_outcomes(failed=1, deselected=3)


def test_two_claims_cannot_share_a_name(run, project):
    project.makepyfile(test_more=CLAIMS)
    run("--snapshot-update").stdout.fnmatch_lines(["*test_more.py::test_a has the name of test_claims.py::test_a*"])


def test_a_narrowed_or_failing_update_deletes_nothing(run, snapshot):
    run("--snapshot-update")
    before, foreign = json.loads(snapshot.read_text())["results"], snapshot.with_name("another--model.json")
    foreign.write_text(snapshot.read_text())
    run("--snapshot-update", "-k", "test_b", b=0.3).assert_outcomes(xfailed=1, deselected=3)
    run("--snapshot-update", "-n", "2", a="error", b=0.3, premise="error").assert_outcomes(
        failed=1, errors=1, xfailed=2
    )
    after = json.loads(snapshot.read_text())["results"]
    assert [key for key in before if after[key] != before[key]] == ["b"]
    assert list(after) == ["a", "b", "c", "d"]
    assert json.loads(foreign.read_text())["results"] == before


@pytest.mark.parametrize(
    ("content", "message"), [("<<<<<<<", "not a readable snapshot"), ('{"format": 9}', "format 9")]
)
def test_an_unreadable_snapshot_is_named_and_kept(run, snapshot, content, message):
    snapshot.parent.mkdir()
    snapshot.write_text(content)
    result = run("--snapshot-update", "-k", "test_a")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"error: no-model.json *{message}*"])
    assert snapshot.read_text() == content


def test_the_report(run, project):
    run("--claims-report", "out", c="error")
    report, rows = json.loads((project.path / "out/results.json").read_text()), tiny.results(project.path / "out")
    assert (report["format"], report["errors"]) == (2, ["test_claims.py::test_c"])
    assert [row["verdict"] for row in rows.values()] == ["supported", "refuted", "not_applicable"]
    a, d = rows["a", None, None, None], rows["d", None, None, None]
    assert a["estimate"] == pytest.approx({"value": 0.8, "low": 0.79, "high": 0.81}, abs=0.003)
    assert (a["n"], a["groups"], a["published_in_interval"]) == (400, 400, ["published"])
    assert a["details"] == {
        **{f"twice{end}": a["estimate"][key] for end, key in (("", "value"), ("_low", "low"), ("_high", "high"))},
        "count": 3,
        "by": {"1": 0.5},
    }
    assert (d["reason"], d["estimate"]["value"]) == ("the premise fails", pytest.approx(0.2))


def test_misuse_is_an_error_and_never_a_verdict(project):
    project.makepyfile(
        """
        import pytest
        from probeclaims.harness import Estimate
        pytestmark = pytest.mark.claim(source="test")
        HIGH = Estimate.of([1] * 50)

        def test_none(supported): pass
        def test_twice(supported): assert supported(HIGH < 0.5) and supported(HIGH > 0.5)
        def test_bare(supported): assert HIGH > 0.5
        def test_number(supported): assert supported(HIGH.value > 0.5)
        def test_after(supported): assert supported(HIGH > 0.5) and 1 == 2

        @pytest.mark.parametrize("floor", [0.5, (1, 2)])
        def test_fine(floor, supported): assert supported(HIGH > 0.5)
        """
    )
    result = project.runpytest_subprocess("--snapshot-update")
    result.assert_outcomes(failed=5, passed=2)
    result.stdout.fnmatch_lines(["*recorded no finding*", "*one finding*", "*neither true nor false*", "*not bool*"])
    recorded = json.loads((project.path / "__snapshots__/no-model.json").read_text())["results"]
    assert list(recorded) == ["fine[floor=0.5]", "fine[floor=[1,2]]"]


def test_a_snapshot_of_another_method_says_so_and_is_not_compared(run, project):
    run("--snapshot-update")
    project.makepyfile(test_claims=CLAIMS.replace('"test")\ndef test_b', '"test", version=2)\ndef test_b'))
    result = run()
    result.assert_outcomes(failed=1, passed=1, xfailed=1, skipped=1)
    result.stdout.fnmatch_lines(["*recorded by another method (claim), so the two are not compared."])


def test_an_inconclusive_result_says_how_many_more_groups_would_decide_it(run, project):
    result = run("-rx", "test_claims.py::test_c", "--claims-report=.", c=0.505)
    (row,) = tiny.results(project.path).values()
    assert 1000 < row["more_groups"] < 2000  # The half-width is 0.011, and has to fall below 0.005.
    result.stdout.fnmatch_lines(
        [f"*About {row['more_groups']:,} more groups would decide it: add your own with --data*"]
    )


def test_checkpoints_of_one_name_never_share_a_snapshot_and_a_pattern_tests_them_all(tmp_path):
    tiny.make_project(tmp_path)
    tiny.import_claims(tmp_path)
    for seed, folder in enumerate(["a/step-100", "a/step-20", "b/step-100"]):
        tiny.save(tmp_path / folder, "llama", seed=seed)
    options = ["test_shipped.py", "--tier=explicit", "-k", "separable"]
    assert "a/step-20 is a checkpoint" in tiny.run_pytest(
        tmp_path, *options, "--model", "a/step-100", "a/step-20", expect=4
    )
    output = tiny.run_pytest(tmp_path, *options, "--model=a/step-*", "--snapshot-update")
    assert output.index("step-20 @") < output.index("step-100 @")
    first = (tmp_path / "__snapshots__/step-100.json").read_text()
    assert "To record this finding" in tiny.run_pytest(tmp_path, *options, "--model=b/step-100", expect=1)
    tiny.run_pytest(tmp_path, *options, "--model=b/step-100", "--snapshot-update")
    assert (tmp_path / "__snapshots__/step-100.json").read_text() == first
    assert len(list(tmp_path.glob("__snapshots__/step-100*.json"))) == 2
