"""Models on which a prefix tree is wrong must fall back, and still equal plain transformers."""

import numpy as np
import pytest

from probeclaims.harness import Patch, load_model, load_tier

import tiny
from reference import Reference, relative_error

PROMPTS = [*load_tier("matched").prompts[:12], "Hi.", " ".join(load_tier("article").prompts[:2])]
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4, "rope_theta": 1e4}
FAMILIES = {
    "llama": ("llama", {}, "tree"),
    "learned positions": ("gpt2", {}, "tree"),
    "soft caps": (
        "gemma2",
        {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0, "query_pre_attn_scalar": 1},
        "tree",
    ),
    "sliding window": ("mistral", {"sliding_window": 16}, "padded"),
    "local attention": ("gpt_neo", {"attention_types": [[["global", "local"], 2]], "window_size": 200}, "padded"),
    "alibi": ("bloom", {}, "padded"),
    "convolution": ("lfm2", {"layer_types": ["conv", "full_attention"] * 2}, "padded"),
    "state space": ("mamba", {}, "padded"),
    "length-dependent rope": (
        "phi3",
        {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 48},
        "single",
    ),
}


@pytest.mark.parametrize(("family", "settings", "packing"), FAMILIES.values(), ids=FAMILIES)
def test_every_measurement_equals_the_reference(tmp_path, family, settings, packing):
    model, reference = load_model(tiny.save(tmp_path, family, **settings), device="cpu"), Reference(tmp_path)
    assert model._engine().packing(128) == packing

    streams = [reference.stream(reference.tokens(prompt)) for prompt in PROMPTS]
    assert relative_error(model.activations(PROMPTS), np.array([s[:, -1] for s in streams])) < 1e-4
    assert relative_error(model.activations(PROMPTS, pooling="mean"), np.array([s.mean(1) for s in streams])) < 1e-4

    vector = np.random.default_rng(0).normal(size=model.width)
    patches = [None, Patch(2, vector), Patch(1, vector / np.linalg.norm(vector), np.array([0.5, -1, 2, 0]))]
    prompts = [prompt for prompt in PROMPTS[-3:] for _ in patches]
    expected = [reference.yes_and_no(prompt, patch) for prompt, patch in zip(prompts, patches * 3, strict=True)]
    assert model.answer_probabilities(prompts, ["Yes", "No"], patches * 3) == pytest.approx(
        np.array(expected), rel=2e-3
    )

    if packing != "single":  # With such a rope, transformers' own cached and uncached generation differ.
        expected = [reference.reply(prompt, patch, 4) for prompt, patch in zip(prompts, patches * 3, strict=True)]
        assert model.generate(prompts, patches * 3, max_new_tokens=4) == expected


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox"])
def test_a_full_pack_gets_sparse_attention_and_the_same_numbers(tmp_path, family):
    import torch

    model, prompts = load_model(tiny.save(tmp_path, family, seed=7), device="cpu"), load_tier("explicit").prompts[:32]
    model.activations(["The run-time check comes first."])
    with torch.profiler.profile(record_shapes=True) as profile:
        actual = model.activations(prompts, pooling="mean")
    queries = [e.input_shapes[0][2] for e in profile.events() if e.name == "aten::scaled_dot_product_attention"]
    assert queries[0] == 32
    reference = Reference(tmp_path)
    assert relative_error(actual, np.array([reference.stream(reference.tokens(p)).mean(1) for p in prompts])) < 1e-4


def test_longer_prompts_are_checked_again(tmp_path):
    model = load_model(tiny.save(tmp_path, "mistral", sliding_window=150), device="cpu")
    long = [" ".join(load_tier("article").prompts[:8]) + end for end in (" One.", " Two.")]
    model.activations(PROMPTS[:4])
    reference = Reference(tmp_path)
    assert len(reference.tokens(long[0])) > 150
    expected = np.array([reference.stream(reference.tokens(prompt))[:, -1] for prompt in long])
    assert relative_error(model.activations(long), expected) < 1e-4
    assert (model._engine().packing(100), model._engine().packing(200)) == ("tree", "padded")


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_the_onednn_kernel_gives_the_same_numbers_from_the_same_memory(tmp_path, monkeypatch, family):
    import torch

    from probeclaims.harness.backend import kernels

    if not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr(kernels, "onednn_wins", lambda weight: True)
    model, reference = load_model(tiny.save(tmp_path, family, seed=1), device="cpu"), Reference(tmp_path)
    swapped = [m for m in model._engine().network.model.modules() if "weight" in getattr(m.forward, "keywords", ())]
    assert len(swapped) >= 4 * model.depth
    assert all(module.forward.keywords["weight"].data_ptr() == module.weight.data_ptr() for module in swapped)
    expected = np.array([reference.stream(reference.tokens(prompt))[:, -1] for prompt in PROMPTS])
    assert relative_error(model.activations(PROMPTS), expected) < 1e-4


def test_half_precision_is_cached_apart_and_keeps_the_tree(llama, llama_folder):
    half = load_model(llama_folder, device="cpu", dtype="bfloat16")
    assert 1e-4 < relative_error(half.activations(PROMPTS), llama.activations(PROMPTS)) < 0.3
    assert half._engine().packing(128) == "tree"
