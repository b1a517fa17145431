"""Read and change the residual stream. Every hook is a context manager, so none outlives an error."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..core.patches import Clamp, StreamPatch

StreamHook = Callable[[int, Tensor], Tensor]
PatchPlaces = Sequence[tuple[StreamPatch, Tensor]]


def find_blocks(model: Any) -> list[nn.Module]:
    """The decoder's largest list of modules that has one entry per layer; empty if there is none."""
    depth = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    for root in (model.get_decoder(), model):
        lists = [module for module in root.modules() if isinstance(module, nn.ModuleList) and len(module) == depth]
        if lists:
            return list(max(lists, key=lambda blocks: sum(p.numel() for p in blocks.parameters())))
    return []


def first_device(model: Any) -> torch.device:
    """The first device that holds weights."""
    return next((each.device for each in model.parameters() if not each.is_meta), torch.device("cpu"))


@contextmanager
def hooked_residual_stream(
    blocks: Sequence[nn.Module], visit: StreamHook, layers: Iterable[int] | None = None
) -> Iterator[None]:
    """Pass the residual stream through ``visit(layer, hidden)`` at these layers, or by default at all layers.

    Forward passes that other threads run meanwhile are not affected.
    """
    thread = threading.get_ident()

    def own(layer: int, hidden: Tensor) -> Tensor:
        return visit(layer, hidden) if threading.get_ident() == thread else hidden

    def before(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args:
            return (own(0, args[0]), *args[1:]), kwargs
        return args, {**kwargs, "hidden_states": own(0, kwargs["hidden_states"])}

    def after(layer: int) -> Callable[..., Any]:
        def hook(_: nn.Module, args: Any, output: Any) -> Any:
            if isinstance(output, Tensor):
                return own(layer, output)
            return type(output)([own(layer, output[0]), *output[1:]])

        return hook

    with ExitStack() as stack:
        for layer in range(len(blocks) + 1) if layers is None else layers:
            if layer == 0:
                stack.enter_context(blocks[0].register_forward_pre_hook(before, with_kwargs=True))
            else:
                stack.enter_context(blocks[layer - 1].register_forward_hook(after(layer)))
        yield


@contextmanager
def replacing(modules: Sequence[object], method: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Replace a method of these modules while the context is open."""
    # accelerate and peft set methods on the instance, and those must be restored afterwards.
    own = [vars(module).get(method) for module in modules]
    try:
        for module in modules:
            vars(module)[method] = replacement
        yield
    finally:
        for module, before in zip(modules, own, strict=True):
            vars(module).pop(method, None)
            if before is not None:
                vars(module)[method] = before


@contextmanager
def logits_at(model: Any, places: Tensor) -> Iterator[None]:
    """Compute logits only at these indices of the flattened [batch, tokens].

    The hook narrows the output head's input, so the model still applies its own logit capping and scaling.
    """

    def narrow(_: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
        return args[0].flatten(0, 1)[places.to(args[0].device)][None]

    with model.get_output_embeddings().register_forward_pre_hook(narrow):
        yield


def patched(hidden: Tensor, layer: int, places: PatchPlaces) -> Tensor:
    """Apply each patch in turn, at its indices in the flattened [batch, tokens] of ``hidden``."""
    active = [(patch, at) for patch, at in places if layer in patch.layers]
    if not active:
        return hidden
    flat = hidden.flatten(0, 1).clone()
    for patch, at in active:
        at = at.to(flat.device)
        rows = flat[at].float()
        vector = torch.tensor(patch.vector, dtype=torch.float32, device=flat.device)
        if isinstance(patch, Clamp):
            rows += (patch.value_by_layer[layer] - rows @ vector)[:, None] * vector
        else:
            rows += vector
        flat[at] = rows.to(flat.dtype)
    return flat.view(hidden.shape)
