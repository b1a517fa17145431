"""Requests as strands of tokens, and their results as read from one forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array
from ..models.requests import Ask, Capture
from .layout import Packing, Strand
from .network import Network
from .tokenizer import Tokenizer, Tokens


@dataclass(frozen=True)
class CaptureJob:
    """The mean of one strand's activations, from position ``first`` on."""

    request: Capture
    strands: list[Strand]
    first: int


@dataclass(frozen=True)
class AskJob:
    """``spellings`` holds each one's option, the strand that predicts it, and its tokens."""

    request: Ask
    strands: list[Strand]
    spellings: list[tuple[int, int, Tokens]]


Job = CaptureJob | AskJob


def prepare(request: Capture | Ask, tokenizer: Tokenizer) -> Job:
    prompt, row = request.prompt, request.row
    tokens = tokenizer.encode(prompt, row)
    if isinstance(request, Capture):
        if request.pooling == "response":
            return CaptureJob(request, [Strand(tokens)], tokenizer.response_start(prompt, row))
        return CaptureJob(request, [Strand(tokens)], len(tokens) - 1 if request.pooling == "last" else 0)
    stems: dict[Tokens, int] = {(): 0}
    spellings = [
        (index, stems.setdefault(spelling[:-1], len(stems)), spelling)
        for index, option in enumerate(request.options)
        for spelling in tokenizer.continuations(prompt, tokens, option, row)
    ]
    if longest := max(map(len, stems)):
        tokenizer.encode(prompt, row, reserve=longest)
    start = request.patch.start(len(tokens)) if request.patch else 0
    return AskJob(request, [Strand(tokens + stem, request.patch, start) for stem in stems], spellings)


def run_pass(network: Network, jobs: Sequence[Job], packing: Packing) -> list[Array]:
    """Each job's result, from one pass that stops as early as it can."""
    strands = [strand for job in jobs for strand in job.strands]
    layout = network.lay_out(strands, packing)
    paths = iter(layout.paths)
    spans: list[Array] = []
    reads: list[tuple[int, int]] = []
    for job in jobs:
        own = [next(paths) for _ in job.strands]
        if isinstance(job, CaptureJob):
            spans.append(own[0][job.first :])
        else:
            for _, strand, tokens in job.spellings:
                reads.extend(zip(own[strand][-len(tokens) :], tokens, strict=True))

    pooled: list[Tensor] = []
    members = torch.as_tensor(np.concatenate([np.empty(0, int), *spans]))
    offsets = torch.as_tensor(np.cumsum([0, *map(len, spans)])[:-1])

    def pool(layer: int, hidden: Tensor) -> None:
        bags = members.to(hidden.device), hidden.float(), offsets.to(hidden.device)
        pooled.append(torch.nn.functional.embedding_bag(*bags, mode="mean"))

    at, token = np.array(reads, int).reshape(-1, 2).T
    places, row = np.unique(at, return_inverse=True)
    logits = network.forward(
        strands,
        layout,
        read=pool if spans else None,
        stop=None if reads else max(job.request.depth for job in jobs if isinstance(job, CaptureJob)),
        places=places,
        resume=packing == "tree" and not spans,
    )
    captured = iter(torch.stack([layer.cpu() for layer in pooled], dim=1).numpy() if spans else ())
    log_probabilities = iter([] if logits is None else logits.float().log_softmax(-1)[row, token].tolist())

    def result(job: Job) -> Array:
        if isinstance(job, CaptureJob):
            return np.asarray(next(captured))
        probabilities = np.zeros(len(job.request.options))
        for option, _, tokens in job.spellings:
            probabilities[option] += np.exp(sum(next(log_probabilities) for _ in tokens))
        return probabilities

    return [result(job) for job in jobs]
