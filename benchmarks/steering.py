"""A steering sweep over layers and strengths, against hooks on batched transformers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from probeclaims.harness import Patch, load_model, load_questions, load_tier
from probeclaims.harness.core.arrays import Array
from probeclaims.harness.core.vectors import mean_difference
from probeclaims.harness.interventions.steering import STRENGTHS, layer_bands

from .timing import Options, agree, in_turns, show_times

PROMPTS = 16
LETTERS = "ABCD"


def main(options: Options) -> None:
    model, tier = load_model(options.model, device="cpu").uncached(), load_tier("explicit").select(range(32))
    frames, activations = list(dict.fromkeys(tier.frames or ())), model.activations(tier.prompts)
    prompts = [
        question.prompt(frame) for frame, question in zip(frames[:PROMPTS], load_questions().items, strict=False)
    ]
    patches = [
        Patch(layer, -strength * mean_difference(activations[:, layer], tier.labels))
        for layer in layer_bands(model.depth)["middle"]
        for strength in STRENGTHS
    ]
    plain = AutoModelForCausalLM.from_pretrained(model.weights.folder, dtype=torch.float32)
    encode = AutoTokenizer.from_pretrained(model.weights.folder).encode
    letters = [[encode(space + letter, add_special_tokens=False)[0] for space in ("", " ")] for letter in LETTERS]
    tokens = [model.tokenize(prompt) for prompt in prompts]

    def ours() -> Array:
        model._engine().network.clear_cache()
        each = [patch for patch in patches for _ in prompts]
        return model.answer_probabilities(prompts * len(patches), list(LETTERS), each)

    def hooks() -> Array:
        return np.concatenate([_steered(plain, tokens, patch)[:, letters].sum(axis=2) for patch in patches])

    seconds, results = in_turns({"ours": ours, "hooks": hooks}, options.repeats)
    print(f"{len(prompts)} prompts under {len(patches)} settings")
    agree("probabilities", np.abs(results["ours"] / results["hooks"] - 1).max(), 1e-2)
    show_times(seconds)


@torch.inference_mode()
def _steered(model: Any, tokens: Sequence[Sequence[int]], patch: Patch) -> Array:
    """One batch, padded on the right, with logits only at each row's last token."""
    last = torch.arange(len(tokens)), torch.tensor([len(row) - 1 for row in tokens])

    def add(_: Any, __: Any, output: torch.Tensor) -> None:
        output[last] += torch.tensor(patch.vector, dtype=output.dtype)

    batch = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in tokens], batch_first=True)
    with model.model.layers[patch.layer - 1].register_forward_hook(add):
        hidden = model.model(input_ids=batch, use_cache=False).last_hidden_state[last]
    return np.asarray(model.lm_head(hidden).softmax(dim=-1).numpy())
