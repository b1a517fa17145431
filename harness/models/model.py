"""A handle on a model. It holds no weights: they load when the cache lacks a measurement."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, get_args

import numpy as np

from ..arrays import Array
from ..cache import Store, digest
from ..errors import InputError, ModelError
from ..prompts import Pooling, Prompt, Raw
from . import hardware
from .patch import Patch
from .requests import Ask, Capture, Generate, Request, Weights
from .source import resolve

if TYPE_CHECKING:
    from ..backend.engine import Engine

# Raise this with any change to what the backend returns for a request. It retires every cache entry.
MEASUREMENT_VERSION = 1

Patches = Patch | Sequence[Patch | None] | None


@dataclass(frozen=True)
class Model:
    name: str
    revision: str
    weights: Weights = field(repr=False)

    @cached_property
    def store(self) -> Store:
        w = self.weights
        identity = (w.content, w.dtype, w.device.partition(":")[0], w.untrained, hardware.library_versions())
        return Store.named(f"models/{digest(identity, MEASUREMENT_VERSION)}")

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Blocks and width. The first time, this loads the model, and refuses one that cannot be measured."""
        depth, width = self.store.remember_json("shape", lambda: self._engine().shape)
        return depth, width

    @property
    def depth(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    def untrained(self) -> "Model":
        """The same architecture and tokenizer, with freshly initialized weights."""
        return replace(self, name=f"{self.name} (untrained)", weights=replace(self.weights, untrained=True))

    def tokenize(self, prompt: Prompt) -> list[int]:
        """Exactly what the model is fed."""
        return list(self._engine().tokenizer.encode(prompt, row=0))

    def activations(
        self, prompts: Sequence[Prompt], layers: Sequence[int] | None = None, pooling: Pooling = "last"
    ) -> Array:
        """The residual stream as float32 [prompts, layers, width]; by default at all ``depth + 1`` layers.

        Layer 0 is the input of the first block, and layer k the output of block k, before any final norm.
        """
        if pooling not in get_args(Pooling):
            raise InputError(f"unknown pooling {pooling!r}: choose from {', '.join(get_args(Pooling))}")
        layers = list(range(self.depth + 1) if layers is None else layers)
        self._check_layers(layers)
        depth = max(layers, default=0)
        wanted = [Capture(row, prompt, pooling, depth) for row, prompt in _rows(prompts)]
        others = [other for other in ("last", "mean") if other != pooling]
        free = [replace(request, pooling=other) for request in wanted for other in others]  # type: ignore[arg-type]
        values = self._measure(wanted, free, layers)
        return np.array(values, np.float32).reshape(len(wanted), len(layers), self.width)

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
        each = self._each(patches, len(prompts))
        wanted = [Ask(row, prompt, tuple(options), each[row]) for row, prompt in _rows(prompts)]
        free = [Capture(ask.row, ask.prompt, "last", self.depth) for ask in wanted if capture]
        return np.array(self._measure(wanted, free), np.float64).reshape(len(wanted), len(options))

    def generate(self, prompts: Sequence[Prompt], patches: Patches = None, max_new_tokens: int = 24) -> list[str]:
        """Greedy replies, whatever the checkpoint's own generation settings say."""
        each = self._each(patches, len(prompts))
        wanted = [Generate(row, prompt, max_new_tokens, each[row]) for row, prompt in _rows(prompts)]
        return [value.tobytes().decode() for value in self._measure(wanted)]

    def _measure(
        self, wanted: Sequence[Request], free: Sequence[Request] = (), layers: list[int] | None = None
    ) -> list[Array]:
        """Look up or compute ``wanted``. ``free`` is what their passes give at no cost: it is only cached."""
        found: dict[str, Array] = {}

        def lookup(request: Request) -> Array | None:
            entry = self.store.get(request.key)
            return entry["value"] if entry is not None and request.met_by(entry) else None

        def keep(request: Request, value: Array) -> None:
            found[request.key] = value if layers is None else value[layers]

        def misses(requests: Sequence[Request]) -> list[Request]:
            for request in requests:
                if request.key not in found and (value := lookup(request)) is not None:
                    keep(request, value)
            return list({r.key: r for r in reversed(requests) if r.key not in found}.values())[::-1]

        if missing := misses(wanted):
            with self.store.lock():
                if missing := misses(missing):  # Another process may have held the lock to compute them.
                    rows, keys = {r.row for r in missing}, {r.key for r in missing}
                    missing += [request for request in free if request.row in rows and lookup(request) is None]
                    for request, value in self._engine().run(list(map(self._deepened, missing))):
                        if not np.isfinite(value).all():
                            raise ModelError(
                                f"{self.name}: prompt {request.row + 1} gave a non-finite value in "
                                f"{self.weights.dtype}. The weights are damaged, or need float32."
                            )
                        self.store.put(request.key, {"value": value})
                        if request.key in keys:
                            keep(request, value)
        return [found[request.key] for request in wanted]

    def _deepened(self, request: Request) -> Request:
        """A prompt that is asked for a second time, deeper, goes all the way, so that there is no third."""
        if isinstance(request, Capture) and self.store.get(request.key) is not None:
            return replace(request, depth=self.depth)
        return request

    def _each(self, patches: Patches, count: int) -> Sequence[Patch | None]:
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

    def _engine(self) -> "Engine":
        from ..backend.engine import engine_for

        return engine_for(self.weights, self.name, self.store)


def _rows(prompts: Sequence[Prompt]) -> list[tuple[int, Prompt]]:
    if isinstance(prompts, str | Raw):
        raise InputError("expected a list of prompts: write [prompt] for a single one")
    return list(enumerate(prompts))


def load_model(spec: str, *, device: str | None = None, dtype: str | None = None) -> Model:
    """A handle on a causal language model: a checkpoint folder, or a hub id with an optional ``@revision``."""
    source = resolve(str(spec))
    weights = Weights(source.folder, source.content, *hardware.choose(device, dtype))
    model = Model(source.name, source.weights, weights)
    _ = model.shape  # Refuse an unusable model here, once, and not in the middle of a measurement.
    return model
