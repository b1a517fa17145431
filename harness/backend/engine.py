"""The one loaded model of this process, and the passes that answer a list of requests."""

import gc
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import cast

import numpy as np
import torch

from ..arrays import Array
from ..cache import Store
from ..errors import ModelError
from ..models.requests import Ask, Capture, Generate, Request, Weights
from ..progress import log, tracked
from . import kernels, selfcheck
from .generation import generate
from .jobs import prepare, run_pass
from .layout import Packing, Strand, plan
from .loading import load
from .network import Network
from .tokenizer import Tokenizer

SHORTEST_CHECK = 128
GENERATION_TOKENS = 4096


class Engine:
    def __init__(self, weights: Weights, name: str, store: Store) -> None:
        model, tokenizer = load(weights, name)
        kernels.speed_up(model)
        self.name, self.store = name, store
        context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.tokenizer = Tokenizer(tokenizer, name, context if context and context > 0 else None)
        with torch.inference_mode():
            self.network = Network(model, name)
            if not store.remember_json("causal", lambda: selfcheck.is_causal(self.network)):
                raise ModelError(f"{name}: it is not a causal language model: its tokens see later ones")
        self.shape = self.network.depth, self.network.width
        self.budget = 640 if weights.device == "cpu" else 2048  # Tokens in a pass.

    def packing(self, longest: int) -> Packing:
        """How prompts of up to this length may share a pass. It is checked once for each power of two."""
        length = max(SHORTEST_CHECK, 1 << (longest - 1).bit_length())
        length = min(length, self.tokenizer.context or length)

        def check() -> Packing:
            with torch.inference_mode():
                packing = selfcheck.best_packing(self.network, length, self.budget)
            if packing != "tree":
                log.info("%s: prefix sharing would change its numbers, so it runs in %s rows", self.name, packing)
            return packing

        return cast(Packing, self.store.remember_json(("packing", length, self.budget), check))

    def run(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Array]]:
        """Results come pass by pass, so that a run that is stopped keeps what it has finished."""
        yield from self._score([request for request in requests if isinstance(request, Capture | Ask)])
        writing = [request for request in requests if isinstance(request, Generate)]
        for limit, alike in groupby(writing, key=lambda request: request.max_new_tokens):
            yield from self._generate(list(alike), limit)

    def _score(self, requests: Sequence[Capture | Ask]) -> Iterator[tuple[Request, Array]]:
        if not requests:
            return
        jobs = [prepare(request, self.tokenizer) for request in requests]
        packing = self.packing(max(len(strand.tokens) for job in jobs for strand in job.strands))
        passes, sizes = plan([job.strands for job in jobs], packing, self.budget)
        what = "answers" if any(isinstance(request, Ask) for request in requests) else "activations"
        log.debug("%s, %s: %d tokens", self.name, what, sum(sizes))
        for indices in tracked(passes, sizes, f"{self.name}, {what}"):
            with torch.inference_mode():
                values = run_pass(self.network, [jobs[index] for index in indices], packing)
            yield from zip([requests[index] for index in indices], values, strict=True)

    def _generate(self, requests: Sequence[Generate], limit: int) -> Iterator[tuple[Request, Array]]:
        strands = []
        for request in requests:
            tokens = self.tokenizer.encode(request.prompt, request.row, reserve=limit)
            strands.append(Strand(tokens, request.patch, request.patch.start(len(tokens)) if request.patch else 0))
        longest = max(len(strand.tokens) for strand in strands) + limit
        # Padding on the left needs what a tree needs: that the model obeys masks and positions.
        size = max(1, GENERATION_TOKENS // longest) if self.packing(longest) == "tree" else 1
        order = sorted(range(len(strands)), key=lambda index: (len(strands[index].tokens), strands[index].tokens))
        batches = [order[start : start + size] for start in range(0, len(order), size)]
        sizes = [sum(len(strands[index].tokens) + limit for index in batch) for batch in batches]
        log.debug("%s, replies: %d tokens", self.name, sum(sizes))
        for batch in tracked(batches, sizes, f"{self.name}, replies"):
            with torch.inference_mode():
                replies = generate(self.network, [strands[index] for index in batch], limit)
            for index, reply in zip(batch, replies, strict=True):
                yield requests[index], np.frombuffer(self.tokenizer.decode(reply).encode(), np.uint8)


_slot: dict[tuple[Weights, Store], Engine] = {}


def engine_for(weights: Weights, name: str, store: Store) -> Engine:
    if (weights, store) not in _slot:
        unload()
        _slot[weights, store] = Engine(weights, name, store)
    return _slot[weights, store]


def unload() -> None:
    if _slot:
        _slot.clear()
        gc.collect()
        torch.cuda.empty_cache()
