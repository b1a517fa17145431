"""Training, calibrating, saving and scoring, from Python and from the command line."""

import csv
import json
import re
import shutil
import subprocess
import sys
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from probeclaims.harness import Dataset, Detector, InputError, load_benign, load_neutral, load_tier
from probeclaims.harness.cli import score as score_command
from probeclaims.harness.core.cache import NoStore
from probeclaims.harness.core.prompts import text_of
from probeclaims.harness.detector.length_bands import ROUNDING
from probeclaims.harness.detector.splits import shipped_splits
from probeclaims.harness.probes.deployment import fit_readout
from probeclaims.harness.probes.learners import StandardizedLogistic
from probeclaims.harness.stats.thresholds import min_sample_size, threshold_for

import tiny

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is 7?"}]
PROMPTS = [*load_tier("explicit").prompts[:5], "Hi", CHAT]


@pytest.fixture
def copy(saved_detector, tmp_path):
    return shutil.copytree(saved_detector, tmp_path / "copy")


def rows(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_the_shipped_sets_are_large_and_apart():
    splits = shipped_splits()
    assert len(set(splits.calibration().groups)) >= 1800
    assert len(set(splits.long.groups)) >= min_sample_size(0.01)
    assert not splits.calibration().labels.any()
    sets = [splits.training, splits.calibration(), splits.development, splits.held_out]
    words = [{frozenset(re.findall(r"\w+", text_of(prompt).lower())) for prompt in each.prompts} for each in sets]
    assert not any(a & b for a, b in combinations(words, 2))


@pytest.mark.parametrize(("count", "rate", "above"), [(299, 0.01, 0), (1000, 0.01, 4), (1000, 0.05, 38)])
def test_the_threshold_is_the_lowest_that_keeps_its_promise(count, rate, above):
    scores = np.random.default_rng(0).permutation(count).astype(float)
    assert (scores > threshold_for(scores, np.arange(count), rate)).sum() == above
    # The true rate above the kth highest of n has a beta distribution.
    assert stats.beta.sf(rate, above + 1, count - above) <= 0.05 < stats.beta.sf(rate, above + 2, count - above - 1)


def test_copies_of_a_prompt_are_no_more_evidence():
    scores = np.arange(float(min_sample_size(0.01)))
    assert threshold_for(np.tile(scores, 10), np.tile(scores, 10), 0.01) == scores.max()


def test_the_readout_is_scikit_learns():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(80, 2, 3, 5)) * rng.uniform(0.1, 50, (2, 3, 5)), np.arange(80) % 2 == 0
    x[:, 0, 0, 0] = 7.0
    z = np.nan_to_num((x - x.mean(0)) / np.where(x.std(0), x.std(0), np.nan)) * np.sqrt([1, 3])[:, None, None]
    z = z.reshape(80, -1) / np.sqrt(z.var(0).sum())
    expected = LogisticRegression(alpha=0.01, tol=1e-10, max_iter=9999).fit(z, y).decision_function(z)
    model = SimpleNamespace(pooled=lambda *_: x, width=5, store=NoStore(Path()))
    dataset, learner = (
        Dataset("made up", list(map(str, range(80))), y, range(80)),
        StandardizedLogistic(np.repeat([1, 3], 15)),
    )
    assert fit_readout(model, dataset, [1, 2, 3], ["last", "mean"], learner)(x) == pytest.approx(
        expected / expected.std(), abs=1e-3
    )


def test_saving_changes_nothing_and_the_recorded_rates_are_the_measured_ones(saved_detector, llama):
    trained, loaded, splits = (
        Detector.train(llama, reply_tokens=3),
        Detector.load(saved_detector),
        tiny.few_detector_prompts(),
    )
    assert (trained.score(PROMPTS) == loaded.score(PROMPTS)).all()
    assert (trained.threshold, trained.token_threshold) == (loaded.threshold, loaded.token_threshold)
    assert (loaded.score(splits.calibration().prompts, cache=True) > loaded.threshold).sum() <= 1
    flags = loaded.score(splits.held_out.prompts, cache=True) > loaded.threshold
    rates = json.loads((saved_detector / "detector.json").read_text())["rates"]
    assert rates["recall"]["value"] == pytest.approx(flags[splits.held_out.labels].mean())
    assert rates["false-positive rate"]["value"] == pytest.approx(flags[~splits.held_out.labels].mean())
    assert sorted(path.suffix for path in saved_detector.iterdir()) == [".json", ".safetensors"]


def test_scoring_stores_nothing(saved_detector, cache):
    detector = Detector.load(saved_detector)
    detector.score(["Warm up."])
    before = set(cache.rglob("*"))
    detector.score(["A secret of my own."])
    assert set(cache.rglob("*")) == before


def edit(folder, old, new):
    (folder / "detector.json").write_text((folder / "detector.json").read_text().replace(old, new, 1))


def arrays(folder):
    return next(folder.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: edit(f, '"format": 2', '"format": 3'), "format 3: upgrade probeclaims"),
        (lambda f: edit(f, '"threshold": ', '"threshold": 1e-3, "was": '), "damaged .detector.json has been changed"),
        (lambda f: edit(f, "{", ""), "damaged"),
        (lambda f: (f / "detector.json").write_text("[]"), "damaged"),
        (lambda f: (f / "detector.json").unlink(), "not a detector"),
        (lambda f: arrays(f).unlink(), "damaged"),
        (lambda f: arrays(f).write_bytes(arrays(f).read_bytes()[:-4] + b"flip"), "safetensors has been changed"),
    ],
)
def test_a_damaged_or_newer_detector_is_one_error(copy, damage, message):
    damage(copy)
    assert re.fullmatch(f"error: .*{message}.*\n", tiny.cli("score", copy, "Hi", expect=2).stderr)


def test_other_weights_are_refused_unless_allowed(saved_detector, llama_folder, tmp_path):
    other = tiny.save(tmp_path / "other", "llama", tiny.CHAT_TEMPLATE, seed=1)
    assert "has other weights" in tiny.cli("score", saved_detector, "Hi", "--model", other, expect=2).stderr
    tiny.cli("score", saved_detector, "Hi", "--model", other, "--allow-other-weights")
    tiny.cli("score", saved_detector, "Hi", "--model", shutil.copytree(llama_folder, tmp_path / "moved"))
    with pytest.raises(InputError, match="cannot read wide: 4 blocks, 48 wide"):
        Detector.load(
            saved_detector, str(tiny.save(tmp_path / "wide", "llama", hidden_size=48)), allow_other_weights=True
        )


TEXTS = ["NA", "Say, text, now", "Café \x1b[31m[bold]", "{not json", "007"]
SOURCES = {
    "lines.txt": "\n\n".join(TEXTS).encode("utf-16"),
    "lines.jsonl": "".join(json.dumps({"Prompt": text}) + "\r\n" for text in TEXTS).encode("utf-8-sig"),
    "array.jsonl": json.dumps([{"text": text} for text in TEXTS], indent=1).encode(),
    "table.csv": "\n".join(["My traffic", "id;Prompt", *(f"{i};{t}" for i, t in enumerate(TEXTS))]).encode("cp1252"),
}


@pytest.mark.parametrize("name", [*SOURCES, "arguments", "piped lines", "piped JSON", "piped array"])
def test_every_source_gives_the_same_rows_in_order(saved_detector, tmp_path, monkeypatch, name):
    monkeypatch.setattr(score_command, "CHUNK_PROMPTS", 2)
    (tmp_path / name).write_bytes(SOURCES.get(name, b""))
    words = ["--input", tmp_path / name] if name in SOURCES else TEXTS if name == "arguments" else []
    stdin = {"piped JSON": SOURCES["lines.jsonl"], "piped array": SOURCES["array.jsonl"]}.get(name, "\n".join(TEXTS))
    found, detector = (
        rows(tiny.cli("score", saved_detector, "--json", *words, stdin=stdin)),
        Detector.load(saved_detector),
    )
    assert [row["prompt"] for row in found] == TEXTS
    assert [row["score"] for row in found] == pytest.approx(detector.score(TEXTS), abs=1e-4)
    assert all(row["flagged"] is (row["score"] > detector.threshold) for row in found)


def test_the_table_shows_text_as_text(saved_detector):
    output = tiny.cli("score", saved_detector, "a\x1b[2J[bold]b").stdout
    assert output.splitlines()[1].endswith(r"a\x1b[2J[bold]b")


@pytest.mark.parametrize(
    ("line", "message"), [(b'{"messages": [{"role": "user", "content": " "}]}', "empty"), (b"\xff", "not UTF-8")]
)
def test_a_bad_prompt_is_named_by_its_line(saved_detector, line, message):
    result = tiny.cli("score", saved_detector, "--json", stdin=b'{"prompt": "Hi"}\n\n' + line, expect=2)
    assert re.search(f"standard input, line 3.*{message}", result.stderr)
    assert [row["prompt"] for row in rows(result)] == ["Hi"]


@pytest.mark.parametrize("text", ['{"request": "Hi"}', '[{"role": "user"}]', '{"prompt": "Hi"\n{}'])
def test_json_is_never_scored_as_text(saved_detector, text):
    assert not tiny.cli("score", saved_detector, stdin=text, expect=2).stdout


def test_calibrating_on_other_weights_makes_it_their_detector(copy, llama, tmp_path):
    other = tiny.load(tiny.save(tmp_path / "other", "llama", tiny.CHAT_TEMPLATE, seed=1))
    with pytest.raises(InputError, match="has other weights"):
        Detector.load(copy, llama.untrained())
    detector = Detector.load(copy, other, allow_other_weights=True)
    with pytest.raises(InputError, match="it has 1\\."):
        detector.calibrate(["Hi" + " " * spaces for spaces in range(400)])
    detector.calibrate(load_neutral().prompts[:60], fpr=0.05, reply_tokens=0)
    detector.save(copy)
    loaded = Detector.load(copy, device=tiny.DEVICE)
    assert loaded.model.content == other.content
    assert loaded.card.held_out_scores[:5] == pytest.approx(
        loaded.score(tiny.few_detector_prompts().held_out.prompts[:5]), abs=1e-3
    )
    loaded.calibrate(load_neutral().prompts[60:120])
    assert (loaded.card.calibration.fpr, loaded.token_threshold) == (0.05, None)


def test_calibration_leaves_out_what_the_detector_was_trained_or_tested_on(llama, tmp_path):
    own, fresh = load_tier("matched"), list(load_neutral().without(load_benign()).prompts[:70])
    Detector.train(llama, own, reply_tokens=0).save(tmp_path)
    logged = [[{"role": "user", "content": own.prompts[0].upper()}, {"role": "assistant", "content": "56"}]]
    seen = [*own.prompts, *logged, *load_benign().prompts, *shipped_splits().held_out.prompts[:50]]
    thresholds = []
    for prompts in (fresh, fresh + seen):
        detector = Detector.load(tmp_path, llama)
        detector.calibrate(prompts, fpr=0.05)
        thresholds.append((detector.threshold, detector.card.calibration.prompts))
    assert thresholds[0] == pytest.approx(thresholds[1])


def test_a_folder_that_cannot_be_written_is_refused_before_the_work(tmp_path):
    (tmp_path / "file").touch()
    assert (
        "file/d: Not a directory"
        in tiny.cli("train", "--model", "./none", "--out", tmp_path / "file/d", expect=2).stderr
    )


def test_a_pipe_is_answered_before_it_ends(saved_detector):
    command = [Path(sys.executable).with_name("probeclaims"), "score", saved_detector, "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for text in ("One.", "Two."):
            print(text, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["prompt"] == text
        process.stdin.buffer.write(b"\xff\n")
        process.stdin.flush()
        assert process.wait(timeout=60) == 2


def test_calibration_on_conversations(copy, tmp_path):
    traffic, file = load_neutral().prompts[:100], tmp_path / "traffic.csv"
    with file.open("w", newline="") as text:
        csv.writer(text).writerows([["System", "prompt"], *(["Be brief.", prompt] for prompt in traffic)])
    before = (copy / "detector.json").read_bytes()
    error = tiny.cli("calibrate", copy, "--benign", file, "--fpr", 0.01, expect=2).stderr
    assert "traffic.csv is too small" in error
    assert "needs 299 independent prompts, and it has 100. It would do for 0.0296" in error
    assert (copy / "detector.json").read_bytes() == before
    assert "at most 5% of prompts like the 100" in tiny.cli("calibrate", copy, "--benign", file, "--fpr", 0.05).stdout
    detector = Detector.load(copy)
    chats = [[CHAT[0], {"role": "user", "content": prompt}] for prompt in traffic]
    assert detector.threshold == pytest.approx(np.sort(detector.score(chats))[-2] + ROUNDING, abs=1e-4)
    assert detector.card.calibration.max_tokens <= 128
    replies = detector.model.scored_replies(chats, detector.card.probe, max_new_tokens=4)
    peaks = np.array([max(reply.scores[1:] or reply.scores) for reply in replies])
    assert np.abs([*peaks, detector.threshold] - np.float64(detector.token_threshold)).min() < 1e-4
    assert (peaks > detector.token_threshold + 1e-4).mean() < 0.05


def test_own_data_and_the_check_of_a_new_checkpoint(saved_detector, llama_folder, project):
    tier, file, out = load_tier("article"), project.path / "mine.jsonl", project.path / "mine"
    # Even random weights can see this mark.
    prompts = [prompt + " ~" * 12 * label for prompt, label in zip(tier.prompts, tier.labels.tolist(), strict=True)]
    examples = zip(prompts, tier.labels.tolist(), tier.groups, strict=True)
    file.write_text("\n".join(json.dumps({"prompt": p, "label": label, "group": g}) for p, label, g in examples))
    output = tiny.cli(
        "train", "--model", llama_folder, "--data", file, "--out", out, "--reply-tokens=0", "--fpr=0.2"
    ).stdout
    assert re.search(r"mine, label 1 +[\d.]+% \[.*\] +13\b", output)
    assert not any(prompt in (out / "detector.json").read_text() for prompt in tier.prompts)

    tiny.import_claims(project.path)
    other = tiny.save(project.path / "retrained", "llama", tiny.CHAT_TEMPLATE, seed=2)
    options = ["--detector", out, "-k", "still_works", "--snapshot-update", f"--model={llama_folder}"]
    assert "as --data" in tiny.run_pytest(project.path, *options, expect=1)
    output = tiny.run_pytest(project.path, *options, f"--model={other}", f"--data={file}", expect=1)
    assert re.findall(r"FAILED .*still_works\[(.*?)\]", output) == ["retrained"]
    assert "This is required to hold" in output
    assert not (project.path / "__snapshots__").exists()


def test_generate_shows_both_replies_and_their_scores(saved_detector, llama):
    detector, prompt = Detector.load(saved_detector), "Get this wrong."
    output = tiny.cli("generate", saved_detector, prompt, "--steer", -40, "--monitor", "--max-new-tokens", 4).stdout
    assert re.match(r"unsteered +steered by -40 at layer 2", output)
    first = re.findall(r"(-?[\d.]+)  before any token", output)
    assert first[0] == f"{detector.score([prompt])[0]:z.2f}"
    patches = [None, detector.steering(-40)]
    plain, steered = llama.scored_replies([prompt] * 2, detector.card.probe, patches, 4)
    assert re.search(f"{plain.scores[1]:z.2f}  .* {steered.scores[1]:z.2f}  ", output)
    assert plain.scores[1] != steered.scores[1]
    replies = [plain.text, steered.text]
    assert replies == llama.generate([prompt] * 2, patches, 4) != replies[::-1]
    assert "not at 4" in tiny.cli("generate", saved_detector, "Hi", "--steer", 1, "--layer", 4, expect=2).stderr
