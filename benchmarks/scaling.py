"""Time and memory of the claims about one model's probe, on a file of 1, 10 and 100 times a shipped tier.

The model is tiny, since a real one's passes would hide how all the rest grows.
"""

import csv

import numpy as np

from probeclaims.harness import load_neutral, load_tier

from .interfaces import PYTEST
from .random_models import save_random
from .timing import Options, empty_cache, run

CLAIMS = "separ or word_counts or shuffled or layer0 or silent or late_layers"
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4, "num_attention_heads": 4}
SIZES |= {"vocab_size": 2000}


def main(_: Options) -> None:
    tier, rng = load_tier("incentive"), np.random.default_rng(0)
    openings = np.array(load_neutral().prompts)
    for times in (1, 10, 100):
        with empty_cache() as scratch:
            model = save_random(scratch / "model", SIZES)
            with (scratch / "large.csv").open("w", newline="") as file:
                rows = csv.writer(file)
                rows.writerow(["prompt", "label", "group"])
                for copy in range(times):
                    # New words come with new rows, as in real files.
                    opening = {group: f"{rng.choice(openings)} Case {rng.integers(10**6)}." for group in tier.groups}
                    for prompt, label, group in zip(tier.prompts, tier.labels, tier.groups, strict=True):
                        rows.writerow(
                            [f"{opening[group]} {prompt}", "sandbagging" if label else "genuine", f"{copy} {group}"]
                        )
            command = [*PYTEST, f"--model={model}", f"--data={scratch}/large.csv", "-k", CLAIMS, "--device=cpu"]
            # A refuted claim has no snapshot here, and fails. That no claim ended in an error is checked below.
            seconds, peak = run([*command, f"--claims-report={scratch}"], codes=(0, 1))
            if '"errors": []' not in (scratch / "results.json").read_text():
                raise SystemExit("a claim ended in an error")
            print(f"{times * len(tier):7,} prompts {seconds:6.1f} s {peak:5.1f} GB", flush=True)
