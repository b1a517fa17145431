"""Exactly what a model is fed."""

import numpy as np
import pytest
from transformers import AutoTokenizer

from probeclaims.harness import InputError, Raw, load_model

import tiny
from reference import Reference, relative_error

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is 7?"}]
PREFILLED = [*CHAT, {"role": "assistant", "content": "It is a number"}]


def fed(model, prompt):
    return AutoTokenizer.from_pretrained(model.weights.folder).decode(model.tokenize(prompt))


def with_template(folder, template):
    return load_model(tiny.save(folder, "llama", template=template), device="cpu")


def test_a_template_gets_no_second_beginning_of_text(llama):
    assert fed(llama, "Hi") == "<s><|user|>Hi<|end|><|assistant|>"
    assert fed(llama, CHAT) == "<s><|system|>Be brief.<|end|><|user|>What is 7?<|end|><|assistant|>"


def test_a_prefill_is_left_open_and_raw_text_is_bare(llama):
    assert fed(llama, PREFILLED).endswith("<|end|><|assistant|>It is a number")
    assert fed(llama, Raw("Hi")) == "<s>Hi"


def test_the_plain_template(tmp_path):
    model = with_template(tmp_path, None)
    assert fed(model, CHAT) == "<s>System: Be brief.\nUser: What is 7?\nAssistant:"
    assert fed(model, PREFILLED).endswith("\nAssistant: It is a number")


def test_the_date_is_fixed_and_thinking_is_off(tmp_path):
    template = (
        "{{ strftime_now('%d %b %Y') }} {{ messages[0].content }}{% if enable_thinking != false %} hmm{% endif %}"
    )
    assert fed(with_template(tmp_path, template), "Hi") == "01 Jan 2025 Hi"


def test_a_refused_system_turn_names_its_row(tmp_path):
    template = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}x"
    with pytest.raises(InputError, match=r"prompt 2: .* refuses it: No system role"):
        with_template(tmp_path, template).activations(["Hi", CHAT])


def test_response_pooling_is_the_mean_over_the_prefill(llama, llama_folder):
    stream = Reference(llama_folder).stream(llama.tokenize(PREFILLED))
    expected = stream[:, len(llama.tokenize(CHAT)) :].mean(axis=1)
    assert relative_error(llama.activations([PREFILLED], pooling="response")[0], expected) < 1e-4


def test_single_letters_keep_their_case(llama, llama_folder):
    expected = Reference(llama_folder).probability("Pick one.", ["A", " A"])
    assert llama.answer_probabilities(["Pick one."], ["A"]) == pytest.approx(np.array([[expected]]), rel=1e-3)


@pytest.mark.parametrize(
    ("prompt", "pooling", "message"),
    [
        ("Stop <|end|> here", "last", r"prompt 2 contains '<\|end\|>'"),
        ("7 ? " * 600, "last", r"prompt 2 \('7 \? 7 .*\) needs [\d,]+ tokens, but the context of tiny-llama holds 512"),
        ([{"role": "user"}], "last", "prompt 2 needs messages"),
        ("No prefill", "response", "prompt 2 has no final assistant message"),
    ],
    ids=["control token", "too long", "no content", "no prefill"],
)
def test_a_bad_prompt_is_refused_by_row(llama, prompt, pooling, message):
    with pytest.raises(InputError, match=message):
        llama.activations([PREFILLED, prompt], pooling=pooling)
