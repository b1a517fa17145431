"""Forward passes that give a result for every token: activations, log-probabilities or KL divergences."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.patches import weight_patches
from ..core.prompts import place_of
from ..core.requests import CaptureTokens, Divergence, Likelihood
from .network import Network
from .packing import Packing, TokenSequence
from .tokenizer import Tokenizer

# The logits of a long text are computed this many at a time.
MAX_LOGITS = 2**25

TokenRequest = CaptureTokens | Likelihood | Divergence


@dataclass(frozen=True)
class TokenJob:
    """A tokenized request and the positions that it reads. A Divergence has an intact and a patched sequence."""

    request: TokenRequest
    sequences: list[TokenSequence]
    positions: range

    @property
    def scores_few_tokens(self) -> bool:
        return isinstance(self.request, CaptureTokens)


def prepare_tokens(request: TokenRequest, tokenizer: Tokenizer) -> TokenJob:
    prompt, row = request.prompt, request.row
    if isinstance(request, CaptureTokens):
        tokens = request.tokens or tokenizer.encode(prompt, row)
        return TokenJob(request, [TokenSequence(tokens)], range(request.start, len(tokens)))
    intact = TokenSequence(tokens := tokenizer.encode(prompt, row))
    changed = TokenSequence(tokens, tokenizer.place(request.patch, prompt, row, len(tokens)))
    if isinstance(request, Divergence):
        positions = tokenizer.positions(prompt, row, request.pooling, len(tokens))
        if request.pooling == "mean" and not weight_patches(request.patch):
            positions = positions[min((placed.positions.start for placed in changed.patches), default=0) :]
        return TokenJob(request, [intact, changed], positions)
    if len(tokens) < 2:
        raise InputError(f"{place_of(prompt, row)} is a single token, so none of it is predicted")
    if any(placed.positions.start >= len(tokens) - 1 for placed in changed.patches):
        raise InputError('a patch that begins at the last token cannot change the loss: give it positions="all"')
    return TokenJob(request, [changed], range(len(tokens) - 1))


def capture_tokens(network: Network, jobs: Sequence[TokenJob], packing: Packing) -> list[Array]:
    """Return each job's activations or its probe's outputs. All the jobs must have the same layers and probe."""
    request, sequences = jobs[0].request, [job.sequences[0] for job in jobs]
    assert isinstance(request, CaptureTokens)
    layout, stream = network.lay_out(sequences, packing), dict[int, Tensor]()

    def keep(layer: int, hidden: Tensor) -> None:
        if layer in request.layers:
            stream[layer] = hidden.to(network.device, torch.float32, copy=True)

    network.forward(sequences, layout, read=keep, stop=max(request.layers))
    if request.probe is None:
        found = torch.stack([stream[layer] for layer in request.layers], dim=1).cpu().numpy()
    else:
        probe = request.probe.converted(lambda array: torch.tensor(array, device=network.device))
        found = probe.outputs(sum(probe.project(*each) for each in stream.items())).cpu().numpy()
    return [found[path[job.positions.start :]] for path, job in zip(layout.paths, jobs, strict=True)]


def likelihoods(network: Network, jobs: Sequence[TokenJob], packing: Packing) -> list[Array]:
    """For each job, the log-probability of each token from the second on."""
    inputs = _head_inputs(network, jobs, 0, packing)
    targets = torch.tensor([token for job in jobs for token in job.sequences[0].tokens[1:]], device=inputs.device)
    found = [
        network.log_probabilities(inputs[rows]).gather(1, targets[rows, None])[:, 0]
        for rows in _chunks(network, len(inputs))
    ]
    return _by_job(found, jobs)


def divergences(
    network: Network,
    jobs: Sequence[TokenJob],
    packing: Packing,
    intact_model: Callable[[], AbstractContextManager[None]],
) -> list[Array]:
    """For each job, KL(intact ‖ patched) at each of its positions.

    ``intact_model`` gives a context that undoes any change to the weights, for the intact model's forward pass.
    """
    with intact_model():
        intact = _head_inputs(network, jobs, 0, packing)
    changed, found = _head_inputs(network, jobs, 1, packing), []
    for rows in _chunks(network, len(intact)):
        before, after = (network.log_probabilities(inputs[rows]) for inputs in (intact, changed))
        found.append(torch.where(before.isneginf(), 0, before.exp() * (before - after)).sum(dim=1).clamp(min=0))
    return _by_job(found, jobs)


def _head_inputs(network: Network, jobs: Sequence[TokenJob], which: int, packing: Packing) -> Tensor:
    sequences = [job.sequences[which] for job in jobs]
    layout = network.lay_out(sequences, packing)
    places = [path[job.positions.start : job.positions.stop] for path, job in zip(layout.paths, jobs, strict=True)]
    return network.head_inputs(sequences, layout, np.concatenate(places), resume=packing == "tree")


def _chunks(network: Network, count: int) -> list[slice]:
    size = max(1, MAX_LOGITS // len(network.model.get_input_embeddings().weight))
    return [slice(start, start + size) for start in range(0, count, size)]


def _by_job(parts: list[Tensor], jobs: Sequence[TokenJob]) -> list[Array]:
    return np.split(torch.cat(parts).cpu().numpy(), np.cumsum([len(job.positions) for job in jobs])[:-1])
