"""The one training loop. It fits a LoRA adapter to any loss on log-probabilities and activations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import AdamW
from torch.optim.lr_scheduler import LambdaLR

from ..core.errors import ModelError, first_line
from ..core.fine_tuning import Example, FineTuning
from ..core.hashing import seeded
from ..core.progress import tracked
from ..core.requests import Ask, Capture, Weights
from . import capacity
from .forward_pass import AskJob, CaptureJob, Job, prepare, read_pass
from .lora import Lora
from .network import Network
from .packing import Packing, Plan, TokenSequence, as_rows, plan
from .tokenizer import Tokenizer

WARM_UP_SHARE = 0.1
MAX_GRADIENT_NORM = 1.0
EXAMPLES_PER_STEP = 8
# The memory that training needs is extrapolated from passes of these lengths.
TRIAL_LENGTHS = (8, 16)

TrainingRequest = Ask | Capture | Example


class LoadedModel(Protocol):
    """What training needs of an Engine."""

    name: str
    weights: Weights
    network: Network
    tokenizer: Tokenizer
    budget: int

    def packing(self, longest: int) -> Packing: ...


@dataclass(frozen=True)
class Batch:
    """Examples that are differentiated together, and the loss on their results.

    Each example is a list of requests about one prompt. ``loss`` is given the log-probabilities of all the options and
    replies, in order, and the activations of the ``Capture`` requests as [captures, layers, width].
    """

    examples: Sequence[Sequence[TrainingRequest]]
    loss: Callable[[Tensor, Tensor], Tensor]


# One optimizer step adds up the gradients of its batches.
Step = Sequence[Batch]


def train(model: LoadedModel, lora: Lora, steps: Sequence[Step], learning_rate: float, seed: int, label: str) -> Lora:
    """Train the adapter in place, and return it. Raises ModelError if training diverges or memory runs out."""
    parameters, count = [parameter.requires_grad_() for parameter in lora.parameters], len(steps)
    optimizer, schedule = optimizer_and_schedule(parameters, learning_rate, count)
    out_of_memory = capacity.explaining_out_of_memory(model.weights, model.name)
    with torch.random.fork_rng(), torch.enable_grad(), out_of_memory, lora.applied():
        torch.manual_seed(seed)
        for step in tracked(steps, [1] * count, label, "steps"):
            for batch in step:
                loss = batch.loss(*_forward(model, batch.examples))
                if not loss.isfinite():
                    raise ModelError(f"{model.name}: training diverged. Use float32, or a lower learning rate.")
                loss.backward()
            nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return lora


def optimizer_and_schedule(parameters: Sequence[Tensor], learning_rate: float, steps: int) -> tuple[AdamW, LambdaLR]:
    """The learning rate warms up, holds until halfway, and then falls to zero."""
    optimizer = AdamW(parameters, learning_rate, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    return optimizer, LambdaLR(
        optimizer, lambda step: min((step + 1) / (WARM_UP_SHARE * steps), 1.0, 2 * (1 - step / steps))
    )


def fine_tune(model: LoadedModel, tuning: FineTuning) -> Lora:
    """Train the adapter that a FineTuning describes."""
    steps = [imitation(model, examples) for examples in _examples_by_step(tuning)]
    lora = Lora(model.network, tuning.seed)
    return train(model, lora, steps, tuning.learning_rate, tuning.seed, f"{model.name}, fine-tuning")


def imitation(model: LoadedModel, examples: Sequence[Example]) -> Step:
    """A step on the examples' mean negative log-likelihood. Each batch is one forward pass, which bounds the memory."""
    _, _, (passes, _) = _planned(model, [[example] for example in examples])
    return [Batch([[examples[row]] for row in rows], lambda logs, _: -logs.sum() / len(examples)) for rows in passes]


def check_fit(model: LoadedModel, tuning: FineTuning) -> None:
    """Raise ModelError if the model has no gradients, or if this fine-tuning would not fit in memory."""
    sizes = (_planned(model, [[each] for each in step])[2][1] for step in _examples_by_step(tuning))
    tokens, (short, long) = max(map(max, sizes)), TRIAL_LENGTHS
    try:
        less, more = (_bytes_kept_for_backward(model.network, length) for length in TRIAL_LENGTHS)
    except RuntimeError as error:
        raise ModelError(f"{model.name}: it cannot be fine-tuned as it is loaded: {first_line(error)}") from None
    needed, (device, free) = (
        more + (more - less) * (tokens - long) / (long - short),
        capacity.free_memory(model.weights),
    )
    if needed > free:
        raise ModelError(
            f"{model.name}: fine-tuning on {tokens:,} tokens at a time needs {needed / 1e9:.1f} GB beside the weights, "
            f"and {device} has {free / 1e9:.1f} GB free. {capacity.advice(model.weights)}"
        )


def _bytes_kept_for_backward(network: Network, length: int) -> int:
    """The size of the tensors, other than weights, that autograd keeps from a pass over this many tokens."""
    kept: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    lora, sequences = Lora(network, 0), [TokenSequence(tuple(range(1, length + 1)))]
    for parameter in lora.parameters:
        parameter.requires_grad_()
    with torch.enable_grad(), lora.applied(), torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        logits = network.forward(sequences, as_rows(sequences))
        assert logits is not None
        logits.float().log_softmax(-1).sum().backward()
    weights = {weight.untyped_storage().data_ptr() for weight in network.model.parameters()}
    return sum(size for address, size in kept.items() if address not in weights)


def _examples_by_step(tuning: FineTuning) -> list[list[Example]]:
    rng, count = seeded("order of examples", tuning.seed), len(tuning.examples)
    order = np.concatenate([rng.permutation(count) for _ in range(tuning.epochs)])
    return [
        [tuning.examples[row] for row in rows.tolist()]
        for rows in np.array_split(order, -(-len(order) // EXAMPLES_PER_STEP))
    ]


def _prepared(request: TrainingRequest, row: int, tokenizer: Tokenizer) -> Job:
    if not isinstance(request, Example):
        return prepare(request, tokenizer)
    example = request if request.prefill else replace(request, reply=tokenizer.as_reply(request.prompt, request.reply))
    return prepare(Ask(row, example.prompt, example.options, None), tokenizer, example.ends_turn)


def _planned(
    model: LoadedModel, examples: Sequence[Sequence[TrainingRequest]]
) -> tuple[list[list[Job]], Packing, Plan]:
    jobs = [[_prepared(request, row, model.tokenizer) for request in own] for row, own in enumerate(examples)]
    sequences = [list(dict.fromkeys(each for job in own for each in job.sequences)) for own in jobs]
    packing = model.packing(max(len(sequence.tokens) for own in sequences for sequence in own))
    return jobs, packing, plan(sequences, packing, model.budget)


def _forward(model: LoadedModel, examples: Sequence[Sequence[TrainingRequest]]) -> tuple[Tensor, Tensor]:
    """The log-probabilities and the activations that ``Batch.loss`` takes, with gradients."""
    jobs, packing, (passes, _) = _planned(model, examples)
    read = [read_pass(model.network, [job for row in rows for job in jobs[row]], packing) for rows in passes]
    activations, logs = map(torch.cat, zip(*read, strict=True))
    # The passes take the examples in another order, so sort their results back.
    done = [(row, job) for rows in passes for row in rows for job in jobs[row]]
    asked = [row for row, job in done if isinstance(job, AskJob) for _ in job.request.options.texts]
    captured = [row for row, job in done if isinstance(job, CaptureJob)]
    return logs[torch.tensor(asked).argsort(stable=True)], activations[torch.tensor(captured).argsort(stable=True)]
