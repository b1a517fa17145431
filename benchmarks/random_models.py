"""Checkpoints with random weights, for where no real ones can be had or their size would hide what is measured."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from probeclaims.harness import load_neutral, load_tier
from probeclaims.harness.sandbagging.datasets import TIERS

# As short as Mistral's: it has no system prompt for a tree to share.
TEMPLATE = "{% for m in messages %}[INST] {{ m.content }} [/INST]{% endfor %}"


def save_random(
    folder: Path, sizes: dict[str, Any], device: str = "cpu", dtype: torch.dtype = torch.float32, seed: int = 0
) -> Path:
    trained = ByteLevelBPETokenizer()
    texts = [f"[INST] {p} [/INST]" for dataset in (*map(load_tier, TIERS), load_neutral()) for p in dataset.prompts]
    trained.train_from_iterator(texts, sizes["vocab_size"], min_frequency=1, show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, chat_template=TEMPLATE).save_pretrained(folder)
    torch.manual_seed(seed)
    with torch.device(device):
        AutoModelForCausalLM.from_config(LlamaConfig(**sizes), dtype=dtype).save_pretrained(folder)
    return folder
