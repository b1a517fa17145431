"""A handle on a model. It holds no weights: they load when the cache lacks a measurement."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar, get_args

import numpy as np

from ..arrays import Array
from ..cache import NoStore, Store, digest
from ..errors import InputError
from ..inventory import LABEL
from ..prompts import Pooling, Prompt, as_list
from . import hardware
from .lookup import BACKEND_LOCK, get_or_compute
from .memory import roomy_array
from .patch import Patch
from .readout import POOLINGS, Readout
from .requests import Adapter, Ask, Capture, Generate, Options, Request, ScoredReply, Weights, non_finite
from .source import resolve

if TYPE_CHECKING:
    from ..backend.engine import Engine

# Raise this with any change to what the backend returns for a request. It retires every cache entry.
MEASUREMENT_VERSION = 2
UNTRAINED = " (untrained)"

Patches = Patch | Sequence[Patch | None] | None
T = TypeVar("T")


@dataclass(frozen=True)
class Model:
    """``spec`` is what ``load_model`` needs to find these very weights again."""

    name: str
    revision: str
    weights: Weights = field(repr=False)
    spec: str = field(default="", repr=False)
    cached: bool = field(default=True, repr=False)

    @property
    def content(self) -> str:
        """A hash of its files. Untrained weights have one of their own."""
        files = (self.weights.adapter or self.weights).content
        return digest(files, "untrained") if self.weights.untrained else files

    @cached_property
    def store(self) -> Store:
        w, device = self.weights, self.weights.device.partition(":")[0]
        identity = ((w.adapter or w).content, w.dtype, device, w.untrained, hardware.library_versions())
        store = Store.named(f"models/{digest(identity, MEASUREMENT_VERSION)}")
        base = w.adapter.base[0] if w.adapter else self.name.removesuffix(UNTRAINED)
        store.remember_json(LABEL, lambda: [self.name, base, f"{device}, {w.dtype}"])
        return store

    @property
    def entries(self) -> Store:
        """Where what depends on prompts is kept."""
        return self.store if self.cached else NoStore(self.store.folder)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Blocks and width. The first time, this loads the model, and refuses one that cannot be measured."""
        depth, width = self.store.remember_json("shape", lambda: self._with_engine(lambda engine: engine.shape))
        return depth, width

    @property
    def depth(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    def untrained(self) -> "Model":
        """The same architecture and tokenizer, with freshly initialized weights."""
        return replace(self, name=self.base.name + UNTRAINED, weights=replace(self.base.weights, untrained=True))

    @cached_property
    def base(self) -> "Model":
        """The model without its adapter; itself, if it has none."""
        adapter = self.weights.adapter
        if adapter is None:
            return self
        name, revision, spec = adapter.base
        return replace(self, name=name, revision=revision, spec=spec, weights=replace(self.weights, adapter=None))

    def uncached(self) -> "Model":
        """The same model, but nothing about its prompts is looked up or stored."""
        return replace(self, cached=False)

    def fingerprint(self) -> Array:
        """A sample of the weights, by which they can be recognized in memory."""
        sample = self.store.remember(
            "sample of the weights", lambda: self._with_engine(lambda engine: {"sample": engine.fingerprint()})
        )
        return sample["sample"]

    def tokenize(self, prompt: Prompt) -> list[int]:
        """Exactly what the model is fed."""
        return list(self._with_engine(lambda engine: engine.tokenizer.encode(as_list([prompt])[0], row=0)))

    def activations(
        self, prompts: Sequence[Prompt], layers: Sequence[int] | None = None, pooling: Pooling = "last"
    ) -> Array:
        """The residual stream as float32 [prompts, layers, width]; by default at all ``depth + 1`` layers.

        Layer 0 is the input of the first block, and layer k the output of block k, before any final norm.
        """
        return self.pooled(prompts, layers, [pooling])[:, 0]

    def pooled(self, prompts: Sequence[Prompt], layers: Sequence[int] | None, poolings: Sequence[Pooling]) -> Array:
        """[prompts, poolings, layers, width], from one pass."""
        if unknown := set(poolings) - set(get_args(Pooling)):
            raise InputError(f"unknown pooling {unknown.pop()!r}: choose from {', '.join(get_args(Pooling))}")
        layers, rows = list(range(self.depth + 1) if layers is None else layers), _rows(prompts)
        self._check_layers(layers)
        depth = max(layers, default=0)
        others = [other for other in POOLINGS if other not in poolings and self.cached]
        wanted, free = ([Capture(*row, each, depth) for row in rows for each in own] for own in (poolings, others))
        found = roomy_array((len(wanted), len(layers), self.width))

        def receive(places: list[int], value: Array) -> None:
            found[places] = value[layers]

        get_or_compute(self.entries, self._compute, self.depth, receive, wanted, free)
        return found.reshape(len(rows), len(poolings), len(layers), self.width)

    def answer_probabilities(
        self,
        prompts: Sequence[Prompt],
        options: Sequence[str],
        patches: Patches = None,
        *,
        capture: bool = False,
    ) -> Array:
        """[prompts, options]: the probability that the reply starts with each option, in any spelling.

        ``patches`` is one for all prompts or one each. With ``capture``, the same pass also caches the
        unpatched last-token activations.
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
        """As ``answer_probabilities``, but in logarithms, and with each prompt's own options."""
        each = self.patch_for_each(patches, len(prompts))
        wanted = [Ask(row, prompt, options[row], each[row]) for row, prompt in _rows(prompts)]
        free = [Capture(ask.row, ask.prompt, "last", self.depth) for ask in wanted if capture]
        return self._measure(wanted, free)

    def generate(self, prompts: Sequence[Prompt], patches: Patches = None, max_new_tokens: int = 24) -> list[str]:
        """Greedy replies, whatever the checkpoint's own generation settings say."""
        return [value.tobytes().decode() for value in self._measure(self._writing(prompts, patches, max_new_tokens))]

    def scored_replies(
        self, prompts: Sequence[Prompt], readout: Readout, patches: Patches = None, max_new_tokens: int = 24
    ) -> list[ScoredReply]:
        """Greedy replies, with the readout's score before the first token and at each. They are not cached."""
        wanted = self._writing(prompts, patches, max_new_tokens)
        replies = self._with_engine(
            lambda engine: {request.row: reply for request, reply in engine.write(wanted, max_new_tokens, readout)}
        )
        return [replies[request.row] for request in wanted]

    def _writing(self, prompts: Sequence[Prompt], patches: Patches, limit: int) -> list[Generate]:
        each = self.patch_for_each(patches, len(prompts))
        return [Generate(row, prompt, limit, each[row]) for row, prompt in _rows(prompts)]

    def _measure(self, wanted: Sequence[Request], free: Sequence[Request] = ()) -> list[Array]:
        found: dict[int, Array] = {}
        get_or_compute(
            self.entries,
            self._compute,
            self.depth,
            lambda rows, value: found.update(dict.fromkeys(rows, value)),
            wanted,
            free,
        )
        return [found[row] for row in range(len(wanted))]

    def _compute(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Array]]:
        for request, value in self._engine().run(requests):
            if not np.isfinite(value).all():
                raise non_finite(self.name, self.weights, request)
            yield request, value

    def patch_for_each(self, patches: Patches, count: int) -> Sequence[Patch | None]:
        """One patch or None for each of ``count`` prompts. Raises InputError for any that does not fit the model."""
        each = [patches] * count if patches is None or isinstance(patches, Patch) else patches
        if len(each) != count:
            raise InputError(f"there are {len(each)} patches for {count} prompts")
        for patch in filter(None, set(each)):
            self._check_layers(patch.layers)
            if patch.vector.shape != (self.width,):
                raise InputError(f"{self.name} is {self.width} wide, but the patch has shape {patch.vector.shape}")
        return each

    def _check_layers(self, layers: Sequence[int]) -> None:
        for layer in layers:
            if not 0 <= layer <= self.depth:
                raise InputError(f"{self.name} has layers 0 to {self.depth}, and no layer {layer}")

    def _with_engine(self, use: Callable[["Engine"], T]) -> T:
        with BACKEND_LOCK:
            return use(self._engine())

    def _engine(self) -> "Engine":
        from ..backend.engine import engine_for

        return engine_for(self.weights, self.name, self.base.store)


def _rows(prompts: Sequence[Prompt]) -> list[tuple[int, Prompt]]:
    return list(enumerate(as_list(prompts)))


def load_model(spec: str, *, device: str | None = None, dtype: str | None = None) -> Model:
    """A handle on a causal language model: a folder, or a hub id with an optional ``@revision``.

    Either may hold a checkpoint or a PEFT adapter.
    """
    source = resolve(str(spec))
    base = source.base or source
    adapter = Adapter(source.folder, source.content, (base.name, base.weights, base.spec)) if source.base else None
    weights = Weights(base.folder, base.content, *hardware.choose(device, dtype, base.folder), adapter=adapter)
    model = Model(source.name, source.weights, weights, source.spec)
    _ = model.shape  # Refuse an unusable model here, once, and not in the middle of a measurement.
    return model
