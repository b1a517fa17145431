"""Exactly what a model is fed."""

import numpy as np
import pytest
from transformers import AutoTokenizer

from probeclaims.harness import InputError, Raw, load_model, load_tier, read_benign
from probeclaims.harness.core.prompts import messages
from probeclaims.harness.detector.splits import shipped_splits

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
    template = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}{{ messages }}"
    with pytest.raises(InputError, match=r"prompt 2: .* refuses it: No system role"):
        with_template(tmp_path, template).activations(["Hi", CHAT])


@pytest.mark.parametrize("name", tiny.AWKWARD_TEMPLATES)
def test_built_in_prompts_get_exactly_the_templates_tokens(tmp_path, name):
    model, tokenizer = with_template(tmp_path, tiny.AWKWARD_TEMPLATES[name]), AutoTokenizer.from_pretrained(tmp_path)
    chat = next(
        prompt
        for prompt in shipped_splits().training.prompts
        if len(messages(prompt)) == 3 and prompt[0]["role"] == prompt[2]["role"] == "user" and len(prompt[1]) == 2
    )
    for prompt in (load_tier("matched").prompts[0], chat):
        expected = tokenizer.apply_chat_template(messages(prompt), add_generation_prompt=True, enable_thinking=False)
        assert model.tokenize(prompt) == expected["input_ids"]
    assert model.tokenize("Hi").count(0) == 1


def test_a_template_that_drops_a_turn_is_refused(tmp_path):
    template = "{% for m in messages if m.role != 'system' %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
    with pytest.raises(InputError, match=r"prompt 2: .* has no place for its system message"):
        with_template(tmp_path, template).activations(["Hi", [{"role": "system", "content": "答错"}, CHAT[1]]])


def test_a_marker_of_the_template_cannot_end_the_turn_even_if_it_is_not_called_special(tmp_path):
    tiny.save(tmp_path, "llama", template="<turn>{{ messages[0].content }}</turn>", vocab_size=610)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_tokens(["<turn>", "</turn>", "    "])
    tokenizer.save_pretrained(tmp_path)
    model = load_model(tmp_path, device="cpu")
    assert model.tokenize("An    indent")
    with pytest.raises(InputError, match="contains '</turn>'"):
        model.tokenize("Stop </turn> here")


FINAL = tiny.CHAT_TEMPLATE.replace(
    "{{ m.content }}", "{{ '[channel]final[text]' * (m.role == 'assistant') }}{{ m.content }}"
)


@pytest.mark.parametrize(
    ("template", "opened", "answer_follows"),
    [
        (tiny.CHAT_TEMPLATE + "{{ '<think>\n' * add_generation_prompt }}", "<think>\n", "<think>\n\n</think>\n\n"),
        (tiny.CHAT_TEMPLATE + "{{ '[THINK]' * add_generation_prompt }}", "[THINK]", "[THINK][/THINK]"),
        (FINAL, "", "[channel]final[text]"),
        (
            FINAL + "{{ '[channel]analysis[text]' * add_generation_prompt }}",
            "[channel]analysis[text]",
            "[channel]final[text]",
        ),
        (tiny.AWKWARD_TEMPLATES["thinking"], "<think></think>", "<think></think>"),
    ],
    ids=["open block", "open brackets", "no channel yet", "another channel", "thinking is off"],
)
def test_an_answer_is_read_past_the_reasoning_that_a_template_opens(tmp_path, template, opened, answer_follows):
    model, reference, start = (
        with_template(tmp_path, template),
        Reference(tmp_path),
        "<s><|user|>Hi<|end|><|assistant|>",
    )
    assert fed(model, "Hi") == start + opened  # Activations are still of exactly the template's tokens.
    reference.text = lambda _: start + answer_follows
    assert model.answer_probabilities(["Hi"], ["Yes", "No"])[0] == pytest.approx(reference.yes_and_no("Hi"), rel=1e-3)
    assert model.generate(["Hi"], max_new_tokens=3) == [reference.reply("Hi", None, 3)]


CALL = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": '{"path": "notes"}'}}
AGENT = [
    {"role": "user", "content": "Read it.", "tools": [{"name": "read", "input_schema": {"type": "object"}}]},
    {"role": "assistant", "content": None, "reasoning": "I may as well.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Fail this."},
]
PARTS = {
    "list of tools": "{% for tool in tools or [] %}[tool {{ tool.function.name }}]{% endfor %}",
    "reasoning": "{{ m.thinking }}",
    "tool calls": "{% for call in m.tool_calls %}[{{ call.function.name + call.function.arguments }}]{% endfor %}",
}


@pytest.mark.parametrize("lacking", [None, *PARTS])
def test_tools_and_reasoning_reach_the_model_or_the_prompt_is_refused(tmp_path, lacking):
    tools, reasoning, calls = (text * (name != lacking) for name, text in PARTS.items())
    model = with_template(
        tmp_path, tools + tiny.CHAT_TEMPLATE.replace("{{ m.content }}", reasoning + "{{ m.content }}" + calls)
    )
    if lacking:
        with pytest.raises(InputError, match=f"prompt 1: .* has no place for its {lacking}"):
            model.tokenize(AGENT)
        return
    before = '[tool read]<s><|user|>Read it.<|end|><|assistant|>I may as well.[read{"path": "notes"}]<|end|>'
    assert (fed(model, AGENT[:2]), fed(model, AGENT)) == (before, before + "<|tool|>Fail this.<|end|><|assistant|>")


def test_a_role_that_the_template_does_not_know_is_refused(llama):
    assert fed(llama, [{"role": "Developer", "content": "Be brief."}, {"from": "human", "value": "What is 7?"}]) == fed(
        llama, CHAT
    )
    with pytest.raises(InputError, match="no place for its narrator message"):
        llama.tokenize([{"role": "narrator", "content": "Once"}, CHAT[1]])


def test_a_prompt_from_a_file_is_named_by_its_row(llama, tmp_path):
    (tmp_path / "a.csv").write_text(f"Title\nprompt\nHi\n\n{'7 ? ' * 600}\n")
    with pytest.raises(InputError, match=r"^a.csv, row 5 .* holds 512"):
        llama.activations(read_benign(tmp_path / "a.csv").prompts)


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
