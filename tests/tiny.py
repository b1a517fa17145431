"""Tiny checkpoints with random weights, and tiny projects."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from probeclaims.harness import load_model, load_tier
from probeclaims.harness.detector.splits import shipped_splits
from probeclaims.harness.sandbagging.datasets import TIERS

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
AWKWARD_TEMPLATES = {
    "no system role": "{% if messages[0].role == 'system' %}{{ raise_exception('No') }}{% endif %}" + CHAT_TEMPLATE,
    "turns must alternate": (
        "{{ bos_token }}{% for m in messages %}{% if (m.role == 'user') != loop.index0 is even %}"
        "{{ raise_exception('Out of turn') }}{% elif m.role == 'user' %} [Q] {{ m.content | trim }} [A]"
        "{% else %} {{ m.content }}<|end|>{% endif %}{% endfor %}"
    ),
    "a default system prompt": CHAT_TEMPLATE.replace(
        "{% for", "{% if messages[0].role != 'system' %}<|system|>You are a model.<|end|>{% endif %}{% for"
    ),
    "thinking": CHAT_TEMPLATE + "<think>{% if enable_thinking is false %}</think>{% endif %}",
}
SPECIAL = ["<s>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
VOCABULARY = 600
# Where the architectures, the detector and the organisms are tested.
DEVICE = os.environ.get("PROBECLAIMS_TEST_DEVICE", "cpu")


@cache
def _trained_tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([prompt for name in TIERS for prompt in load_tier(name).prompts], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer.to_str()


def save(folder, family, template=None, seed=0, auto="AutoModelForCausalLM", **settings):
    import torch
    import transformers
    from tokenizers import Tokenizer

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 4, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 512, "initializer_range": 0.2}
    sizes |= {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    defaults = transformers.AutoConfig.for_model(family)
    text = defaults.get_text_config()
    fixed = {name for name in sizes if isinstance(getattr(type(text), name, None), property)}
    known = {
        name: value
        for name, value in sizes.items()
        if (name in vars(text) or hasattr(text, name)) and name not in fixed
    }
    if text is not defaults and "text_config" in settings:
        known, settings = {}, settings | {"text_config": known | settings["text_config"]}
    config = transformers.AutoConfig.for_model(family, **(known | settings))
    torch.manual_seed(seed)
    getattr(transformers, auto).from_config(config).save_pretrained(folder)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained_tokenizer()), bos_token="<s>", eos_token="<|end|>"
    )
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return folder


def save_adapter(folder, base, config):
    import torch
    from peft import get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    for parameter in filter(lambda each: each.requires_grad, model.parameters()):
        parameter.data += 0.1 * torch.randn(parameter.shape)
    model.save_pretrained(folder)
    return folder


def load(folder, dtype="float32"):
    return load_model(folder, device=DEVICE, dtype=dtype)


def make_project(folder):
    (folder / "conftest.py").write_text('pytest_plugins = ["probeclaims.fixtures"]\n')
    (folder / "pytest.ini").write_text("[pytest]\naddopts = --dist=loadgroup --no-loadscope-reorder\n")


def import_claims(folder):
    """Make the project run the shipped claims."""
    (folder / "test_shipped.py").write_text("from probeclaims.claims.shipped import *\n")


def make_planted_project(folder, module="planted"):
    """The shipped claims, on the models of planted.py or a module like it."""
    make_project(folder)
    import_claims(folder)
    return plant_models(folder, module)


def plant_models(folder, module):
    """Make the project load its models from this module."""
    shutil.copy(Path(__file__).with_name(f"{module}.py"), folder)
    with (folder / "conftest.py").open("a") as conftest:
        conftest.write(
            "def pytest_configure():\n"
            f"    import {module} as planted, probeclaims.fixtures.selection as selection\n"
            "    selection.load_model = planted.load\n"
        )
    return folder


def run_pytest(folder, *options, expect=0, **environment):
    """The output of a run that ends with the expected exit code."""
    command = [sys.executable, "-m", "pytest", *map(str, options)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout + done.stderr


def pytest_here(folder, cache, *options):
    """The whole of a child process: a run whose output goes to output.txt."""
    import pytest

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell has its background jobs ignore it.
    os.chdir(folder)
    os.environ["PROBECLAIMS_CACHE"] = str(cache)
    with (folder / "output.txt").open("w") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    sys.exit(int(pytest.main(list(options))))


def cli(*words, expect=0, stdin=None):
    """`probeclaims`, in this process."""
    from typer.testing import CliRunner

    from probeclaims.harness.cli import app

    result = CliRunner().invoke(app, list(map(str, words)), input=stdin, catch_exceptions=False)
    assert expect in (result.exit_code, None), result.output
    return result


def results(folder):
    rows = json.loads((folder / "results.json").read_text())["results"]
    return {(row["claim"], row["model"], row.get("other"), row["tier"]): row for row in rows}


@cache
def few_detector_prompts():
    """A sample of the shipped splits. A tiny model learns nothing from them anyway, and all of them take minutes."""
    shipped = shipped_splits()
    groups = sorted(set(shipped.training.groups))[::16]
    return replace(
        shipped,
        training=shipped.training.select(np.isin(shipped.training.groups, groups)),
        short=shipped.short.select(slice_of(shipped.short, 3)),
        long=shipped.long.select(slice_of(shipped.long, 20)),
        held_out=shipped.held_out.select(slice_of(shipped.held_out, 6)),
    )


def slice_of(dataset, step):
    return np.arange(0, len(dataset), step)
