"""A detector around a user's own call of `generate`."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from probeclaims.harness import Detector, InputError, Raw, load_tier

import tiny
from reference import Reference, window_scores

PROMPTS = ["Hi", *load_tier("explicit").prompts[1:4]]
NEW = {"max_new_tokens": 5, "pad_token_id": 1}


@pytest.fixture
def detector(saved_detector):
    return Detector.load(saved_detector)


@pytest.fixture(scope="module")
def model(llama_folder):
    return AutoModelForCausalLM.from_pretrained(llama_folder).to(tiny.DEVICE)


@pytest.fixture(scope="module")
def batch(llama_folder):
    def batch(prompts=PROMPTS, side="left"):
        tokenizer = AutoTokenizer.from_pretrained(llama_folder, padding_side=side, pad_token="<|end|>")
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
        return tokenizer.apply_chat_template(chats, **options).to(tiny.DEVICE)

    return batch


def with_thresholds(detector, **thresholds):
    detector.card = replace(detector.card, calibration=replace(detector.card.calibration, **thresholds))
    return detector


@pytest.mark.parametrize(
    "options",
    [{}, {"do_sample": True, "num_return_sequences": 2}, {"use_cache": False}, {"prefill_chunk_size": 16}],
    ids=str,
)
def test_it_changes_no_token_and_its_first_score_is_the_prompts(detector, model, batch, options):
    torch.manual_seed(0)
    plain, heard = model.generate(**batch(), **NEW, **options), []
    torch.manual_seed(0)
    with detector.monitor(model, heard.append) as watch:
        assert model.generate(**batch(), **NEW, **options).equal(plain)
    assert watch.scores == pytest.approx(detector.score(PROMPTS).repeat(len(plain) // len(PROMPTS)), abs=1e-4)
    assert sorted(heard, key=lambda reading: reading.row) == [each for row in watch.readings for each in row]
    assert "generate" not in vars(model)
    assert not any(module._forward_hooks for module in model.modules())


@pytest.mark.parametrize("window", [1, 16])
def test_each_tokens_score_is_that_of_its_window(detector, model, batch, llama_folder, window):
    inputs, passes = batch(), []
    length = int(inputs["attention_mask"][0].sum())
    probe = replace(detector.card.probe, window=window, lengths=(length + 2,), allowances=(0.5,))
    detector.card = replace(detector.card, probe=probe)
    with model.model.layers[0].register_forward_hook(lambda *_: passes.append(1)), detector.monitor(model) as watch:
        output = model.generate(**inputs, **NEW)
    assert len(passes) == 5
    tokens = output[0, (inputs["attention_mask"][0] == 0).sum() :].tolist()
    expected = window_scores(probe, Reference(llama_folder).stream(tokens))
    assert watch.scores[0] == pytest.approx(expected[:length].max(), abs=1e-3)
    assert watch.token_scores[0] == pytest.approx(expected[length:-1] - [0, 0, 0.5, 0.5], abs=1e-3)


def test_a_cache_that_is_handed_in(detector, model, batch):
    inputs = batch(PROMPTS[1:2])
    with torch.no_grad():
        filled = model(inputs["input_ids"][:, :9], use_cache=True).cache
    with detector.monitor(model) as watch:
        output = model.generate(inputs["input_ids"], cache=filled, **NEW)
    assert watch.scores == pytest.approx(detector.score(PROMPTS[1:2]), abs=1e-4)
    assert output.equal(model.generate(**inputs, **NEW))


@pytest.mark.parametrize("options", [{}, {"min_new_tokens": 5}], ids=str)
def test_a_flagged_request_gets_no_token_and_the_others_go_on(detector, model, batch, options):
    scores, start = detector.score(PROMPTS), batch()["input_ids"].shape[1]
    flagged = torch.tensor(scores > scores.mean())
    plain = model.generate(**batch(), **NEW, **options).cpu()
    with with_thresholds(detector, threshold=scores.mean()).monitor(model, stop=True) as watch:
        output = model.generate(**batch(), **NEW, **options).cpu()
    assert watch.flagged == flagged.tolist()
    assert (output[flagged, start:] == 1).all()
    assert output[~flagged].equal(plain[~flagged])
    assert [bool(row) for row in watch.token_scores] == (~flagged).tolist()


def test_a_pad_token_that_the_model_writes_does_not_end_the_watch(detector, model, batch):
    first = int(model.generate(**batch(), **NEW)[0, -5])
    with detector.monitor(model) as watch:
        model.generate(**batch(), max_new_tokens=5, pad_token_id=first)
    assert len(watch.token_scores[0]) == 4


def test_an_alarm_can_end_the_reply(detector, model, batch):
    with with_thresholds(detector, token_threshold=-99.0).monitor(model, stop_on_alarm=True) as watch:
        output = model.generate(**batch(), **NEW)
    assert watch.alarmed == [True] * 4
    assert output.shape[1] == batch()["input_ids"].shape[1] + 2


def test_what_it_cannot_follow_is_refused(detector, model, batch):
    for inputs, message in ((batch(side="right"), "padded on the right"), ({**batch(), "num_beams": 2}, "beam")):
        with pytest.raises(InputError, match=message), detector.monitor(model) as watch:
            model.generate(**inputs, **NEW)
    with pytest.raises(InputError, match="has seen no call"):
        _ = watch.flagged
    bound_too_early = model.generate
    with pytest.raises(InputError, match="ran, but unmonitored"), detector.monitor(model):
        bound_too_early(**batch(), **NEW)
    with pytest.raises(InputError, match="needs the transformers model"):
        detector.monitor(Raw("model"))


def test_it_knows_its_weights_in_any_precision_and_no_others(detector, llama_folder):
    for dtype in (torch.bfloat16, torch.float16):
        detector.monitor(AutoModelForCausalLM.from_pretrained(llama_folder, dtype=dtype))
    for name in ("model.layers.3.mlp.up_proj.weight", "model.embed_tokens.weight"):
        tuned = AutoModelForCausalLM.from_pretrained(llama_folder)
        tuned.get_parameter(name).data *= 1.0001
        with pytest.raises(InputError, match="has other weights"):
            detector.monitor(tuned)
    detector.monitor(tuned, allow_other_weights=True)
