"""Prompts that share a 30,000-token system prompt, scored together and one at a time, from an empty cache.

The model is tiny, so that its weights hide nothing of what the length costs.
"""

import sys

from .random_models import save_random
from .timing import Options, empty_cache, run

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"vocab_size": 2000, "max_position_embeddings": 32768}
SCORE = """
import sys
from probeclaims.harness import load_model

model, count, together = load_model(sys.argv[1], device="cpu"), int(sys.argv[2]), sys.argv[3] == "together"
system = {"role": "system", "content": " you" * 30_000}
prompts = [[system, {"role": "user", "content": f"What is {row} times 7?"}] for row in range(count)]
assert 30_000 < len(model.tokenize(prompts[0])) < 30_100
for batch in [prompts] if together else [[prompt] for prompt in prompts]:
    model.activations(batch)
"""


def main(_: Options) -> None:
    for count in (2, 16):
        for way in ("together", "apart"):
            with empty_cache() as scratch:
                seconds, peak = run([sys.executable, "-c", SCORE, save_random(scratch / "model", SIZES), count, way])
                print(f"{count:2} prompts, {way:8} {seconds:6.1f} s {peak:5.2f} GB", flush=True)
