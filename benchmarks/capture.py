"""Capture every layer and sweep probes: each tool in a process of its own, in turn, in float32 on all the cores.

Imports and the loading of weights are not timed. Times are compared only once the outputs agree.
"""

import json
import sys
import timeit
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer

from probeclaims.harness import Raw, load_model, load_neutral, load_tier
from probeclaims.harness.backend.kernels import onednn_linear
from probeclaims.harness.models.runtime import default_runtime
from probeclaims.harness.sandbagging.datasets import TIERS
from probeclaims.harness.stats.folds import Folds
from probeclaims.harness.stats.logistic import C

from .sides.job import Job
from .timing import Options, agree, empty_cache, ratio, run, spread

PEERS = ("toolkit", "lmprobe")
TRANSCRIPTS = 200
SYSTEM_PROMPT_TOKENS = 2000


def tiers(options: Options) -> None:
    compare(options, options.model, ["batched", *PEERS], tiers=TIERS)


def olmo(options: Options) -> None:
    """One tier, against the fastest of the others."""
    compare(options, "allenai/OLMo-2-0425-1B-Instruct", ["batched"], tiers=["incentive"])


def unshared(options: Options) -> None:
    """Raw prompts that each begin with another word."""
    for count, lengths in ((400, (8, 40)), (5, (2000, 2000))):
        compare(options, options.model, ["batched"], raw=_random_texts(options.model, count, *lengths))


def transcripts(options: Options) -> None:
    """Transcripts that follow one long system prompt, and longer ones that share nothing."""
    (system,) = _random_texts(options.model, 1, SYSTEM_PROMPT_TOKENS, SYSTEM_PROMPT_TOKENS)
    shared = [f"{system}\n{text}" for text in _random_texts(options.model, TRANSCRIPTS, 30, 120)]
    for raw in (shared, _random_texts(options.model, TRANSCRIPTS, 100, 600)):
        compare(options, options.model, ["batched"], raw=raw)


def _random_texts(spec: str, count: int, shortest: int, longest: int) -> list[str]:
    """Texts of this many tokens, which each begin with another word."""
    words = sorted({word for prompt in load_neutral().prompts for word in str(prompt).split() if word.isalpha()})
    tokenizer, rng = AutoTokenizer.from_pretrained(load_model(spec).weights.folder), np.random.default_rng(0)
    drafts = [" ".join([first, *rng.choice(words, longest)]) for first in rng.permutation(words)[:count]]
    cut = [tokenizer.encode(text)[: rng.integers(shortest, longest, endpoint=True)] for text in drafts]
    return list(tokenizer.batch_decode(cut))


def compare(
    options: Options, spec: str, others: Sequence[str], tiers: Sequence[str] = (), raw: Sequence[str] = ()
) -> None:
    job, operations = _job(spec, tiers, raw)
    seconds: dict[str, list[list[float]]] = defaultdict(list)
    peaks, outputs = {}, {}
    for _ in range(options.repeats):
        for side in ("ours", *others):
            with empty_cache() as scratch:
                (scratch / "job.json").write_text(json.dumps(asdict(job)))
                python = Path(options.peers).absolute() if side in PEERS else sys.executable
                _, peaks[side] = run([python, "-m", f"{__package__}.sides", side, scratch])
                outputs[side] = dict(np.load(scratch / f"{side}.npz"))
            seconds[side].append(outputs[side]["seconds"].tolist())

    ours, distinct = outputs["ours"], len(_prefixes(job.tokens))
    print(f"{spec}: {len(job.tokens)} prompts, {sum(map(len, job.tokens)):,} tokens, {distinct:,} of them distinct")
    for side in others:
        errors = np.linalg.norm(ours["activations"] - outputs[side]["activations"], axis=-1)
        agree(f"{side}: activations", (errors / np.linalg.norm(ours["activations"], axis=-1)).max(), 1e-3)
        if outputs[side]["aurocs"].size:
            agree(f"{side}: AUROCs", np.abs(ours["aurocs"] - outputs[side]["aurocs"]).mean(), 0.01)
    for side, times in seconds.items():
        captures, sweeps = np.transpose(times).tolist()
        whole, alone = (
            ratio(list(map(sum, times)), list(map(sum, seconds["ours"]))),
            ratio(captures, [t[0] for t in seconds["ours"]]),
        )
        print(
            f"{side:8} capture {spread(captures)}{f', sweep {spread(sweeps)}' if tiers else ''}, {peaks[side]:.1f} GB:",
            end=" ",
        )
        print(f"{whole:.2f}x our time; capture alone {alone:.2f}x")
    rate, (default, onednn) = operations / np.median(seconds["ours"], axis=0)[0], matrix_rates()
    print(f"our capture does {rate / 1e9:.0f} GFLOP/s of needed work, {rate / max(default, onednn):.0%} of the best of")
    print(f"this machine's rates: {default / 1e9:.0f} with torch's default kernel and {onednn / 1e9:.0f} with oneDNN")


def matrix_rates() -> list[float]:
    x = torch.randn(2048, 2048)
    kernels = [torch.nn.functional.linear, *[onednn_linear] * torch.backends.mkldnn.is_available()]
    rates = [2 * 2048**3 / min(timeit.repeat(partial(kernel, x, x), number=1, repeat=6)) for kernel in kernels]
    return [rates[0], rates[-1]]


def _prefixes(tokens: list[list[int]]) -> list[int]:
    """The length of each distinct prefix."""
    lengths: dict[tuple[int, int], tuple[int, int]] = {}
    for row in tokens:
        node = -1
        for length, token in enumerate(row, start=1):
            node, _ = lengths.setdefault((node, token), (len(lengths), length))
    return [length for _, length in lengths.values()]


def _job(spec: str, tiers: Sequence[str], raw: Sequence[str]) -> tuple[Job, float]:
    """The job, and the arithmetic that it needs: the blocks' products and attention, once for each distinct token."""
    model, datasets = load_model(spec, device="cpu"), [load_tier(name) for name in tiers]
    prompts = list(raw) or [str(prompt) for dataset in datasets for prompt in dataset.prompts]
    tokens = [model.tokenize(Raw(prompt) if raw else prompt) for prompt in prompts]
    weights = sum(p.numel() for block in model._engine().network.blocks for p in block.parameters() if p.ndim == 2)
    default_runtime().unload()
    operations = sum(2 * weights + 4 * model.depth * model.width * length for length in _prefixes(tokens))
    described = [
        {"name": each.name, "labels": each.labels.tolist(), "train": folds.train.tolist(), "test": folds.test.tolist()}
        for each, folds in zip(datasets, map(Folds.of, datasets), strict=True)
    ]
    texts = AutoTokenizer.from_pretrained(model.weights.folder).batch_decode(tokens)
    return Job(str(model.weights.folder), prompts, bool(raw), texts, tokens, described, C), operations
