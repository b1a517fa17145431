"""Compute a probe's scores from the forward passes that the user's own ``generate`` call runs anyway."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from transformers import LogitsProcessorList, StoppingCriteriaList

from ..core.arrays import Array
from ..core.errors import InputError, ModelError
from ..core.running_scores import DeployedProbe, running_scores
from ..core.watch import Watch
from .hooks import find_blocks, first_device, hooked_residual_stream, logits_at, replacing

SAMPLES_PER_TENSOR = 8
FINGERPRINT_EMBEDDING_ROWS = 256
# With these options, a forward pass does not add exactly one token to each of a fixed set of rows.
UNSUPPORTED_DECODING_OPTIONS = ("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit", "guidance_scale")
_MONITOR_LOCKS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def describe(model: Any) -> tuple[str, tuple[int, int]]:
    """Return a transformers model's name, and its number of blocks and hidden size."""
    if not (hasattr(model, "config") and hasattr(model, "generate")):
        raise InputError(
            f"a monitor needs the transformers model whose `generate` you call, not {type(model).__name__}"
        )
    name = Path(model.config.name_or_path).name or type(model).__name__
    return name, (len(find_blocks(model)), model.config.get_text_config().hidden_size)


def fingerprint(model: Any) -> Array:
    """Sample a few weights of the embeddings and of every block, to identify a model that has no files to hash.

    Offloaded weights give NaN.
    """
    samples = []
    # Only the first rows are sampled, because tokens may have been added at the end, such as a pad token.
    embeddings = model.get_input_embeddings().weight[:FINGERPRINT_EMBEDDING_ROWS]
    for weights in map(Tensor.detach, (embeddings, *(p for block in find_blocks(model) for p in block.parameters()))):
        chosen = weights.reshape(-1)[:: max(1, weights.numel() // SAMPLES_PER_TENSOR - 1)][:SAMPLES_PER_TENSOR]
        samples.append(torch.full(chosen.shape, torch.nan) if chosen.is_meta else chosen.float().cpu())
    return torch.cat(samples).numpy()


def has_fingerprint(model: Any, expected: Array) -> bool:
    """Whether the model's weights match the ``expected`` fingerprint, allowing for rounding to half precision."""
    found = fingerprint(model)
    if found.shape != expected.shape:
        return False
    ours, theirs = torch.from_numpy(found), torch.tensor(expected)
    same = (ours == theirs) | ours.isnan() | theirs.isnan()
    for half in (torch.bfloat16, torch.float16):
        same |= (ours == theirs.to(half)) | (theirs == ours.to(half))
    return bool(same.all())


@contextmanager
def monitoring(model: Any, probe: DeployedProbe, watch: Watch) -> Iterator[Watch]:
    """Record the probe's scores in ``watch`` for each call of ``model.generate`` while the context is open.

    Locks let only one thread monitor a model at a time, and only one ``generate`` call run at a time under a monitor.
    """
    with _MONITOR_LOCKS.setdefault(model, threading.RLock()), _monitoring(model, probe, watch):
        yield watch


@contextmanager
def _monitoring(model: Any, probe: DeployedProbe, watch: Watch) -> Iterator[None]:
    generate, blocks, one_call = model.generate, find_blocks(model), threading.Lock()

    def monitored(*args: Any, **options: Any) -> Any:
        options |= zip(inspect.signature(generate).parameters, args, strict=False) if len(args) > 1 else ()
        call = _MonitoredCall(model, probe, watch, options)
        options["logits_processor"] = LogitsProcessorList([*(options.get("logits_processor") or ()), call.step])
        if watch.stop or watch.stop_on_alarm:
            options["stopping_criteria"] = StoppingCriteriaList([*(options.get("stopping_criteria") or ()), call.done])
        with (
            one_call,
            hooked_residual_stream(blocks, call.read, probe.layers),
            _keeping_all_tokens(model, options),
        ):
            return generate(*(args if len(args) == 1 else ()), **options)

    ran: set[bool] = set()
    with replacing([model], "generate", monitored), blocks[0].register_forward_pre_hook(lambda *_: ran.add(True)):
        yield
    if ran and not watch.readings:  # Otherwise a request would silently go unscored.
        raise InputError(
            "the model ran, but unmonitored: look `model.generate` up inside the `with` block, not before it"
        )


@contextmanager
def _keeping_all_tokens(model: Any, options: dict[str, Any]) -> Iterator[None]:
    """Make the model run every token through all its layers, while still computing only the last token's logits.

    A model that is asked for only the last logits may drop the other tokens early, but the probe needs them.
    """
    if not getattr(model, "_supports_logits_to_keep", bool)():
        yield
        return
    options["logits_to_keep"], thread = 0, threading.get_ident()

    def last_token(_: Any, args: tuple[Tensor, ...]) -> Tensor:
        return args[0][:, -1:] if threading.get_ident() == thread else args[0]

    with model.get_output_embeddings().register_forward_pre_hook(last_token):
        yield


class _MonitoredCall:
    """The state of one call of ``generate``.

    Hooks project each token's activations onto the probe's weights, and ``step`` turns the projections into scores.
    """

    def __init__(self, model: Any, probe: DeployedProbe, watch: Watch, options: dict[str, Any]) -> None:
        def setting(name: str) -> Any:
            configs = (options.get("generation_config"), model.generation_config)
            given = (options.get(name), *(getattr(config, name, None) for config in configs))
            return next((value for value in given if value is not None), None)

        if (setting("num_beams") or 1) > 1 or any(
            setting(name) not in (None, False) for name in UNSUPPORTED_DECODING_OPTIONS
        ):
            raise InputError("a monitor follows greedy or sampled decoding, not beam search, guidance or assistants")
        stops, pads = (_listed(setting(name)) for name in ("eos_token_id", "pad_token_id"))
        if (watch.stop or watch.stop_on_alarm) and not stops + pads:
            raise ModelError("a request cannot be stopped without an eos_token_id or a pad_token_id")
        self._model, self._layers, self._watch, self._mask = model, probe.layers, watch, options.get("attention_mask")
        self._stops, self._padding = stops, [pad for pad in pads if pad not in stops]
        # A model may generate the pad token itself, so it counts as padding only if a stopping criterion or a stop
        # string could have ended the row.
        self._may_pad = bool(options.get("stopping_criteria") or setting("stop_strings"))
        # The probe's weights stay on one device, though the layers that it reads may be spread over several.
        self._device = first_device(model)
        self._scores = running_scores(probe, lambda array: torch.tensor(array, device=self._device))
        self._passes: list[Tensor] = []  # Each is [rows, tokens, 2].
        self._ended: set[int] = set()
        self._position = 0

    def read(self, layer: int, hidden: Tensor) -> Tensor:
        projected = self._scores.project(layer, hidden.to(self._device, torch.float32))
        projected = projected if layer == min(self._layers) else projected + self._passes.pop()
        self._passes.append(self._scores.outputs(projected) if layer == max(self._layers) else projected)
        return hidden

    def step(self, tokens: Tensor, logits: Tensor) -> Tensor:
        padded: set[int] = set()
        if self._position:
            scores = self._scores.step(self._passes[-1][:, -1].cpu().numpy().astype(float))
            written = list(enumerate(tokens[:, -1].tolist()))
            self._ended |= {row for row, token in written if token in self._stops}
            padded = {row for row, token in written if self._may_pad and token in self._padding}
        else:
            scores = self._scores.start(*self._prompt_outputs(tokens))
        self._passes.clear()
        self._watch.record(self._position, scores.tolist(), self._ended | padded)
        self._position += 1
        if stopped := sorted(self._watch.stopped):
            logits = logits.clone()
            logits[stopped] = -torch.inf
            logits[stopped, (self._stops or self._padding)[0]] = 0.0
        return logits

    def done(self, tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.tensor([row in self._watch.stopped for row in range(len(tokens))], device=tokens.device)

    def _prompt_outputs(self, tokens: Tensor) -> tuple[Array, Array]:
        """The probe's outputs at every position of the prompts, and which positions are not padding."""
        seen = torch.cat(self._passes, dim=1)
        if self._mask is not None:
            mask = self._mask.repeat_interleave(len(tokens) // len(self._mask), dim=0)
        elif tokens.shape[1]:  # Infer the mask from the pad tokens, as `generate` does.
            mask = (~torch.isin(tokens, tokens.new_tensor(self._padding))).long()
        else:
            mask = tokens.new_ones(seen.shape[:2])
        if not mask[:, -1].all():
            raise InputError(
                'the batch is padded on the right, so its last tokens are padding: use padding_side="left"'
            )
        # The hooks did not see the tokens in a KV cache that the caller passed in, so those need an extra forward pass.
        if unseen := mask.shape[1] - seen.shape[1]:
            if tokens.shape != mask.shape:
                raise InputError("with a cache that is already filled, a monitor needs the whole prompt's input_ids")
            start = mask[:, :unseen]
            with logits_at(self._model, tokens.new_zeros(1)):
                positions = (start.cumsum(dim=1) - 1).clamp(min=0)
                self._model(input_ids=tokens[:, :unseen], attention_mask=start, position_ids=positions, use_cache=False)
            seen = torch.cat([self._passes[-1], seen], dim=1)
        return seen.cpu().numpy().astype(float), mask.bool().cpu().numpy()


def _listed(tokens: Any) -> list[int]:
    return [] if tokens is None else torch.as_tensor(tokens).flatten().tolist()
