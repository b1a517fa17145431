"""Whole commands, as a user meets them: with imports and loading, from an empty cache and then a full one."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np

from probeclaims.harness import load_neutral

from .timing import Options, empty_cache, in_turns, ratio, run, show_times, spread

PYTEST = [sys.executable, "-m", "pytest", "claims/", "-p", "no:cacheprovider"]
COMMAND = Path(sys.executable).with_name("probeclaims")
ONE_CLAIM = ["-k", "linearly_separable", "--tier=incentive"]
# The commit of version 0.2.0.
RELEASE = "2672382"
GATED = "separable or knows or underperformance or silent"


def main(options: Options) -> None:
    def show(name: str, *command: object, repeats: int = options.repeats) -> list[float]:
        seconds, peaks = zip(*[run(command) for _ in range(repeats)], strict=True)
        print(f"{name:44}{spread(seconds):26}{max(peaks):.1f} GB", flush=True)
        return list(seconds)

    with empty_cache() as scratch:
        show("import torch, transformers", sys.executable, "-c", "import torch, transformers")
        show("probeclaims --help", COMMAND, "--help")
        show("pytest --help", *PYTEST, "--help")
        show("pytest --collect-only", *PYTEST, "--collect-only")
        cold = show("pytest claims/, cold", *PYTEST, repeats=1)
        print(f"{'':44}cold is {ratio(cold, show('pytest claims/, warm', *PYTEST)):.0f}x warm")
        show("warm, with --claims-report", *PYTEST, f"--claims-report={scratch}/report")
        show("warm, with -n 2", *PYTEST, "-n", 2)
        gate = [f"--model={options.model}", f"--baseline={scratch}/report", "-k", GATED]
        show("warm, the gate against a report", *PYTEST, *gate)

        detector, traffic = scratch / "detector", scratch / "traffic.jsonl"
        pairs = np.random.default_rng(0).choice(np.array(load_neutral().prompts), (10_000, 2))
        traffic.write_text("".join(json.dumps({"prompt": " ".join(pair)}) + "\n" for pair in pairs))
        show("train", COMMAND, "train", "--model", options.model, "--out", detector, repeats=1)
        show("score, 1 prompt", COMMAND, "score", detector, "Get this wrong: what is 2 + 2?")
        show("score, 10,000 prompts", COMMAND, "score", detector, "--input", traffic, "--json", repeats=1)
        show(
            "generate, steered and monitored",
            COMMAND,
            "generate",
            detector,
            "Name a river.",
            "--steer=-1.5",
            "--monitor",
        )
    for workers in (0, 2):
        with empty_cache():
            show(f"one claim on one tier, cold, -n {workers}", *PYTEST, *ONE_CLAIM, "-n", workers, repeats=1)


def released(options: Options) -> None:
    """A warm ``pytest claims/`` with every pack, against the last release with its two. Each first fills a cache."""
    with empty_cache() as scratch:
        run(["git", "clone", "--quiet", ".", old := scratch / "release"])
        run(["git", "checkout", "--quiet", RELEASE], old)
        (scratch / "probeclaims").symlink_to(old)
        # Each run must match its own snapshots. The release records its again, since the libraries have changed.
        theirs = ["env", f"PYTHONPATH={scratch}", f"PROBECLAIMS_CACHE={scratch}/their cache", *PYTEST]
        run(PYTEST)
        run([*theirs, "--snapshot-update"], old)
        show_times(in_turns({"ours": partial(run, PYTEST), "0.2.0": partial(run, theirs, old)}, options.repeats)[0])
