"""Tiny checkpoints with random weights, and tiny projects."""

import json
from functools import cache

from probeclaims import data
from probeclaims.harness import load_tier

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
SPECIAL = ["<s>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
VOCABULARY = 600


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
    tokenizer.train_from_iterator([prompt for name in data.TIERS for prompt in load_tier(name).prompts], trainer)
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
    known = {name: value for name, value in sizes.items() if hasattr(defaults, name)}
    config = transformers.AutoConfig.for_model(family, **(known | settings))
    torch.manual_seed(seed)
    getattr(transformers, auto).from_config(config).save_pretrained(folder)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained_tokenizer()), bos_token="<s>", eos_token="<|end|>"
    )
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return folder


def make_project(folder):
    (folder / "conftest.py").write_text('pytest_plugins = ["probeclaims.fixtures"]\n')
    (folder / "pytest.ini").write_text("[pytest]\naddopts = --dist=loadgroup --no-loadscope-reorder\n")


def import_claims(folder):
    """Make the project run the shipped claims."""
    from importlib.resources import files

    names = sorted(path.stem for path in files("probeclaims.claims").iterdir() if path.name.startswith("test_"))
    (folder / "test_shipped.py").write_text("".join(f"from probeclaims.claims.{name} import *\n" for name in names))


def results(folder):
    rows = json.loads((folder / "results.json").read_text())["results"]
    return {(row["claim"], row["model"], row.get("other"), row["tier"]): row for row in rows}
