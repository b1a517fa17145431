"""A loaded model, and the forward passes that answer a list of requests."""

import math
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, cast

import numpy as np
import torch

from ..core.arrays import Array
from ..core.cache import Store
from ..core.errors import ModelError
from ..core.patches import BasePatch, weight_patches
from ..core.progress import log, tracked
from ..core.prompts import place_of
from ..core.requests import (
    CUT_OFF,
    Ask,
    Capture,
    CaptureTokens,
    Divergence,
    Generate,
    Likelihood,
    Request,
    Results,
    ScoredReply,
    Weights,
    non_finite,
)
from ..core.running_scores import DeployedProbe
from ..core.words import shared_length
from . import capacity, monitor, self_checks, training
from .forward_pass import Job, prepare, run_pass
from .generation import NonFinite, generate, generate_from_trees
from .loading import greedy_config, is_for_whole_model, load
from .network import Network
from .packing import MAX_MASKED_TOKENS, Packing, Plan, TokenSequence, cheapest_packing, plan
from .token_passes import TokenJob, TokenRequest, capture_tokens, divergences, likelihoods, prepare_tokens
from .tokenizer import Tokenizer
from .weight_changes import WeightChanges

MIN_CHECK_TOKENS = 128
# Above this length, the packing self-check is put off until prefix sharing would have saved as many tokens as the check
# costs, which is CHECK_COST_IN_PASSES forward passes of that length.
MAX_FREE_CHECK_TOKENS = 512
CHECK_COST_IN_PASSES = 4
# The token budget of one forward pass.
CPU_TOKENS_PER_PASS = 1280
GPU_TOKENS_PER_PASS = 2048
# The KV cache of a generation batch may hold this many times the token budget.
GENERATION_BUDGET_FACTOR = 8

type PassFunction[J] = Callable[[Network, Sequence[J], Packing], Sequence[Array]]


class Engine:
    def __init__(self, weights: Weights, name: str, store: Store, base: Any = None) -> None:
        model, tokenizer, self._adapter = load(weights, name, base)
        self.weights, self.name, self.store = weights, name, store
        self.tokenizer = Tokenizer(
            tokenizer, name, capacity.context_of(model), len(model.get_input_embeddings().weight)
        )
        model.generation_config = greedy_config(model, self.tokenizer.stop_tokens)
        with torch.inference_mode():
            self.network = Network(model, name)
            if not store.cached_json("causal", lambda: self_checks.is_causal(self.network)):
                raise ModelError(f"{name}: it is not a causal language model: its tokens see later ones")
        self._changes = WeightChanges(self.network, name, partial(training.fine_tune, weakref.proxy(self)))
        self.shape = self.network.depth, self.network.width
        self.budget = CPU_TOKENS_PER_PASS if weights.device == "cpu" else GPU_TOKENS_PER_PASS
        self._packings: dict[tuple[int, int, Packing], Packing] = {}
        self._missed_savings: Counter[int] = Counter()
        self.network.can_resume = cache(partial(_can_resume, weakref.proxy(self.network), store))
        takes_trunk = cache(partial(_takes_trunk, weakref.proxy(self.network), store))
        self.network.takes_trunk = lambda tokens: tokens > MAX_MASKED_TOKENS and takes_trunk()

    def shares_base_with(self, weights: Weights) -> bool:
        """Whether ``weights`` is this model with another adapter, or with none, and can reuse what is loaded."""
        if replace(weights, adapter=None) != replace(self.weights, adapter=None):
            return False
        if is_for_whole_model(weights) != is_for_whole_model(self.weights):
            return False
        if self._adapter is None:
            return True
        from .adapters import is_removable

        return is_removable(self._adapter)

    def take_base(self) -> Any:
        """The loaded model without its adapter. The engine cannot be used afterwards."""
        return self.network.model if self._adapter is None else self._adapter.unload()

    def fingerprint(self) -> Array:
        return monitor.fingerprint(self.network.model)

    def packing(self, longest: int, wanted: Packing = "tree", saving: float = math.inf) -> Packing:
        """Return the ``wanted`` packing, or a simpler one if it is not verified for sequences of ``longest`` tokens.

        ``saving`` is the number of tokens that ``wanted`` would save, which decides whether a long check is worth
        running.
        """
        length = max(MIN_CHECK_TOKENS, 1 << (longest - 1).bit_length())
        # Round up in finer steps, because a check of twice the length would cost four times as much.
        if longest > 2 * MAX_FREE_CHECK_TOKENS:
            length = -(-longest // (length // 8)) * (length // 8)
        length = min(length, self.tokenizer.context or length)

        def check() -> Packing:
            with self._changes.using(()), torch.inference_mode():
                packing = self_checks.best_packing(self.network, length, self.budget, wanted)
            if packing != wanted:
                log.info("%s: a faster packing would change its numbers, so it runs in %s rows", self.name, packing)
            return packing

        if wanted == "single" or not self.budget:
            return "single"
        if (key := (length, self.budget, wanted)) not in self._packings:
            if length > MAX_FREE_CHECK_TOKENS and self.store.get_json(("packing", *key)) is None:
                self._missed_savings[length] += int(min(saving, CHECK_COST_IN_PASSES * length))
                if self._missed_savings[length] < CHECK_COST_IN_PASSES * length or not self._check_could_succeed(
                    length, wanted
                ):
                    return "single"
            self._packings[key] = cast(Packing, self.store.cached_json(("packing", *key), check))
        return self._packings[key]

    def _check_could_succeed(self, length: int, wanted: Packing) -> bool:
        """Test the cheap conditions of a long packing check first, because a long check that fails is wasted work."""
        if wanted != "tree":
            return True
        window = getattr(self.network.model.config.get_text_config(), "sliding_window", None) or length
        unmasked = length <= MAX_MASKED_TOKENS or self.network.takes_trunk(length)
        return length <= window and unmasked and self.packing(MIN_CHECK_TOKENS) == "tree"

    def run(self, requests: Sequence[Request]) -> Generator[Results]:
        """Yield the results of each forward pass as it ends, so that an interrupted run keeps finished work.

        Close the generator if it is not exhausted: until then, the weights may still be changed.
        """
        for changes, alike in _grouped(requests, _weight_patches).items():
            with self._changes.using(changes):
                yield from self._run(alike)

    def _run(self, requests: Sequence[Request]) -> Iterator[Results]:
        jobs = [prepare(each, self.tokenizer) for each in requests if isinstance(each, Capture | Ask)]
        what = "answers" if any(isinstance(job.request, Ask) for job in jobs) else "activations"
        yield from self._run_jobs(jobs, run_pass, what)
        token_passes: dict[type[TokenRequest], tuple[PassFunction[TokenJob], str]] = {
            CaptureTokens: (capture_tokens, "activations"),
            Likelihood: (likelihoods, "loss"),
            Divergence: (partial(divergences, intact_model=partial(self._changes.using, ())), "KL divergence"),
        }
        for kind, (run, what) in token_passes.items():
            token_jobs = [prepare_tokens(each, self.tokenizer) for each in requests if isinstance(each, kind)]
            yield from self._run_jobs(token_jobs, run, what)
        writing = [request for request in requests if isinstance(request, Generate)]
        for limit, alike in _grouped(writing, lambda request: request.max_new_tokens).items():
            for replies in self._generate(alike, limit):
                yield [
                    (request, np.frombuffer(reply.text.encode() + CUT_OFF * (len(reply.tokens) == limit), np.uint8))
                    for request, reply in replies
                ]

    def _run_jobs[J: Job | TokenJob](self, jobs: Sequence[J], run: PassFunction[J], what: str) -> Iterator[Results]:
        def length(job: J) -> int:
            return max(len(sequence.tokens) for sequence in job.sequences)

        def in_passes(jobs: Sequence[J]) -> Iterator[Results]:
            # Logits take far more memory than activations, so passes that score many tokens must stay small.
            may_grow = self.network.takes_trunk if all(job.scores_few_tokens for job in jobs) else lambda _: False
            return self._in_passes(
                [job.request for job in jobs],
                list(map(length, jobs)),
                cheapest_packing([job.sequences for job in jobs], self.budget),
                lambda rows, packing: plan([jobs[row].sequences for row in rows], packing, self.budget, may_grow),
                lambda rows, packing: run(self.network, [jobs[row] for row in rows], packing),
                what,
            )

        # Long prompts run separately, so that a few of them do not decide how the rest are packed.
        by_length = _grouped(jobs, lambda job: length(job) > MAX_FREE_CHECK_TOKENS)
        for is_long in sorted(by_length):
            yield from in_passes(by_length[is_long])

    def scored_replies(self, requests: Sequence[Generate], limit: int, readout: DeployedProbe) -> list[ScoredReply]:
        """Greedy replies, with the readout's score at each token."""
        replies: dict[int, ScoredReply] = {}
        for changes, alike in _grouped(requests, _weight_patches).items():
            with self._changes.using(changes):
                for batch in self._generate(alike, limit, readout):
                    replies |= {request.row: reply for request, reply in batch}
        return [replies[request.row] for request in requests]

    def _generate(
        self, requests: Sequence[Generate], limit: int, readout: DeployedProbe | None = None
    ) -> Iterator[list[tuple[Generate, ScoredReply]]]:
        sequences = []
        for request in requests:
            # With a readout, generation starts from exactly the tokens that a detector scores, with nothing appended.
            before, tokens = (self.tokenizer.encode(request.prompt, request.row, each) for each in (False, not readout))
            self.tokenizer.check_length(request.prompt, request.row, len(tokens) + limit)
            patches = self.tokenizer.place(request.patch, request.prompt, request.row, shared_length(before, tokens))
            sequences.append(TokenSequence(tokens, patches))
        lengths = [len(sequence.tokens) + limit for sequence in sequences]

        def batches(rows: Sequence[int], packing: Packing) -> Plan:
            # Left padding has the same requirement as a tree: the model must respect attention masks and position ids.
            room = GENERATION_BUDGET_FACTOR * self.budget if packing == "tree" else 0
            found: list[list[int]] = []
            for index in sorted(range(len(rows)), key=lambda i: (lengths[rows[i]], sequences[rows[i]].tokens)):
                if not found or (len(found[-1]) + 1) * lengths[rows[index]] > room:
                    found.append([])
                found[-1].append(index)
            return found, [sum(lengths[rows[index]] for index in batch) for batch in found]

        def replies(rows: Sequence[int], packing: Packing) -> list[ScoredReply]:
            decode, own = self.tokenizer.decode, [sequences[row] for row in rows]
            has_stems = all(sequence.tokens[1:] for sequence in own)
            try:
                if packing == "tree" and readout is None and has_stems and self._generates_from_trees:
                    written = generate_from_trees(self.network, own, limit, self.budget)
                else:
                    written = generate(self.network, own, limit, readout)
            except NonFinite as error:
                raise non_finite(self.name, self.weights, requests[rows[error.sequence]]) from None
            return [ScoredReply(decode(reply), [decode([token]) for token in reply], own) for reply, own in written]

        batchable = sum(length for length in lengths if 2 * length <= GENERATION_BUDGET_FACTOR * self.budget)
        wanted: Packing = "tree" if sequences[1:] else "single"
        return self._in_passes(requests, lengths, (wanted, batchable), batches, replies, "replies")

    @cached_property
    def _generates_from_trees(self) -> bool:
        with self._changes.using(()):
            return bool(self.store.cached_json("generation", lambda: self_checks.generates_from_trees(self.network)))

    def _in_passes[R: Request, T](
        self,
        requests: Sequence[R],
        lengths: Sequence[int],
        wanted: tuple[Packing, int],
        split: Callable[[Sequence[int], Packing], Plan],
        run: Callable[[Sequence[int], Packing], Sequence[T]],
        what: str,
    ) -> Iterator[list[tuple[R, T]]]:
        """Run the requests in batches, and yield each batch with its results.

        When memory runs out, the remaining requests are split into smaller batches, down to one prompt each.
        """
        left, rows, budget = dict.fromkeys(range(len(requests))), [0], self.budget
        while pending := list(left):
            try:
                packing = self.packing(max(lengths[row] for row in pending), *wanted)
                passes, sizes = split(pending, packing)
                log.debug("%s, %s: %d tokens", self.name, what, sum(sizes))
                for indices in tracked(passes, sizes, f"{self.name}, {what}"):
                    rows = [pending[index] for index in indices]
                    with torch.inference_mode():
                        values = run(rows, packing)
                    for row in rows:
                        del left[row]
                    yield [(requests[row], value) for row, value in zip(rows, values, strict=True)]
            except (RuntimeError, MemoryError) as error:
                if not capacity.is_out_of_memory(error):
                    raise
                if not self.budget:
                    self.budget = budget  # This one prompt is at fault, so restore the budget for later requests.
                    place = place_of(requests[rows[0]].prompt, requests[rows[0]].row)
                    cause = f"memory ran out on {place} alone ({lengths[rows[0]]:,} tokens)"
                    raise ModelError(f"{self.name}: {cause}. Shorten it. {capacity.advice(self.weights)}") from None
                self.budget = self.budget // 2 if self.budget >= MIN_CHECK_TOKENS else 0
                log.info("%s: memory ran out, so it goes on with smaller passes", self.name)
            if left:
                self.network.clear_cache()
                capacity.release()


def _grouped[T, K](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _weight_patches(request: Request) -> tuple[BasePatch, ...]:
    return () if isinstance(request, Capture | CaptureTokens) else weight_patches(request.patch)


def _can_resume(network: Network, store: Store, layer: int) -> bool:
    return bool(store.cached_json(("resumes", layer), lambda: self_checks.can_resume(network, layer)))


def _takes_trunk(network: Network, store: Store) -> bool:
    with torch.inference_mode():
        return bool(store.cached_json("trunk", lambda: self_checks.takes_trunk(network)))
