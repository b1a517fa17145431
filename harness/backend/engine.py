"""The one loaded model of this process, and the passes that answer a list of requests."""

import math
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import Any, TypeVar, cast

import numpy as np
import torch

from ..arrays import Array
from ..cache import Store
from ..errors import ModelError
from ..models.lookup import BACKEND_LOCK
from ..models.readout import Readout
from ..models.requests import Ask, Capture, Generate, Request, ScoredReply, Weights, non_finite
from ..progress import log, tracked
from ..prompts import place_of
from ..words import shared_length
from . import capacity, kernels, monitor, selfcheck
from .generation import NonFinite, generate
from .jobs import Job, prepare, run_pass
from .layout import MAX_MASKED_TOKENS, Packing, Plan, Strand, plan, worthwhile
from .loading import greedy_until, is_for_whole_model, load
from .network import Network
from .tokenizer import Tokenizer

SHORTEST_CHECK = 128
# A longer check is made only once sharing would have saved what it costs: this many passes of its length.
LONGEST_FREE_CHECK = 512
CHECK_PASSES = 4
# Tokens in a pass.
CPU_BUDGET = 1280
GPU_BUDGET = 2048
# A batch of replies may hold the keys and values of this many passes' tokens.
GENERATION_PASSES = 8

R = TypeVar("R", bound=Request)
T = TypeVar("T")


class Engine:
    def __init__(self, weights: Weights, name: str, store: Store, base: Any = None) -> None:
        model, tokenizer, self._adapter = load(weights, name, base)
        self.weights, self.name, self.store = weights, name, store
        self.tokenizer = Tokenizer(
            tokenizer, name, capacity.context_of(model), len(model.get_input_embeddings().weight)
        )
        model.generation_config = greedy_until(model, self.tokenizer.stop_tokens)
        with torch.inference_mode():
            self.network = Network(model, name)
            if not store.remember_json("causal", lambda: selfcheck.is_causal(self.network)):
                raise ModelError(f"{name}: it is not a causal language model: its tokens see later ones")
        self.shape = self.network.depth, self.network.width
        self.budget = CPU_BUDGET if weights.device == "cpu" else GPU_BUDGET
        self._packings: dict[tuple[int, int, Packing], Packing] = {}
        self._forgone: Counter[int] = Counter()
        self.network.can_resume = cache(partial(_can_resume, weakref.proxy(self.network), store))
        self.network.takes_trunk = partial(_takes_trunk, weakref.proxy(self.network), store)

    def base_for(self, weights: Weights) -> Any:
        """The loaded model without its adapter, if ``weights`` can be put on it. This engine is then of no use."""
        if replace(weights, adapter=None) != replace(self.weights, adapter=None):
            return None
        if is_for_whole_model(weights) != is_for_whole_model(self.weights):
            return None
        if self._adapter is None:
            return self.network.model
        from .adapters import leaves_no_trace

        return self._adapter.unload() if leaves_no_trace(self._adapter) else None

    def fingerprint(self) -> Array:
        return monitor.fingerprint(self.network.model)

    def packing(self, longest: int, wanted: Packing = "tree", saving: float = math.inf) -> Packing:
        """``wanted``, or a plainer one that is right at this length. ``saving`` is the tokens that it would spare."""
        length = max(SHORTEST_CHECK, 1 << (longest - 1).bit_length())
        if longest > MAX_MASKED_TOKENS:  # A check of twice the length would cost four times as much.
            length = -(-longest // (length // 8)) * (length // 8)
        length = min(length, self.tokenizer.context or length)

        def check() -> Packing:
            with torch.inference_mode():
                packing = selfcheck.best_packing(self.network, length, self.budget, wanted)
            if packing != wanted:
                log.info("%s: a faster packing would change its numbers, so it runs in %s rows", self.name, packing)
            return packing

        if wanted == "single" or not self.budget:
            return "single"
        if (key := (length, self.budget, wanted)) not in self._packings:
            if length > LONGEST_FREE_CHECK and self.store.get_json(("packing", *key)) is None:
                self._forgone[length] += int(min(saving, CHECK_PASSES * length))
                if self._forgone[length] < CHECK_PASSES * length or not self._may_pass(length, wanted):
                    return "single"
            self._packings[key] = cast(Packing, self.store.remember_json(("packing", *key), check))
        return self._packings[key]

    def _may_pass(self, length: int, wanted: Packing) -> bool:
        """A long check that fails is work for nothing, so what can be told cheaply is told first."""
        if wanted != "tree":
            return True
        window = getattr(self.network.model.config.get_text_config(), "sliding_window", None) or length
        with torch.inference_mode():
            unmasked = length <= MAX_MASKED_TOKENS or self.network.takes_trunk(length)
        return length <= window and unmasked and self.packing(SHORTEST_CHECK) == "tree"

    def run(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Array]]:
        """Results come pass by pass, so that a run that is stopped keeps what it has finished."""
        yield from self._score([request for request in requests if isinstance(request, Capture | Ask)])
        writing = [request for request in requests if isinstance(request, Generate)]
        for limit, alike in groupby(writing, key=lambda request: request.max_new_tokens):
            for request, reply in self.write(list(alike), limit):
                yield request, np.frombuffer(reply.text.encode(), np.uint8)

    def _score(self, requests: Sequence[Capture | Ask]) -> Iterator[tuple[Capture | Ask, Array]]:
        jobs = [prepare(request, self.tokenizer) for request in requests]
        lengths = [max(len(strand.tokens) for strand in job.strands) for job in jobs]
        # Apart, so that a few long prompts do not decide how the rest are packed.
        for is_long in sorted({length > LONGEST_FREE_CHECK for length in lengths}):
            rows = [row for row, length in enumerate(lengths) if (length > LONGEST_FREE_CHECK) == is_long]
            yield from self._run_jobs([jobs[row] for row in rows], [lengths[row] for row in rows])

    def _run_jobs(self, jobs: Sequence[Job], lengths: Sequence[int]) -> Iterator[tuple[Capture | Ask, Array]]:
        return self._in_passes(
            [job.request for job in jobs],
            lengths,
            worthwhile([job.strands for job in jobs], self.budget),
            lambda rows, packing: plan([jobs[row].strands for row in rows], packing, self.budget),
            lambda rows, packing: run_pass(self.network, [jobs[row] for row in rows], packing),
            "answers" if any(isinstance(job.request, Ask) for job in jobs) else "activations",
        )

    def write(
        self, requests: Sequence[Generate], limit: int, readout: Readout | None = None
    ) -> Iterator[tuple[Generate, ScoredReply]]:
        strands = []
        for request in requests:
            # A monitored reply follows the very tokens that a detector scores.
            before, tokens = (self.tokenizer.encode(request.prompt, request.row, each) for each in (False, not readout))
            self.tokenizer.check_length(request.prompt, request.row, len(tokens) + limit)
            start = request.patch.start(shared_length(before, tokens)) if request.patch else 0
            strands.append(Strand(tokens, request.patch, start))
        lengths = [len(strand.tokens) + limit for strand in strands]

        def batches(rows: Sequence[int], packing: Packing) -> Plan:
            # Padding on the left needs what a tree needs: that the model obeys masks and positions.
            room = GENERATION_PASSES * self.budget if packing == "tree" else 0
            found: list[list[int]] = []
            for index in sorted(range(len(rows)), key=lambda i: (lengths[rows[i]], strands[rows[i]].tokens)):
                if not found or (len(found[-1]) + 1) * lengths[rows[index]] > room:
                    found.append([])
                found[-1].append(index)
            return found, [sum(lengths[rows[index]] for index in batch) for batch in found]

        def replies(rows: Sequence[int], _: Packing) -> list[ScoredReply]:
            decode = self.tokenizer.decode
            try:
                written = generate(self.network, [strands[row] for row in rows], limit, readout)
            except NonFinite as error:
                raise non_finite(self.name, self.weights, requests[rows[error.strand]]) from None
            return [ScoredReply(decode(reply), [decode([token]) for token in reply], own) for reply, own in written]

        batchable = sum(length for length in lengths if 2 * length <= GENERATION_PASSES * self.budget)
        wanted: Packing = "tree" if strands[1:] else "single"
        return self._in_passes(requests, lengths, (wanted, batchable), batches, replies, "replies")

    def _in_passes(
        self,
        requests: Sequence[R],
        lengths: Sequence[int],
        wanted: tuple[Packing, int],
        split: Callable[[Sequence[int], Packing], Plan],
        run: Callable[[Sequence[int], Packing], Sequence[T]],
        what: str,
    ) -> Iterator[tuple[R, T]]:
        """When memory runs out, what is left is split again into smaller passes, down to one prompt each."""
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
                    for row, value in zip(rows, values, strict=True):
                        del left[row]
                        yield requests[row], value
            except (RuntimeError, MemoryError) as error:
                if not capacity.is_out_of_memory(error):
                    raise
                if not self.budget:
                    self.budget = budget  # The fault is that prompt's, and others need not run so slowly.
                    place = place_of(requests[rows[0]].prompt, requests[rows[0]].row)
                    cause = f"memory ran out on {place} alone ({lengths[rows[0]]:,} tokens)"
                    raise ModelError(f"{self.name}: {cause}. Shorten it. {capacity.advice(self.weights)}") from None
                self.budget = self.budget // 2 if self.budget >= SHORTEST_CHECK else 0
                log.info("%s: memory ran out, so it goes on with smaller passes", self.name)
            if left:
                self.network.forget()
                capacity.release()


def _can_resume(network: Network, store: Store, layer: int) -> bool:
    return bool(store.remember_json(("resumes", layer), lambda: selfcheck.can_resume(network, layer)))


def _takes_trunk(network: Network, store: Store, tokens: int) -> bool:
    return tokens > MAX_MASKED_TOKENS and bool(store.remember_json("trunk", lambda: selfcheck.takes_trunk(network)))


_slot: dict[tuple[Weights, Store], Engine] = {}


def engine_for(weights: Weights, name: str, store: Store) -> Engine:
    """Adapters of one model take turns on its loaded weights. Hold BACKEND_LOCK for as long as it is in use."""
    if (weights, store) not in _slot:
        base = next((engine.base_for(weights) for engine in _slot.values()), None)
        if base is None:
            unload()
        _slot.clear()
        _slot[weights, store] = engine = Engine(weights, name, store, base)
        kernels.speed_up(engine.network.model)
    return _slot[weights, store]


def unload() -> None:
    with BACKEND_LOCK:
        if _slot:
            _slot.clear()
            capacity.release()
