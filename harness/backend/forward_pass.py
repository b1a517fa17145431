"""Turn requests into token sequences, and read their results from one forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import Array
from ..core.prompts import spellings, with_prefill
from ..core.requests import Ask, Capture
from ..core.words import shared_length
from .network import Network
from .packing import Packing, Tokens, TokenSequence
from .tokenizer import Tokenizer


@dataclass(frozen=True)
class CaptureJob:
    """A tokenized Capture request. Its result is the mean of one sequence's activations over ``positions``."""

    request: Capture
    sequences: list[TokenSequence]
    positions: range
    scores_few_tokens = True


@dataclass(frozen=True)
class AskJob:
    """A tokenized Ask request.

    Each entry of ``spellings`` describes one spelling of an option: the option's index, the index of the sequence that
    predicts the spelling, and the spelling's tokens.
    """

    request: Ask
    sequences: list[TokenSequence]
    spellings: list[tuple[int, int, Tokens]]

    @property
    def scores_few_tokens(self) -> bool:
        """Whether logits are needed at one token alone."""
        return len(self.sequences) == 1


Job = CaptureJob | AskJob


def prepare(request: Capture | Ask, tokenizer: Tokenizer, ends_turn: bool = False) -> Job:
    """Tokenize a request. With ``ends_turn``, each option is followed by the token that ends a reply."""
    prompt, row = request.prompt, request.row
    tokens = tokenizer.encode(prompt, row)
    if isinstance(request, Capture):
        return CaptureJob(
            request, [TokenSequence(tokens)], tokenizer.positions(prompt, row, request.pooling, len(tokens))
        )
    options, prompt, before = request.options, with_prefill(prompt, request.options.prefill), tokens
    if options.prefill or tokenizer.hides_answer:
        tokens = tokenizer.encode(prompt, row, to_answer=True)
    reply_start = shared_length(before, tokens)
    stems: dict[Tokens, int] = {(): 0}
    end = tuple(tokenizer.stop_tokens[-1:]) if ends_turn else ()
    spelled = [
        (index, stems.setdefault((spelling + end)[:-1], len(stems)), spelling + end)
        for index, text in enumerate(options.texts)
        for spelling in tokenizer.continuations(
            prompt, tokens, spellings(text) if options.any_spelling else (text,), row
        )
    ]
    if longest := max(map(len, stems)):
        tokenizer.check_length(prompt, row, len(tokens) + longest)
    patches = tokenizer.place(request.patch, request.prompt, row, reply_start)
    return AskJob(request, [TokenSequence(tokens + stem, patches) for stem in stems], spelled)


def run_pass(network: Network, jobs: Sequence[Job], packing: Packing) -> list[Array]:
    """Run the jobs as one batch, and return each job's result."""
    if packing == "single" and len({len(sequence.tokens) for job in jobs for sequence in job.sequences}) > 1:
        return [
            np.logaddexp.reduce([run_pass(network, [part], packing)[0] for part in _by_sequence(job)]) for job in jobs
        ]
    activations, logs = (part.numpy() for part in read_pass(network, jobs, packing))
    ends = np.cumsum([len(job.request.options.texts) for job in jobs if isinstance(job, AskJob)], dtype=int)
    captured, answered = iter(activations), iter(np.split(logs, ends))
    return [next(captured if isinstance(job, CaptureJob) else answered) for job in jobs]


def _by_sequence(job: Job) -> list[Job]:
    """Split a job into one job per sequence, to avoid padding. An option's probability is summed over those jobs."""
    if isinstance(job, CaptureJob):
        return [job]
    own = [
        [(option, 0, tokens) for option, each, tokens in job.spellings if each == i] for i in range(len(job.sequences))
    ]
    return [
        AskJob(job.request, [sequence], spelled)
        for sequence, spelled in zip(job.sequences, own, strict=True)
        if spelled
    ]


def read_pass(network: Network, jobs: Sequence[Job], packing: Packing) -> tuple[Tensor, Tensor]:
    """Run one forward pass, and return the activations and the options' log-probabilities.

    The activations are [captures, layers, width]. The log-probabilities of all the Ask jobs are concatenated in order.
    """
    sequences = [sequence for job in jobs for sequence in job.sequences]
    layout = network.lay_out(sequences, packing)
    paths = iter(layout.paths)
    spans: list[Array] = []
    # For each token to score: the index of the logits that predict it, its id, and the index of its spelling.
    reads: list[tuple[int, int, int]] = []
    spelled: list[int] = []  # The index of each spelling's option, numbered across all the Ask jobs.
    options = 0
    for job in jobs:
        own = [next(paths) for _ in job.sequences]
        if isinstance(job, CaptureJob):
            spans.append(own[0][job.positions.start : job.positions.stop])
            continue
        for option, sequence, tokens in job.spellings:
            reads += [(*read, len(spelled)) for read in zip(own[sequence][-len(tokens) :], tokens, strict=True)]
            spelled.append(options + option)
        options += len(job.request.options.texts)

    pooled: list[Tensor] = []
    members = network.tensor(np.concatenate([np.empty(0, int), *spans]))
    offsets = network.tensor(np.cumsum([0, *map(len, spans)])[:-1])

    def pool(layer: int, hidden: Tensor) -> None:
        bags = members.to(hidden.device), hidden.float(), offsets.to(hidden.device)
        pooled.append(torch.nn.functional.embedding_bag(*bags, mode="mean").to(network.device))

    at, token, spelling = np.array(reads, int).reshape(-1, 3).T
    places, row = np.unique(at, return_inverse=True)
    logits = network.forward(
        sequences,
        layout,
        read=pool if spans else None,
        stop=None if reads else max(job.request.depth for job in jobs if isinstance(job, CaptureJob)),
        places=places,
        resume=packing == "tree" and not spans,
    )
    activations = torch.stack(pooled, dim=1).cpu() if spans else torch.empty(0)
    if logits is None:
        return activations, torch.empty(0)
    logs = logits.float().log_softmax(-1)[row, token].cpu().double()
    by_spelling = logs.new_zeros(len(spelled)).index_add(0, torch.as_tensor(spelling), logs)
    column = np.arange(len(spelled)) - np.searchsorted(spelled, spelled)
    table = logs.new_full((options, int(column.max()) + 1), -torch.inf)
    table[torch.as_tensor(spelled), torch.as_tensor(column)] = by_spelling
    return activations, table.logsumexp(dim=1)
