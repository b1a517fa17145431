"""Killed runs, shared and unwritable caches, no network, and too little memory."""

import errno
import json
import multiprocessing
import os
import random
import re
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from probeclaims.harness import InputError, ModelError, load_model, load_tier, make_organism
from probeclaims.harness.backend import capacity
from probeclaims.harness.backend.network import Network
from probeclaims.harness.core import cache_format, memory
from probeclaims.harness.models.runtime import default_runtime

import tiny

CLAIMS = [
    "--tier=article",
    "--device=cpu",
    "-k",
    "linearly or knows or pooled",
    "--snapshot-update",
    "--log-file=log",
    "--claims-report=.",
]
PROMPTS = load_tier("explicit").prompts[:40]


@pytest.fixture(scope="module")
def start(llama_folder):
    """Begin a real run in a process of its own. They fork from one that has imported torch, which saves most of it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["transformers.models.llama.modeling_llama", "accelerate", "matplotlib.figure"])

    def start(folder, cache="cache"):
        if not folder.exists():
            folder.mkdir()
            tiny.make_project(folder)
            tiny.import_claims(folder)
        process = context.Process(
            target=tiny.pytest_here, args=(folder, folder / cache, f"--model={llama_folder}", *CLAIMS)
        )
        process.start()
        return process

    return start


def finish(process, code=0):
    process.join(120)
    assert process.exitcode == code


@pytest.fixture(scope="module")
def whole(start, tmp_path_factory):
    """An undisturbed run's folder, and how long such a run takes."""
    for name in ("first", "timed"):
        began, folder = time.monotonic(), tmp_path_factory.mktemp("whole") / name
        finish(start(folder))
    return folder, time.monotonic() - began


def entries(folder):
    """Each finished cache file, and the inode that it would lose if it were written again."""
    return {path: path.stat().st_ino for path in folder.glob("cache/models/*/*/[!.]*")}


def passed_again(folder, done):
    """The results that are in the files ``done``, and were stored again with no more layers than they had."""
    batches = {path: cache_format.read(path) for path in folder.glob("cache/models/*/batches/[!.]*")}
    old = {(path.parent, key): len(value) for path in batches.keys() & done for key, value in batches[path].items()}
    new = {(path.parent, key): len(value) for path in batches.keys() - done for key, value in batches[path].items()}
    return [key for key, layers in new.items() if layers <= old.get(key, -1)]


def tokens_fed(folder):
    return sum(map(int, re.findall(r"(?:activations|answers): (\d+) tokens$", (folder / "log").read_text(), re.M)))


def snapshot(folder):
    path = folder / "__snapshots__/tiny-llama.json"
    return json.loads(path.read_text())["results"] if path.exists() else {}


def assert_same_results(folder, other):
    rows, expected = tiny.results(folder), tiny.results(other)
    assert rows.keys() == expected.keys()
    for key, row in rows.items():
        assert (row["verdict"], row["estimate"]) == (
            expected[key]["verdict"],
            pytest.approx(expected[key]["estimate"], abs=1e-3),
        )


@pytest.mark.parametrize("kills", [2, pytest.param(50, marks=pytest.mark.slow)])
def test_a_killed_run_loses_nothing(start, whole, tmp_path, kills):
    (clean, seconds), rng, caught = whole, random.Random(kills), 0
    while caught < kills:
        folder = shutil.copytree(clean, tmp_path / "run", ignore=shutil.ignore_patterns("cache", "results.json"))
        # Half of the runs are cold. In the others only the last steps are left, so the kill lands among the updates.
        cold = caught % 2 == 0
        if not cold:
            shutil.copytree(clean / "cache", folder / "cache")
        path = folder / "__snapshots__/tiny-llama.json"
        path.write_text(path.read_text().replace("knows_the_answers", "another_claim"))
        before, written, process = snapshot(folder), path.stat().st_mtime_ns, start(folder)
        while not cold and process.is_alive() and path.stat().st_mtime_ns == written:
            time.sleep(0.001)
        process.join(rng.uniform(0, seconds if cold else 0.1))
        process.kill()
        process.join()
        caught += process.exitcode == -signal.SIGKILL
        assert before.keys() <= snapshot(folder).keys()
        done = entries(folder)
        finish(start(folder))
        assert_same_results(folder, clean)
        assert entries(folder).items() >= done.items()
        assert not passed_again(folder, done)
        assert snapshot(folder).keys() == before.keys() | snapshot(clean).keys()
        assert [each.name for each in path.parent.iterdir()] == [path.name]
        shutil.rmtree(folder)


def test_ctrl_c_stops_the_run_and_keeps_its_work(start, whole, tmp_path):
    process = start(folder := tmp_path / "run")
    while len(entries(folder)) < 20 and process.is_alive():
        time.sleep(0.01)
    os.kill(process.pid, signal.SIGINT)
    finish(process, pytest.ExitCode.INTERRUPTED)
    assert not snapshot(folder).keys() >= snapshot(whole[0]).keys()
    assert 20 <= len(entries(folder)) < len(entries(whole[0]))


def test_two_runs_share_a_cache(start, whole, tmp_path):
    for process in [start(tmp_path / name, "../cache") for name in ("one", "two")]:
        finish(process)
    assert tiny.results(tmp_path / "one") == tiny.results(tmp_path / "two")
    assert_same_results(tmp_path / "one", whole[0])
    assert tokens_fed(tmp_path / "one") + tokens_fed(tmp_path / "two") == tokens_fed(whole[0]) > 0


def test_damaged_entries_are_computed_again(start, whole, tmp_path):
    folder, rng = shutil.copytree(whole[0], tmp_path / "run"), random.Random(0)
    for number, path in enumerate(sorted(folder.glob("cache/**/" + "?" * 30))):
        content = bytearray(path.read_bytes())
        content[place := rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        path.write_bytes(content if number % 2 else content[:place])
    finish(start(folder))
    assert_same_results(folder, whole[0])


def test_a_cache_that_cannot_be_written_is_gone_without(start, whole, tmp_path):
    (tmp_path / "file").touch()  # Not even root can make a folder in a file.
    finish(start(tmp_path / "run", "../file/cache"))
    assert_same_results(tmp_path / "run", whole[0])
    assert (tmp_path / "run/output.txt").read_text().count("cannot be written: Not a directory. Going on without") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
def test_a_full_disk_leaves_the_snapshot_whole(start, whole, tmp_path):
    folder = shutil.copytree(whole[0], tmp_path / "run")
    (folder / "__snapshots__/.tiny-llama.json.partial").symlink_to("/dev/full")
    finish(start(folder), pytest.ExitCode.USAGE_ERROR)
    output = (folder / "output.txt").read_text()
    assert f"tiny-llama.json could not be written, and is as it was: {os.strerror(errno.ENOSPC)}" in output
    assert "Traceback" not in output
    assert snapshot(folder) == snapshot(whole[0])


@pytest.mark.parametrize("told", [False, True])
def test_a_downloaded_model_needs_no_network(project, told):
    load_model("openai-community/gpt2", device="cpu").activations(load_tier("article").prompts, [0])
    tiny.import_claims(project.path)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        network = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "HF_HUB_OFFLINE": str(int(told))}
        options = ["--model=openai-community/gpt2", "--device=cpu", "--tier=article", "-k", "pooled_layer0"]
        assert "1 xfailed" in tiny.run_pytest(project.path, *options, **network)


@pytest.fixture
def short_of_memory(monkeypatch):
    """Passes of more than ``room[0]`` tokens meet the allocator's real refusal."""
    room, forward = [200], Network.forward

    def limited(self, sequences, layout, **options):
        if layout.tokens.size > room[0]:
            torch.empty(2**50, device=tiny.DEVICE)
        return forward(self, sequences, layout, **options)

    monkeypatch.setattr(Network, "forward", limited)
    yield room
    default_runtime().unload()


def test_running_out_of_memory_shrinks_the_batch(llama_folder, empty_cache, request):
    model = tiny.load(llama_folder).uncached()
    expected, room = model.activations(PROMPTS), request.getfixturevalue("short_of_memory")
    assert np.allclose(model.activations(PROMPTS), expected, atol=1e-3)
    assert model._engine().packing(64) == "tree"
    room[0] = 100
    with pytest.raises(ModelError, match=r"memory ran out on prompt 2 alone \(\d+ tokens\).*--dtype bfloat16"):
        model.activations(["Hi", "7 ? " * 60])


def test_a_model_that_cannot_fit_says_so_before_it_loads(tmp_path, monkeypatch, empty_cache):
    folder = tiny.save(tmp_path, "llama", seed=11)
    monkeypatch.setattr(capacity, "free_bytes", lambda: int(0.7 * (folder / "model.safetensors").stat().st_size))
    with pytest.raises(ModelError, match=r"its weights need .* in float32, and cpu has .* Try --dtype bfloat16"):
        load_model(folder, device="cpu")
    assert load_model(folder, device="cpu", dtype="bfloat16").shape == (4, 32)


@pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's limits")
def test_free_memory_heeds_a_container_and_ulimit(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda self, _: (self.memory_info().vms + 10**8, -1))
    assert memory.free_bytes() == pytest.approx(10**8, rel=0.2)
    (tmp_path / "memory.max").write_text("5000\n")
    (tmp_path / "memory.stat").write_text("anon 2000\nfile 2500\n")
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    assert memory.free_bytes() == 3000


def test_training_that_runs_out_of_memory_says_what_to_try(llama_folder, tmp_path, short_of_memory):
    with pytest.raises(ModelError, match=r"memory ran out\. Try --dtype bfloat16"):
        make_organism(tiny.load(llama_folder), "fine-tuned", tmp_path / "made", steps=1)
    assert not list(tmp_path.iterdir())


def test_a_report_that_cannot_be_written_is_one_error(start, whole, tmp_path):
    folder = shutil.copytree(whole[0], tmp_path / "run", ignore=shutil.ignore_patterns("index.html"))
    (folder / "index.html").mkdir()
    finish(start(folder), pytest.ExitCode.USAGE_ERROR)
    assert "index.html could not be written" in (folder / "output.txt").read_text()


def test_no_token_and_no_home_folder_is_written(project, llama_folder):
    token, home = "hf_" + "a1B2" * 9, Path.home()
    shutil.copytree(llama_folder, home / "models/mine")
    project.makepyfile(
        f"""
        import pytest
        from probeclaims.harness import Estimate, NotApplicable, load_model

        @pytest.mark.claim(source="me")
        def test_details(model, supported):
            said = {{"from": "https://me:{token}@host/x", "rows": [{{"prompt": "My key is {token}"}}]}}
            assert supported(Estimate.of([1] * 30) > 0.5, folder=str(model.weights.folder), **said)

        @pytest.mark.claim(source="me")
        def test_reason(model): raise NotApplicable(f"nothing in {{model.weights.folder}}")

        @pytest.mark.claim(source="me")
        def test_error(model): load_model("{home}/gone")
        """
    )
    options = ["--claims-report=out", "--junitxml=out/junit.xml", "--log-file=out/log", "--log-file-level=DEBUG"]
    tiny.run_pytest(
        project.path, f"--model={home}/models/mine", "--snapshot-update", *options, expect=1, HF_TOKEN=token
    )
    written = b"".join(
        path.read_bytes() for path in (*project.path.glob("out/*"), *project.path.glob("__snapshots__/*"))
    )
    assert all(each in written for each in (b"~/models/mine", b"~/gone", b"My key is [redacted]"))
    assert token.encode() not in written
    assert bytes(home) not in written
    assert str(InputError(f"{home}other and {home}/a")) == f"{home}other and ~/a"
