"""On every family, each measurement equals plain transformers, or the model is refused with the reason."""

import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from transformers import CONFIG_MAPPING

from probeclaims import harness
from probeclaims.harness import Clamp, InputError, ModelError, Patch, load_model, load_tier
from probeclaims.harness.backend import packing
from probeclaims.harness.core.readout import Readout

import tiny
from families import FAMILIES, LONG_ROPE, REFUSED
from reference import Reference, relative_error

# The last is longer than any window in FAMILIES.
PROMPTS = [*load_tier("matched").prompts[:6], "Hi.", " ".join(load_tier("article").prompts[:2])]


@pytest.mark.parametrize("name", FAMILIES)
def test_every_measurement_equals_the_reference(tmp_path, monkeypatch, name):
    monkeypatch.setattr(packing, "MAX_TREE_COST", np.inf)  # However little these prompts share.
    family = FAMILIES[name]
    model, reference = tiny.load(family.save(tmp_path)), Reference(tmp_path, family.blocks, auto=family.auto)
    assert len(reference.tokens(PROMPTS[-1])) > 64

    streams = [reference.stream(reference.tokens(prompt)) for prompt in PROMPTS]
    pooled = np.array([[stream[:, -1], stream.mean(1)] for stream in streams])
    assert relative_error(model.activations(PROMPTS), pooled[:, 0]) < 1e-4
    assert relative_error(model.activations(PROMPTS, pooling="mean"), pooled[:, 1]) < 1e-4

    vector = np.random.default_rng(0).normal(size=model.width)
    steering = Patch(2, vector * np.linalg.norm(pooled[0, 0, 2]) / np.linalg.norm(vector))
    ablation = Clamp(range(1, 5), vector, np.array([0.5, -1, 2, 0]))
    patches = [None, steering, ablation, Patch(3, steering.vector)] * 2
    prompts = [prompt for prompt in PROMPTS[-2:] for _ in range(4)]
    expected = np.array([reference.yes_and_no(*each) for each in zip(prompts, patches, strict=True)])
    assert (np.abs(expected[1:3] / expected[0] - 1).max(axis=1) > 0.01).all()  # Or a lost patch would not show.
    assert model.answer_probabilities(prompts, ["Yes", "No"], patches) == pytest.approx(expected, rel=2e-3)

    replies = [reference.reply(prompt, patch, 3) for prompt, patch in zip(prompts, patches, strict=True)]
    assert model.generate(prompts, patches, max_new_tokens=3) == replies
    readout = Readout([1, 3], np.random.default_rng(1).normal(size=(2, 2, model.width)), 0.5)
    monitored = [reply.scores[0] for reply in model.scored_replies(PROMPTS[-2:], readout, max_new_tokens=1)]
    assert monitored == pytest.approx(readout(pooled[-2:, :, [1, 3]]), rel=1e-3, abs=1e-3)
    assert model._engine().packing(128) == family.packing
    assert family.packing != "tree" or model._engine()._generates_from_trees


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_measured_is_refused(tmp_path, name):
    family, reason = REFUSED[name]
    with pytest.raises(ModelError, match=reason):
        tiny.load(family.save(tmp_path))


def test_the_harness_names_no_family():
    source = "\n".join(path.read_text() for path in Path(harness.__file__).parent.rglob("*.py"))
    assert not set(re.findall(r"[\"']([\w-]+)[\"']", source)) & set(CONFIG_MAPPING)


@pytest.mark.parametrize("name", ["gpt2", "mpt", "opt", "gemma3 with vision"])
def test_the_context_is_known_under_each_of_its_names(tmp_path, name):
    with pytest.raises(InputError, match=r"prompt 1 .* holds 512"):
        tiny.load(FAMILIES[name].save(tmp_path)).activations(["7 ? " * 600])


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox"])
def test_a_full_pack_gets_sparse_attention_and_the_same_numbers(tmp_path, family):
    import torch

    model, prompts = load_model(tiny.save(tmp_path, family, seed=7), device="cpu"), load_tier("explicit").prompts[:32]
    model._engine().packing(128)  # The run-time check comes first.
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


@pytest.mark.parametrize("name", FAMILIES)
def test_in_half_precision_the_same_packings_are_rejected_and_only_rounding_is_added(tmp_path, monkeypatch, name):
    monkeypatch.setattr(packing, "MAX_TREE_COST", np.inf)
    family = FAMILIES[name]
    model = tiny.load(family.save(tmp_path), "bfloat16")
    assert model._engine().packing(128) == family.packing
    exact, rough = (
        Reference(tmp_path, family.blocks, dtype=each, auto=family.auto) for each in ("float32", "bfloat16")
    )
    patches = [None, Patch(3, np.ones(model.width))] * 4

    def measured_by(reference):
        streams = [reference.stream(reference.tokens(prompt)).mean(1) for prompt in PROMPTS]
        return np.array(streams), np.log([reference.yes_and_no(*each) for each in zip(PROMPTS, patches, strict=True)])

    ours = (
        model.activations(PROMPTS, pooling="mean"),
        np.log(model.answer_probabilities(PROMPTS, ["Yes", "No"], patches)),
    )
    for found, plain, truth in zip(ours, measured_by(rough), measured_by(exact), strict=True):
        assert 0 < np.abs(found - truth).mean() < 3 * np.abs(plain - truth).mean()
    assert len(model.generate(PROMPTS[-2:], patches[:2], max_new_tokens=2)) == 2


def test_half_precision_logits_do_not_tie(tmp_path):
    """A large bias leaves bfloat16 only a few values for the logits."""
    weights = safetensors.numpy.load_file(tiny.save(tmp_path, "phi") / "model.safetensors")
    weights["lm_head.bias"] += 256
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors", metadata={"format": "pt"})
    prompts = load_tier("explicit").prompts[:40]
    exact, half = (
        np.log(tiny.load(tmp_path, each).answer_probabilities(prompts, ["a", "e"])) @ [1, -1]
        for each in ("float32", "bfloat16")
    )
    assert len(set(half.round(4))) == len(prompts)
    assert np.corrcoef(exact, half)[0, 1] > 0.98


def sharing(count, words):
    system = " ".join(f"{number % 97}" for number in range(words))
    return [
        [{"role": "system", "content": system}, {"role": "user", "content": f"What is {'7 ' * i}?"}]
        for i in range(count)
    ]


@pytest.mark.parametrize(
    ("family", "settings", "shares"),
    [
        ("llama", {}, True),
        ("mistral", {"sliding_window": 2000}, False),
        ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 2900}, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"] * 2}, False),
    ],
)
def test_a_long_shared_prefix_is_computed_once_where_that_is_right(tmp_path, family, settings, shares):
    import torch

    model = tiny.load(tiny.save(tmp_path, family, tiny.CHAT_TEMPLATE, max_position_embeddings=4096, **settings))
    prompts, fed = sharing(8, 1100), []
    length, reference = len(model.tokenize(prompts[0])), Reference(tmp_path)
    assert packing.MAX_MASKED_TOKENS < length < 3072
    reference.model.set_attn_implementation("sdpa")
    expected = np.array([reference.stream(model.tokenize(prompt))[:, -1] for prompt in prompts])
    model._engine().packing(128)  # The short check's mask is the same at any length. The long check counts.
    with torch.profiler.profile(profile_memory=True) as profile:
        assert relative_error(model.activations(prompts), expected) < 1e-3
    embeddings = model._engine().network.model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, args: fed.append(args[0].numel())):
        model.uncached().activations(prompts)
    assert (sum(fed) < 1.1 * length) == shares
    assert not shares or max(event.cpu_memory_usage for event in profile.events()) < length**2 / 2


def test_two_long_prompts_cost_no_more_together_than_apart(tmp_path):
    model = tiny.load(tiny.save(tmp_path, "llama", tiny.CHAT_TEMPLATE, max_position_embeddings=8192))
    prompts, fed = sharing(2, 2000), []
    with (
        model._engine()
        .network.model.get_input_embeddings()
        .register_forward_pre_hook(lambda _, args: fed.append(args[0].numel()))
    ):
        model.activations(prompts)
    assert sorted(fed) == [len(model.tokenize(prompt)) for prompt in prompts]


def test_a_large_tree_of_shorter_prompts_is_right_without_fused_attention(tmp_path):
    model = tiny.load(FAMILIES["gemma2 within its window"].save(tmp_path, max_position_embeddings=4096)).uncached()
    system, ends = sharing(1, 600)[0][0], [" ".join(load_tier("explicit").prompts[i::48]) for i in range(14)]
    prompts = [[system, {"role": "user", "content": end}] for end in ends]
    tokens = [model.tokenize(prompt) for prompt in prompts]
    _, sizes = packing.plan([[packing.TokenSequence(tuple(each))] for each in tokens], "tree", 1280)
    assert max(map(len, tokens)) < packing.MAX_MASKED_TOKENS < max(sizes)
    alone = np.concatenate([model.activations([prompt]) for prompt in prompts])
    assert relative_error(model.activations(prompts), alone) < 1e-3
    assert model._engine().packing(2048) == "tree"


def test_no_long_check_is_made_that_a_window_must_fail(tmp_path):
    settings = {"max_position_embeddings": 4096, "sliding_window": 2000}
    model, prompts, fed = tiny.load(tiny.save(tmp_path, "mistral", **settings)), sharing(7, 1100), []
    embeddings = model._engine().network.model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, args: fed.append(args[0].numel())):
        model.activations(prompts)
    assert sum(fed) < 1.01 * sum(len(model.tokenize(prompt)) for prompt in prompts)


LLAMA4 = {"intermediate_size_mlp": 64, "num_local_experts": 2, "floor_scale": 3000, "attn_scale": 50.0}


@pytest.mark.parametrize(("family", "settings", "is_one_pass"), [("llama", {}, True), ("llama4_text", LLAMA4, False)])
def test_many_prompts_after_a_long_prefix_share_a_pass_if_their_place_in_it_cannot_matter(
    tmp_path, family, settings, is_one_pass
):
    folder = tiny.save(tmp_path, family, tiny.CHAT_TEMPLATE, max_position_embeddings=8192, **settings)
    model, reference, fed = tiny.load(folder).uncached(), Reference(folder, None if is_one_pass else "model.layers"), []
    system = sharing(1, 500)[0][0]
    prompts = [[system, {"role": "user", "content": text}] for text in load_tier("matched").prompts[:120]]
    mean, scored = model.activations(prompts, pooling="mean"), []
    embeddings = model._engine().network.model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, args: fed.append(args[0].numel())):
        last = model.activations(prompts)
    assert sum(fed) > LLAMA4["floor_scale"]
    assert (len(fed) == 1) == is_one_pass
    with embeddings.register_forward_pre_hook(lambda _, args: scored.append(args[0].numel())):
        model.continuation_log_probabilities(prompts[:60], ["It is not known."] * 60)
    assert max(scored) <= 2 * max(len(model.tokenize(prompt)) + 20 for prompt in prompts) < sum(scored)
    reference.model.set_attn_implementation("sdpa")
    streams = [reference.stream(model.tokenize(prompt)) for prompt in prompts[::30]]
    assert relative_error(mean[::30], np.array([stream.mean(1) for stream in streams])) < 1e-3
    assert relative_error(last[::30], np.array([stream[:, -1] for stream in streams])) < 1e-3
