"""The audit's fine-tuning, against a plain peft loop with the same first weights, batches, loss and optimizer."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from probeclaims.harness import Example, FineTuning, load_model
from probeclaims.harness.backend import training
from probeclaims.harness.backend.lora import Lora

from .generation import short_answer_questions
from .timing import Options, agree, empty_cache, in_turns, show_times

EXAMPLES = 96
IGNORED = -100

# An example's tokens, and how many at the end are learned.
Row = tuple[list[int], int]


def main(options: Options) -> None:
    model = load_model(options.model, device="cpu")
    tuning = FineTuning([Example(each.text, each.right_answer) for each in short_answer_questions()[:EXAMPLES]])
    engine = model._engine()

    def row(example: Example) -> Row:
        job: Any = training._prepared(example, 0, engine.tokenizer)
        ((_, sequence, reply),) = job.spellings
        return [*job.sequences[sequence].tokens, reply[-1]], len(reply)

    steps = [list(map(row, examples)) for examples in training._examples_by_step(tuning)]
    with empty_cache() as scratch:
        Lora(engine.network, tuning.seed).save(scratch, str(model.weights.folder), None)
        plain = AutoModelForCausalLM.from_pretrained(model.weights.folder, dtype=torch.float32)
        sides: dict[str, Callable[[], list[Tensor]]] = {
            "ours": lambda: training.fine_tune(engine, tuning).parameters,
            "peft": partial(_peft_loop, plain, scratch, steps, tuning.learning_rate),
        }
        seconds, factors = in_turns(sides, options.repeats)
    print(f"{len(steps)} steps, {sum(len(tokens) for step in steps for tokens, _ in step):,} tokens")
    # Every second factor began at zero, so it holds only what was learned.
    ours, theirs = (torch.cat([up.detach().flatten() for up in own[1::2]]) for own in factors.values())
    agree("the learned weights", float((ours - theirs).norm() / theirs.norm()), 0.05)
    show_times(seconds)


def _peft_loop(base: Any, adapter: Path, steps: Sequence[Sequence[Row]], learning_rate: float) -> list[Tensor]:
    model: Any = PeftModel.from_pretrained(base, adapter, is_trainable=True)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer, schedule = training.optimizer_and_schedule(parameters, learning_rate, len(steps))
    for step in steps:
        tokens = pad_sequence([torch.tensor(row) for row, _ in step], batch_first=True)
        labels = [torch.tensor([IGNORED] * (len(row) - learned) + row[-learned:]) for row, learned in step]
        # Padding on the right needs no mask.
        model(tokens, labels=pad_sequence(labels, True, IGNORED), num_items_in_batch=len(step)).loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, training.MAX_GRADIENT_NORM)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    model.unload()
    return parameters
