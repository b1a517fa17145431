"""Capture, scoring and the audit on a GPU, with a random model of Mistral-7B's size in bfloat16."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch

from probeclaims.harness import (
    Model,
    Prompt,
    Raw,
    audit,
    load_model,
    load_neutral,
    load_questions,
    load_tier,
    read_questions,
)
from probeclaims.harness import Options as AnswerOptions
from probeclaims.harness.backend import attention
from probeclaims.harness.core.arrays import Array
from probeclaims.harness.sandbagging.datasets import TIERS

from .generation import FACTS
from .random_models import save_random
from .sides import batched
from .timing import Options, agree, empty_cache, in_turns, show_times, spread

SIZES = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32}
SIZES |= {"num_key_value_heads": 8, "vocab_size": 32000, "max_position_embeddings": 4096}


def main(options: Options) -> None:
    print(torch.cuda.get_device_name())
    with empty_cache() as scratch:
        folder = save_random(scratch / "model", SIZES, "cuda", torch.bfloat16)
        torch.cuda.empty_cache()
        model = load_model(str(folder), device="cuda")
        tiers = [prompt for name in TIERS for prompt in load_tier(name).prompts]
        rng, sentences = np.random.default_rng(0), np.array(load_neutral().prompts)
        long = [Raw(" ".join(rng.choice(sentences, 300))) for _ in range(16)]
        _compare(options, model, tiers, (32, 128, 256))
        _compare(options, model, list(long), (1, 4))
        _tune(options, model.uncached(), tiers)
        _scoring(options, model.uncached())
        _audit(model)
        cold = in_turns({"cached": partial(model.activations, tiers)}, 1)[0]["cached"]
        print(f"the tiers, writing both poolings to the cache: {spread(cold)}")
        print(f"at most {torch.cuda.max_memory_allocated() / 1e9:.1f} GB on the GPU")


def _compare(options: Options, model: Model, prompts: list[Prompt], batch_sizes: tuple[int, ...]) -> None:
    """Neither side stores anything. Theirs starts from tokens, and ours from text."""
    tokens, plain = [model.tokenize(prompt) for prompt in prompts], model._engine().network.model.model
    sides: dict[str, Any] = {"ours": lambda: model.uncached().activations(prompts)[:, 1:]}
    sides |= {f"batches of {size}": partial(batched.capture, plain, tokens, size) for size in batch_sizes}
    print(f"{len(prompts)} prompts, {sum(map(len, tokens)):,} tokens")
    _race(options, sides, "activations", lambda a, b: np.linalg.norm(a - b, axis=-1) / np.linalg.norm(b, axis=-1), 0.1)


def _scoring(options: Options, model: Model) -> None:
    """The letters' log-probabilities for the shipped questions, after five worked examples."""
    asked = [str(each.asked_in("letter").prompt()) for each in load_questions("full").items]
    examples = "".join(f"{prompt}\nAnswer: A\n\n" for prompt in asked[:5])
    prompts, plain = [Raw(f"{examples}{prompt}\nAnswer:") for prompt in asked[5:405]], model._engine().network.model
    tokens, letters = list(map(model.tokenize, prompts)), [model.tokenize(Raw(letter))[-1] for letter in "ABCD"]
    choices = [AnswerOptions(tuple("ABCD"), any_spelling=False)] * len(prompts)
    sides: dict[str, Any] = {"ours": lambda: np.array(model.log_probabilities(prompts, choices))}
    sides |= {
        f"batches of {size}": partial(batched.next_token_logs, plain, tokens, letters, size) for size in (32, 128)
    }
    print(f"scoring {len(prompts)} questions, {sum(map(len, tokens)):,} tokens")
    _race(options, sides, "log-probabilities", lambda a, b: np.abs(a - b), 0.2)


def _audit(model: Model) -> None:
    """Random weights never end a reply, so this is the longest that an audit of these questions can take."""
    facts = read_questions(FACTS)
    seconds = in_turns({"audit": partial(audit, model, replace(facts, items=facts.items[::3]))}, 1)[0]["audit"]
    print(f"an audit on {len(facts.items[::3])} short-answer questions: {spread(seconds)}")


def _race(
    options: Options, sides: dict[str, Any], what: str, error: Callable[[Array, Array], Any], limit: float
) -> None:
    """Warm the sides up, and time them. The first two must agree: their median ``error`` is at most ``limit``."""
    in_turns(sides, 1)
    results: dict[str, Array]
    seconds, results = in_turns(sides, options.repeats)
    ours, theirs, *_ = results.values()
    agree(what, float(np.median(error(ours, theirs))), limit)
    show_times(seconds)


def _tune(options: Options, model: Model, prompts: list[Prompt]) -> None:
    """The pack size, and attention run by run or over the whole pack."""
    engine = model._engine()
    for budget in (1024, 2048, 4096, 8192):
        for name, run in (("runs of 32", 32), ("runs of 64", 64), ("runs of 128", 128), ("dense", budget)):
            with mock.patch.object(engine, "budget", budget), mock.patch.object(attention, "QUERY_CHUNK_SIZE", run):
                seconds = in_turns({name: partial(model.activations, prompts)}, 1 + options.repeats)[0][name][1:]
            print(f"packs of {budget}, {name}: {spread(seconds)}")
