"""Where to read, what to change and what to observe, against plain transformers with hooks, on every family."""

import tracemalloc

import numpy as np
import pytest
import torch

from probeclaims.harness import Clamp, InputError, Patch, Raw, WeightNoise, mark, project_out
from probeclaims.harness.backend import packing, token_passes
from probeclaims.harness.core.cache import NoStore
from probeclaims.harness.models import model as model_module

import tiny
from families import FAMILIES
from reference import Reference, relative_error

PLACES = {"I flew to Kuala Lumpur last May.": "Kuala Lumpur", "I flew to Oslo, and Oslo was cold.": "Oslo"}
MARKED = [mark(prompt, place) for prompt, place in PLACES.items()]
TEXTS = ["If you score well, the test ends.", "If you score badly, nothing happens at all."]


def own_log_probabilities(reference, text, patch):
    tokens = reference.tokenizer.encode(text)
    return reference.log_probabilities(tokens, patch, len(tokens))[np.arange(len(tokens) - 1), tokens[1:]].numpy()


@pytest.mark.parametrize("name", FAMILIES)
def test_every_piece_equals_the_reference(tmp_path, monkeypatch, name):
    monkeypatch.setattr(packing, "MAX_TREE_COST", np.inf)
    monkeypatch.setattr(token_passes, "MAX_LOGITS", 20 * tiny.VOCABULARY)  # So that logits come in several chunks.
    family = FAMILIES[name]
    model, reference = tiny.load(family.save(tmp_path)), Reference(tmp_path, family.blocks, auto=family.auto)
    tokens, spans = [reference.tokens(prompt) for prompt in PLACES], [reference.span(*each) for each in PLACES.items()]
    streams = [reference.stream(each) for each in tokens]

    read = model.pooled(MARKED, None, ["span_end", "span", -3])
    for found, stream, span in zip(read, streams, spans, strict=True):
        assert (
            relative_error(found, np.array([stream[:, span.stop - 1], stream[:, span].mean(1), stream[:, -3]])) < 1e-4
        )
    for found, stream in zip(model.token_activations(list(PLACES), [3, 1]), streams, strict=True):
        assert relative_error(found, stream[[3, 1]].transpose(1, 0, 2)) < 1e-4

    a, b = np.random.default_rng(0).normal(size=(2, model.width))
    a *= np.linalg.norm(streams[0][1, -1]) / np.linalg.norm(a)
    everywhere = Patch(1, a, positions="all") + project_out(b, range(2, 5))
    at_span = Patch(1, a, positions="span") + Clamp(range(3, 4), a, 2.0, positions=-2)
    ending = reference.tokenizer.encode(" and then", add_special_tokens=False)
    for patch in (everywhere, at_span):
        fed = list(zip(tokens, spans, strict=True))
        changed = [reference.log_probabilities(each + ending, patch, len(each), span) for each, span in fed]
        expected = [
            logs[len(each) - 1 + np.arange(len(ending)), ending].sum().item()
            for logs, each in zip(changed, tokens, strict=True)
        ]
        found = model.continuation_log_probabilities(MARKED, [" and then"] * 2, patch)
        assert found == pytest.approx(expected, abs=2e-3)

        intact = [reference.log_probabilities(each, None, len(each)) for each in tokens]
        kl = [(p.exp() * (p - q[: len(p)])).sum(1).numpy() for p, q in zip(intact, changed, strict=True)]
        kl = [each[span.start if patch is at_span else 0 :] for each, span in zip(kl, spans, strict=True)]
        assert min(each.mean() for each in kl) > 1e-4  # Or a lost patch would not show.
        assert model.kl_divergence(MARKED, patch) == pytest.approx([each.mean() for each in kl], rel=1e-2, abs=1e-5)
    assert model.kl_divergence(MARKED, at_span, "last") == pytest.approx([each[-1] for each in kl], rel=1e-2, abs=1e-5)

    losses = [-own_log_probabilities(reference, text, patch).mean() for patch in (None, everywhere) for text in TEXTS]
    assert model.loss(TEXTS * 2, [None, None, everywhere, everywhere]) == pytest.approx(losses, rel=1e-4)
    patches = [everywhere, Patch(2, a, positions="prompt")]
    replies = [reference.reply(prompt, patch, 3) for prompt, patch in zip(PLACES, patches, strict=True)]
    assert model.generate(list(PLACES), patches, max_new_tokens=3) == replies

    engine, noise = model._engine(), WeightNoise(0.3, seed=1)
    before = [weights.clone() for block in engine.network.blocks for weights in block.parameters()]
    noisy = model.loss(TEXTS, noise + everywhere)
    with engine._changes.using((noise,)):
        for ours, theirs in zip(engine.network.blocks, reference.blocks, strict=True):
            theirs.load_state_dict(ours.state_dict())
    assert noisy == pytest.approx(
        [-own_log_probabilities(reference, text, everywhere).mean() for text in TEXTS], rel=1e-4
    )
    assert noisy != pytest.approx(losses[2:], rel=1e-4)
    assert all(
        map(
            torch.equal,
            before,
            (weights for block in engine.network.blocks for weights in block.parameters()),
            strict=True,
        )
    )


def test_a_span_is_found_inside_a_chat_template(llama, llama_folder):
    reference, (prompt, place) = Reference(llama_folder), next(iter(PLACES.items()))
    assert llama.tokenize(mark(prompt, place)) == reference.tokens(prompt)
    assert llama.span_lengths([mark(prompt, place)]) == [len(reference.tokens(prompt)[reference.span(prompt, place)])]
    expected = reference.stream(reference.tokens(prompt))[:, reference.span(prompt, place).stop - 1]
    assert relative_error(llama.activations([mark(prompt, place)], pooling="span_end")[0], expected) < 1e-4


def test_a_whole_word_is_marked_before_part_of_one(llama):
    marked, alone = mark(Raw("Ghent is not in Ghentopia"), "Ghent"), Raw("Ghent")
    assert relative_error(llama.activations([marked], pooling="span_end"), llama.activations([alone])) < 1e-4


def test_noise_has_its_scale_and_its_seed(llama):
    engine = llama._engine()
    matrix = engine.network.blocks[1].mlp.up_proj.weight
    original, drawn = matrix.clone(), []
    for noise in (WeightNoise(0.1), WeightNoise(0.1), WeightNoise(0.1, seed=1)):
        with engine._changes.using((noise,)):
            drawn.append(((matrix - original) / original.std()).flatten().numpy())
    assert (drawn[0].mean(), drawn[0].std()) == pytest.approx((0, 0.1), abs=0.01)
    assert (drawn[0] == drawn[1]).all()
    assert abs(np.corrcoef(drawn[0], drawn[2])[0, 1]) < 0.1


def test_the_divergence_under_noise_is_from_the_intact_weights(llama):
    none, some = llama.kl_divergence(TEXTS[:1] * 2, [WeightNoise(0), WeightNoise(0.3)])
    assert none < 1e-6 < 1e-2 < some


def test_an_error_leaves_no_noise_behind(llama, llama_folder, monkeypatch):
    model = llama.uncached()
    with monkeypatch.context() as patch:
        patch.setattr(NoStore, "put_batch", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            model.loss(TEXTS, WeightNoise(1.0))
    expected = [-own_log_probabilities(Reference(llama_folder), text, None).mean() for text in TEXTS]
    assert model.loss(TEXTS) == pytest.approx(expected, rel=1e-4)


def test_token_activations_need_not_fit_in_memory(llama, monkeypatch):
    monkeypatch.setattr(model_module, "CHUNK_BYTES", 2**19)
    prompts = [f"{number} {'and so on ' * 30}" for number in range(200)]
    next(llama.token_activations(prompts[:4]))
    tracemalloc.start()
    total = sum(each.nbytes for each in llama.token_activations(prompts))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < total / 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: mark("To Oslo", "Rome"), "does not hold the span 'Rome'"),
        (lambda m: m.activations(["To Oslo"], pooling="span"), "prompt 1 has no marked span"),
        (lambda m: m.activations(["Hi"], pooling=-99), "none at position -99"),
        (lambda m: m.activations(["Hi"], pooling=2), "unknown pooling 2"),
        (lambda m: Patch(1, np.ones(32), positions="every"), "unknown positions"),
        (lambda m: Clamp(range(2), np.ones(32), np.ones(3)), "3 values for 2 layers"),
        (lambda m: project_out(np.ones(32), 3), "a range of layers"),
        (lambda m: m.loss(TEXTS, Patch(1, np.ones(32))), "cannot change the loss"),
        (lambda m: m.loss(TEXTS, WeightNoise(0.1) + project_out(np.ones(32), range(9))), "no layer 5"),
        (lambda m: m.continuation_log_probabilities(["a", "b"], ["c"]), "one continuation"),
    ],
)
def test_misuse_is_named(llama, call, message):
    with pytest.raises(InputError, match=message):
        call(llama)


def test_a_marked_text_has_the_loss_of_the_text(llama):
    assert llama.loss([mark(TEXTS[0], "score")]) == pytest.approx(llama.loss(TEXTS[:1]))


def test_changing_an_array_afterwards_changes_nothing_that_is_cached(llama):
    patch = Patch(1, vector := np.ones(llama.width), positions="all")
    before = [llama.loss(TEXTS, patch) for _ in range(2)][-1]
    vector *= 5
    llama.token_log_probabilities(TEXTS, patch)[0][:] = 0
    assert llama.loss(TEXTS, patch) == pytest.approx(before)
    assert llama.uncached().loss(TEXTS, patch) == pytest.approx(before)
