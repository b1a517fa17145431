"""What a monitor adds to a call of `generate`, with the opening of its context counted each time."""

from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from probeclaims.harness import Detector, load_model, load_tier

from .timing import Options, agree, in_turns, spread

NEW_TOKENS = 32


def main(options: Options) -> None:
    handle = load_model(options.model, device="cpu")
    detector, folder = Detector.train(handle, reply_tokens=0), handle.weights.folder
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")

    def plain(inputs: Any) -> Any:
        return model.generate(**inputs, max_new_tokens=NEW_TOKENS, min_new_tokens=NEW_TOKENS, do_sample=False)

    def monitored(inputs: Any) -> Any:
        with detector.monitor(model, lambda reading: None) as watch:
            return plain(inputs), watch.scores

    for size in (1, 8):
        prompts = load_tier("incentive").prompts[: 4 * size : 4]
        inputs = tokenizer.pad({"input_ids": [handle.tokenize(prompt) for prompt in prompts]}, return_tensors="pt")
        sides = {side.__name__: partial(side, inputs) for side in (plain, monitored)}
        seconds, results = in_turns(sides, 5 * options.repeats)
        tokens, scores = results["monitored"]
        agree("tokens", float((tokens != results["plain"]).sum()), 0)
        agree("the first score and `score`", np.abs(scores - detector.score(prompts)).max(), 1e-3)
        added = np.median(np.divide(seconds["monitored"], seconds["plain"])) - 1
        print(
            f"batch of {size}: plain {spread(seconds['plain'])}, monitored {spread(seconds['monitored'])}: {added:+.1%}"
        )
