import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from probeclaims.harness import Model, ModelError, load_model
from probeclaims.harness.backend import engine
from probeclaims.harness.core import cache_folder, cache_format
from probeclaims.harness.core.cache import Store

import tiny

PROMPTS = [f"Question number {i} is a question." for i in range(150)]


def test_a_hit_needs_no_weights(llama, monkeypatch):
    first = llama.activations(PROMPTS[:3])
    monkeypatch.setattr(Model, "_engine", lambda self: pytest.fail("the weights were loaded"))
    assert (llama.activations(PROMPTS[2::-1]) == first[::-1]).all()
    assert llama.activations(PROMPTS[:3], layers=[1], pooling="mean").shape == (3, 1, 32)


def test_a_shallow_entry_does_not_answer_for_deeper_layers(llama):
    shallow = llama.activations(["Shallow first."], layers=[1])
    assert llama.activations(["Shallow first."])[:, [1]] == pytest.approx(shallow, abs=1e-5)


def test_a_prompt_is_passed_at_most_twice(llama, monkeypatch):
    llama.activations(["Ever deeper."], layers=[1])
    llama.activations(["Ever deeper."], layers=[2])
    monkeypatch.setattr(Model, "_engine", lambda self: pytest.fail("the weights were loaded"))
    assert llama.activations(["Ever deeper."]).shape == (1, 5, 32)


def test_a_checkpoint_overwritten_in_place_misses(tmp_path):
    before = load_model(tiny.save(tmp_path, "llama", seed=3), device="cpu").activations(PROMPTS[:1])
    after = load_model(tiny.save(tmp_path, "llama", seed=4), device="cpu").activations(PROMPTS[:1])
    assert np.abs(before - after).max() > 0.1


def test_untrained_weights_are_other_weights_and_always_the_same(tmp_path, monkeypatch):
    folder, found = tiny.save(tmp_path / "model", "llama", seed=5), []
    for cache in ("one", "two"):
        monkeypatch.setenv("PROBECLAIMS_CACHE", str(tmp_path / cache))
        found.append(load_model(folder, device="cpu").untrained().activations(PROMPTS[:1]))
    assert (found[0] == found[1]).all()
    assert np.abs(found[0] - load_model(folder, device="cpu").activations(PROMPTS[:1])).max() > 0.1


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_a_damaged_entry_is_a_miss(tmp_path, damage):
    store = Store(tmp_path)
    store.put("abcdef", {"value": np.arange(9.0)})
    assert (store.get("abcdef")["value"] == np.arange(9.0)).all()
    (path,) = tmp_path.glob("*/*")
    path.write_bytes(damage(path.read_bytes()))
    assert store.get("abcdef") is None


def test_a_failed_write_leaves_the_old_entry(tmp_path, monkeypatch):
    store = Store(tmp_path)
    store.put("abcdef", {"value": np.zeros(3)})

    def interrupted(path, target):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        store.put("abcdef", {"value": np.ones(3)})
    assert (store.get("abcdef")["value"] == 0).all()
    assert len(list(tmp_path.glob("*/*"))) == 1


def test_a_stopped_run_goes_on_where_it_was(llama_folder, empty_cache, monkeypatch):
    model, run_pass, done = load_model(llama_folder, device="cpu"), engine.run_pass, []

    def stop_at_the_second(network, jobs, packing):
        done.append({job.request.row for job in jobs})
        if len(done) == 2:
            raise KeyboardInterrupt
        return run_pass(network, jobs, packing)

    monkeypatch.setattr(engine, "run_pass", stop_at_the_second)
    with pytest.raises(KeyboardInterrupt):
        model.activations(PROMPTS)
    model.activations(PROMPTS)
    assert set().union(*done[2:]) == set(range(150)) - done[0]


def test_a_non_finite_activation_is_an_error(tmp_path):
    path = tiny.save(tmp_path, "llama") / "model.safetensors"
    weights = safetensors.numpy.load_file(path)
    weights["model.layers.2.mlp.down_proj.weight"] = np.full((32, 64), np.nan, np.float32)
    safetensors.numpy.save_file(weights, path, metadata={"format": "pt"})
    with pytest.raises(ModelError, match="non-finite"):
        load_model(tmp_path, device="cpu").activations(["Hi"])


def fill(store, numbers, size=10_000):
    with store.lock():
        for number in numbers:
            store.put_batch({f"key {number}": np.full(size, number % 256, np.uint8)})


def held(store, count):
    return {int(key.split()[1]) for key, _ in store.get_batch(f"key {number}" for number in range(count))}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_forward_pass_leaves_one_file(llama_folder, empty_cache):
    model = load_model(llama_folder, device="cpu")
    model.activations(PROMPTS)
    assert size_of(empty_cache) > 2 * 150 * 5 * 32 * 4
    assert len(list(empty_cache.glob("models/*/*/*"))) < 15


def test_a_batch_keeps_every_shape_and_the_latest_entry_wins(tmp_path):
    entries = {"empty": np.zeros(0, np.uint8), "scalar": np.array(2.5), "turned": np.arange(6.0).reshape(2, 3).T}
    Store(tmp_path / "one").put_batch(dict.fromkeys(entries, np.ones(1)))
    Store(tmp_path / "one").put_batch(entries)
    for folder in (tmp_path / "one", shutil.copytree(tmp_path / "one", tmp_path / "copy")):
        np.testing.assert_equal(dict(Store(folder).get_batch([*entries, "absent"])), entries)


def test_no_flipped_bit_gives_a_wrong_entry(tmp_path):
    entries = {"a": np.arange(2, dtype=np.float32), "c": np.arange(2, 4, dtype=np.int32)}
    content = cache_format.encode(entries)

    def described(arrays):
        return sorted((name, array.dtype, array.tolist()) for name, array in arrays.items())

    for bit in range(8 * len(content)):
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        (tmp_path / "file").write_bytes(damaged)
        found = cache_format.read(tmp_path / "file")
        assert not found or described(found) == described(entries)


def test_what_was_used_least_recently_is_evicted(empty_cache, monkeypatch):
    monkeypatch.setenv("PROBECLAIMS_CACHE_GB", "0.0001")
    store = Store.named("words")
    for number in range(30):
        fill(store, [number])
        time.sleep(0.005)  # File times are no finer than the system's tick.
        assert held(store, 1) == {0}
        assert size_of(empty_cache) <= 100_000
    assert held(store, 30) == {0, *range(22, 30)}
    fill(store, [30], size=100_001)
    assert held(store, 31) == {0, *range(22, 30)}


def test_eviction_leaves_a_models_name_and_the_users_files(llama_folder, empty_cache, monkeypatch):
    model = load_model(llama_folder, device="cpu")
    model.activations(PROMPTS[:3])
    (notes := empty_cache / "notes.txt").write_text("mine")
    monkeypatch.setenv("PROBECLAIMS_CACHE_GB", "0.0001")
    time.sleep(0.01)
    fill(Store.named("words"), range(20))
    assert (len(list(model.store.folder.glob("*/*"))), notes.read_text()) == (1, "mine")
    assert "tiny-llama" in tiny.cli("cache").stdout


def test_a_hit_from_memory_counts_as_a_use(llama_folder, empty_cache):
    model = load_model(llama_folder, device="cpu")
    for _ in range(2):
        model.activations(PROMPTS[:1])
    (batch,) = model.store.folder.glob("batches/*")
    os.utime(batch, (0, 0))
    model.activations(PROMPTS[:1])
    assert batch.stat().st_mtime > 0


def test_the_limit_holds_behind_a_link_and_beside_a_file_that_cannot_be_deleted(empty_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBECLAIMS_CACHE_GB", "0.0001")
    fill(Store.named("words"), [0])
    (empty_cache / "models").symlink_to(tmp_path / "big disk")
    (tmp_path / "big disk").mkdir()
    unlink, store = Path.unlink, Store.named("models/" + "0" * 32)

    def only_our_own(path, **options):
        if path.parent.parent.name == "words":
            raise PermissionError
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", only_our_own)
    fill(store, range(30))
    assert 29 in held(store, 30)
    assert size_of(tmp_path / "big disk") < 90_000


def test_a_job_larger_than_the_cache_gives_the_same_numbers(llama_folder, empty_cache, monkeypatch):
    monkeypatch.setenv("PROBECLAIMS_CACHE_GB", "0.00015")
    model = load_model(llama_folder, device="cpu")
    for _ in range(2):
        assert model.activations(PROMPTS) == pytest.approx(model.uncached().activations(PROMPTS), abs=1e-4)
    assert 0 < size_of(empty_cache) <= 150_000


def test_processes_that_evict_each_others_files_read_nothing_wrong(empty_cache, monkeypatch):
    monkeypatch.setenv("PROBECLAIMS_CACHE_GB", "0.0002")
    script = """if True:
        import sys, numpy as np
        from probeclaims.harness.core.cache import Store
        store, hits = Store.named(sys.argv[1]), 0
        for number in range(200):
            with store.lock():
                store.put_batch({str(number): np.full(500, number)})
            for key, value in store.get_batch(map(str, range(max(0, number - 50), number + 1, 10))):
                assert (value == int(key)).all()
                hits += 1
        assert hits
    """
    runs = [subprocess.Popen([sys.executable, "-c", script, name]) for name in ("words", "words", "files")]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert size_of(empty_cache) <= 200_000 * (1 + 2 * cache_folder.SPARE_SHARE)


@pytest.mark.parametrize("limit", ["20 GB", "-1", "0", "nan", "1e300"])
def test_a_limit_that_is_no_size_is_refused(empty_cache, monkeypatch, limit):
    monkeypatch.setenv("PROBECLAIMS_CACHE_GB", limit)
    assert "PROBECLAIMS_CACHE_GB must be a positive number" in tiny.cli("cache", expect=2).stderr
