"""A handle on a model. It holds no weights: they are loaded only on a cache miss."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from ..core.arrays import Array, Arrays
from ..core.cache import NoStore, Store
from ..core.cache_folder import LABEL
from ..core.errors import InputError
from ..core.fine_tuning import FineTuning
from ..core.hashing import digest
from ..core.memory import empty_or_memmap
from ..core.patches import BasePatch, Intervention, Patches, stream_patches
from ..core.positions import Pooling, PoolingName, check_position
from ..core.prompts import Prompt, as_list, as_raw, located, messages, place_of, text_of
from ..core.readout import POOLINGS, Readout
from ..core.requests import (
    Adapter,
    Ask,
    CachedRequest,
    Capture,
    CaptureTokens,
    Divergence,
    Generate,
    Likelihood,
    Options,
    Reply,
    Request,
    Results,
    ScoredReply,
    Weights,
    non_finite,
)
from ..core.running_scores import DeployedProbe
from ..core.token_probe import TokenProbe
from ..core.transcripts import Transcript
from . import hardware
from .lookup import get_or_compute
from .runtime import Runtime, default_runtime
from .source import resolve

if TYPE_CHECKING:
    from ..backend.engine import Engine

# Increase this whenever the backend's result for a request changes. Doing so invalidates every cache entry.
MEASUREMENT_VERSION = 2
UNTRAINED_SUFFIX = " (untrained)"
# Activations are streamed in chunks of about this size.
CHUNK_BYTES = 2**28
CHUNK_PROMPTS = 1024


@dataclass(frozen=True)
class Model:
    """A handle on a causal language model, made by ``load_model``. Its measurements are cached on disk.

    Methods that take ``patches`` accept one patch for all the prompts, or a list with a patch or None for each. Methods
    raise InputError for a prompt, a layer or a patch that the model cannot take.

    Attributes:
        name: The hub id, or the name of the checkpoint's folder.
        revision: The hub commit, or a hash of the folder's files.
        spec: The string to pass to ``load_model`` to find the same weights again.
        cached: Whether results for prompts are read from the cache and written to it.
        runtime: The Runtime that holds the weights while they are loaded.
    """

    name: str
    revision: str
    weights: Weights = field(repr=False)
    spec: str = field(default="", repr=False)
    cached: bool = field(default=True, repr=False)
    runtime: Runtime = field(default_factory=default_runtime, repr=False, compare=False)

    @property
    def content(self) -> str:
        """A hash of the model's files. The untrained version of a model has a different hash."""
        files = (self.weights.adapter or self.weights).content
        return digest(files, "untrained") if self.weights.untrained else files

    @cached_property
    def store(self) -> Store:
        """The cache folder for these weights, this dtype and device type, and the installed library versions."""
        w, device = self.weights, self.weights.device.partition(":")[0]
        identity = ((w.adapter or w).content, w.dtype, device, w.untrained, hardware.library_versions())
        store = Store.named(f"models/{digest(identity, MEASUREMENT_VERSION)}")
        base = w.adapter.base[0] if w.adapter else self.name.removesuffix(UNTRAINED_SUFFIX)
        store.cached_json(LABEL, lambda: [self.name, base, f"{device}, {w.dtype}"])
        return store

    @property
    def prompt_store(self) -> Store:
        """The store for results that depend on prompts. For an ``uncached`` handle, it is one that keeps nothing."""
        return self.store if self.cached else NoStore(self.store.folder)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The number of blocks and the width of the residual stream.

        On a cache miss this loads the model, and raises ModelError if the model cannot be measured.
        """
        depth, width = self.store.cached_json("shape", lambda: self.with_engine(lambda engine: engine.shape))
        return depth, width

    @property
    def depth(self) -> int:
        """The number of transformer blocks."""
        return self.shape[0]

    @property
    def width(self) -> int:
        """The size of the residual stream."""
        return self.shape[1]

    def untrained(self) -> Model:
        """The same architecture and tokenizer, with freshly initialized weights."""
        return replace(self, name=self.base.name + UNTRAINED_SUFFIX, weights=replace(self.base.weights, untrained=True))

    @cached_property
    def base(self) -> Model:
        """The model without its adapter, or this model if it has no adapter."""
        adapter = self.weights.adapter
        if adapter is None:
            return self
        name, revision, spec = adapter.base
        return replace(self, name=name, revision=revision, spec=spec, weights=replace(self.weights, adapter=None))

    def uncached(self) -> Model:
        """Return a handle on the same model that neither reads nor writes cached results for prompts."""
        return replace(self, cached=False)

    def fingerprint(self) -> Array:
        """Return a small sample of the weights, which identifies a model that is already in memory."""
        sample = self.store.cached(
            "sample of the weights", lambda: self.with_engine(lambda engine: {"sample": engine.fingerprint()})
        )
        return sample["sample"]

    def tokenize(self, prompt: Prompt) -> list[int]:
        """Return the token ids that the model is fed for this prompt, including those of the chat template."""
        return list(self.with_engine(lambda engine: engine.tokenizer.encode(as_list([prompt])[0], row=0)))

    def span_lengths(self, prompts: Sequence[Prompt]) -> Array:
        """Return the number of tokens in each prompt's marked span."""

        def count(engine: Engine) -> Arrays:
            return {
                "lengths": np.array([len(engine.tokenizer.span(prompt, row)) for row, prompt in _rows(prompts)], int)
            }

        key = "span lengths", list(map(messages, as_list(prompts)))
        return self.prompt_store.cached(key, lambda: self.with_engine(count))["lengths"]

    def activations(
        self, prompts: Sequence[Prompt], layers: Sequence[int] | None = None, pooling: Pooling = "last"
    ) -> Array:
        """The residual stream as float32 [prompts, layers, width]; by default at all ``depth + 1`` layers.

        Layer 0 is the input of the first block, and layer k the output of block k, before any final norm.
        """
        return self.pooled(prompts, layers, [pooling])[:, 0]

    def pooled(self, prompts: Sequence[Prompt], layers: Sequence[int] | None, poolings: Sequence[Pooling]) -> Array:
        """Return activations for several poolings from one forward pass, as [prompts, poolings, layers, width]."""
        for pooling in poolings:
            check_position(pooling, PoolingName, "pooling")
        layers, rows = list(range(self.depth + 1) if layers is None else layers), _rows(prompts)
        self._check_layers(layers)
        depth = max(layers, default=0)
        # Whoever reads one of the two usual poolings often wants the other next, so that is cached as well.
        others = [each for each in POOLINGS if each not in poolings]
        others = others if self.cached and len(others) == 1 and not self.weights.untrained else []
        wanted, free = ([Capture(*row, each, depth) for row in rows for each in own] for own in (poolings, others))
        found = empty_or_memmap((len(wanted), len(layers), self.width))

        def receive(places: list[int], value: Array) -> None:
            found[places] = value[layers]

        get_or_compute(self.runtime, self.prompt_store, self._compute, self.depth, receive, wanted, free)
        return found.reshape(len(rows), len(poolings), len(layers), self.width)

    def token_activations(self, prompts: Sequence[Prompt], layers: Sequence[int] | None = None) -> Iterator[Array]:
        """Yield each prompt's residual stream at every token, as float32 [tokens, layers, width], in order.

        They are computed a chunk at a time and never cached, so they need not fit in memory together.
        """
        chosen = tuple(range(self.depth + 1) if layers is None else layers)
        self._check_layers(chosen)
        if not chosen:
            raise InputError("name at least one layer to read")
        # Characters are an upper bound on a prompt's tokens, not counting the chat template's.
        characters = CHUNK_BYTES // (4 * len(chosen) * self.width)
        for chunk in _chunks(_rows(prompts), characters):
            with self.runtime.lock:
                passes = self._compute([CaptureTokens(*row, chosen) for row in chunk])
                found = {request.row: value for request, value in chain.from_iterable(passes)}
            yield from (found.pop(row) for row, _ in chunk)

    def transcribe(self, prompts: Sequence[Prompt]) -> list[Transcript]:
        """Tokenize whole conversations, with tools and reasoning written as text. They may be of any length."""
        return self.with_engine(lambda engine: [engine.tokenizer.transcribe(each, row) for row, each in _rows(prompts)])

    def read_transcripts(
        self,
        transcripts: Sequence[Transcript],
        layers: Sequence[int],
        into: Sequence[Array],
        probe: TokenProbe | None = None,
        on_filled: Callable[[int], object] = lambda row: None,
    ) -> None:
        """Fill each array of ``into`` with the activations, or the probe's outputs, at its transcript's last tokens.

        A transcript that is longer than the model's context is read in overlapping segments. Nothing is cached, but
        ``on_filled`` is called with each array's index as soon as it is complete.
        """
        self._check_layers(layers)
        requests, targets, left = list[CaptureTokens](), list[tuple[int, Array]](), list(map(len, into))
        with self.runtime.lock:
            for row, (transcript, array) in enumerate(zip(transcripts, into, strict=True)):
                skipped = len(transcript) - len(array)
                for tokens, new in transcript.segments(self._engine().tokenizer.context):
                    if len(target := array[max(0, new.start - skipped) : max(0, new.stop - skipped)]):
                        start = len(tokens) - len(target)
                        requests.append(
                            CaptureTokens(len(targets), transcript.prompt, tuple(layers), tokens, start, probe)
                        )
                        targets.append((row, target))
            for request, value in chain.from_iterable(self._compute(requests) if requests else ()):
                row, target = targets[request.row]
                target[:], left[row] = value, left[row] - len(value)
                if not left[row]:
                    on_filled(row)

    def read(self, prompts: Sequence[Prompt], readout: Readout) -> Array:
        """Return the readout's score for each prompt. Only one chunk of the activations is in memory at a time."""
        listed = [located(prompt, place_of(prompt, row)) for row, prompt in _rows(prompts)]
        chunks = (listed[start : start + CHUNK_PROMPTS] for start in range(0, len(listed), CHUNK_PROMPTS))
        return np.concatenate([[], *(readout(self.pooled(each, readout.layers, readout.poolings)) for each in chunks)])

    def answer_probabilities(
        self,
        prompts: Sequence[Prompt],
        options: Sequence[str],
        patches: Patches = None,
        *,
        capture: bool = False,
    ) -> Array:
        """Return the probability that the reply starts with each option, as [prompts, options].

        An option's probability is summed over its spellings, such as with and without a leading space. With
        ``capture``, the same forward pass also caches the unpatched last-token activations.
        """
        if isinstance(options, str) or not options or not all(option.strip() for option in options):
            raise InputError(f"options must be a list of answers, none of them empty, not {options!r}")
        logs = self.log_probabilities(
            prompts, [Options(tuple(options))] * len(as_list(prompts)), patches, capture=capture
        )
        return np.asarray(np.exp(logs)).reshape(len(logs), len(options))

    def log_probabilities(
        self, prompts: Sequence[Prompt], options: Sequence[Options], patches: Patches = None, *, capture: bool = False
    ) -> list[Array]:
        """Like ``answer_probabilities``, but each prompt has its own options, and log-probabilities are returned."""
        each = self.patch_for_each(patches, len(prompts))
        wanted = [Ask(row, prompt, options[row], each[row]) for row, prompt in _rows(prompts)]
        free = [Capture(ask.row, ask.prompt, "last", self.depth) for ask in wanted if capture]
        return self._measure(wanted, free)

    def continuation_log_probabilities(
        self, prompts: Sequence[Prompt], continuations: Sequence[str], patches: Patches = None
    ) -> Array:
        """Return the log-probability that each prompt is followed by exactly its entry in ``continuations``."""
        if isinstance(continuations, str) or len(continuations) != len(prompts) or not all(continuations):
            raise InputError(f"there must be one continuation, not empty, for each of the {len(prompts)} prompts")
        options = [Options((text,), any_spelling=False) for text in continuations]
        return np.array([logs[0] for logs in self.log_probabilities(prompts, options, patches)])

    def token_log_probabilities(self, texts: Sequence[Prompt], patches: Patches = None) -> list[Array]:
        """Return the log-probability of every token after the first, for each text. No chat template is applied."""
        rows, each = _rows(texts), self.patch_for_each(patches, len(texts))
        raw = [(row, as_raw(text, place_of(text, row))) for row, text in rows]
        return self._measure([Likelihood(row, text, each[row]) for row, text in raw])

    def loss(self, texts: Sequence[Prompt], patches: Patches = None) -> Array:
        """Return each text's mean cross-entropy, in nats per token. No chat template is applied."""
        return np.array([-logs.mean(dtype=float) for logs in self.token_log_probabilities(texts, patches)])

    def kl_divergence(self, prompts: Sequence[Prompt], patches: Patches, pooling: Pooling = "mean") -> Array:
        """Return each prompt's next-token KL(unpatched ‖ patched), averaged over the tokens ``pooling`` selects.

        "mean" begins at the first patched token, as those before it cannot change.
        """
        check_position(pooling, PoolingName, "pooling")
        each = self.patch_for_each(patches, len(prompts))
        found = self._measure([Divergence(row, prompt, each[row], pooling) for row, prompt in _rows(prompts)])
        return np.array([values.mean(dtype=float) for values in found])

    def generate(self, prompts: Sequence[Prompt], patches: Patches = None, max_new_tokens: int = 24) -> list[str]:
        """Return a greedily decoded reply to each prompt. The checkpoint's own generation settings are ignored."""
        return list(map(Reply.from_array, self._measure(self._generation_requests(prompts, patches, max_new_tokens))))

    def scored_replies(
        self, prompts: Sequence[Prompt], readout: DeployedProbe, patches: Patches = None, max_new_tokens: int = 24
    ) -> list[ScoredReply]:
        """Return greedy replies, with the readout's score for the prompt and for each new token. Nothing is cached."""
        wanted = self._generation_requests(prompts, patches, max_new_tokens)
        return self.with_engine(lambda engine: engine.scored_replies(wanted, max_new_tokens, readout))

    def check_fine_tuning(self, tuning: FineTuning) -> None:
        """Raise ModelError if this fine-tuning cannot run here, as when it would not fit in memory."""
        from ..backend.training import check_fit

        self.with_engine(lambda engine: check_fit(engine, tuning))

    def _generation_requests(self, prompts: Sequence[Prompt], patches: Patches, limit: int) -> list[Generate]:
        each = self.patch_for_each(patches, len(prompts))
        return [Generate(row, prompt, limit, each[row]) for row, prompt in _rows(prompts)]

    def _measure(self, wanted: Sequence[CachedRequest], free: Sequence[CachedRequest] = ()) -> list[Array]:
        found: dict[int, Array] = {}
        get_or_compute(
            self.runtime,
            self.prompt_store,
            self._compute,
            self.depth,
            lambda rows, value: found.update(dict.fromkeys(rows, value)),
            wanted,
            free,
        )
        return [found[row].copy() for row in range(len(wanted))]  # The originals are shared with the cache.

    def _compute(self, requests: Sequence[Request]) -> Generator[Results]:
        with closing(self._engine().run(requests)) as passes:
            for results in passes:
                for request, value in results:
                    if not np.isfinite(value).all():
                        raise non_finite(self.name, self.weights, request)
                yield results

    def patch_for_each(self, patches: Patches, count: int) -> Sequence[BasePatch | None]:
        """Expand ``patches`` to one patch or None per prompt. Raises InputError if a patch does not fit the model."""
        if isinstance(patches, Intervention):
            raise InputError("an intervention has a patch for each group: give its .patches(groups), or its .default")
        each = [patches] * count if patches is None or isinstance(patches, BasePatch) else patches
        if len(each) != count:
            raise InputError(f"there are {len(each)} patches for {count} prompts")
        for patch in (part for whole in set(each) for part in stream_patches(whole)):
            self._check_layers(patch.layers)
            if patch.vector.shape != (self.width,):
                raise InputError(f"{self.name} is {self.width} wide, but the patch has shape {patch.vector.shape}")
        return each

    def _check_layers(self, layers: Sequence[int]) -> None:
        for layer in layers:
            if not 0 <= layer <= self.depth:
                raise InputError(f"{self.name} has layers 0 to {self.depth}, and no layer {layer}")

    def with_engine[T](self, use: Callable[[Engine], T]) -> T:
        """Call ``use`` with the loaded model, which no other thread may use meanwhile."""
        with self.runtime.lock:
            return use(self._engine())

    def _engine(self) -> Engine:
        return self.runtime.engine(self.weights, self.name, self.base.store)


def _rows(prompts: Sequence[Prompt]) -> list[tuple[int, Prompt]]:
    return list(enumerate(as_list(prompts)))


def _chunks(rows: Sequence[tuple[int, Prompt]], characters: int) -> Iterator[list[tuple[int, Prompt]]]:
    chunk: list[tuple[int, Prompt]] = []
    size = 0
    for row in rows:
        chunk.append(row)
        if (size := size + len(text_of(row[1]))) >= characters or len(chunk) == CHUNK_PROMPTS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def load_model(
    spec: str, *, device: str | None = None, dtype: str | None = None, runtime: Runtime | None = None
) -> Model:
    """Find a causal language model, and return a handle on it.

    Args:
        spec: A folder, or a hub id with an optional ``@revision``. Either may hold a checkpoint or a PEFT adapter.
        device: "cpu", "cuda", "cuda:N", "mps" or "auto". By default, the best one present.
        dtype: "float32", "bfloat16" or "float16". By default float32, but bfloat16 for a large model on a GPU.
        runtime: The Runtime that holds the weights once they are loaded. By default, a shared one.

    Raises:
        InputError: If the dtype is unknown or the device is not present.
        ModelError: If the model cannot be found, loaded or measured.
    """
    source = resolve(str(spec))
    base = source.base or source
    adapter = Adapter(source.folder, source.content, (base.name, base.weights, base.spec)) if source.base else None
    weights = Weights(base.folder, base.content, *hardware.choose(device, dtype, base.folder), adapter=adapter)
    model = Model(source.name, source.weights, weights, source.spec, runtime=runtime or default_runtime())
    _ = model.shape  # Reject an unusable model here, rather than in the middle of a measurement.
    return model
