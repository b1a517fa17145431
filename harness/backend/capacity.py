"""What fits: a prompt in the context, and a model or a pass in memory."""

import gc
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import safe_open

from ..errors import ModelError
from ..models.hardware import SPREAD
from ..models.memory import free_bytes
from ..models.requests import Weights

# The names that configs give the context. Most have the first, or map their own name to it.
CONTEXT_SETTINGS = ("max_position_embeddings", "max_seq_len", "max_target_positions")
# Weights of any other type are quantized, and stay so.
FLOATS = ("F64", "F32", "F16", "BF16")
# Only CUDA has an error class for it.
OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED", re.I)


def context_of(model: Any) -> int | None:
    config = model.config.get_text_config()
    return next((size for name in CONTEXT_SETTINGS if (size := getattr(config, name, None)) and size > 0), None)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


@contextmanager
def explained(weights: Weights, name: str) -> Iterator[None]:
    """For work that cannot be made smaller: running out of memory is one error, with what to try."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise ModelError(f"{name}: memory ran out. {advice(weights)}") from None


def release() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def check_fit(weights: Weights, name: str) -> None:
    """Refuse weights that cannot fit, by their files' headers, before the system kills the run for loading them."""
    if weights.device == SPREAD:  # accelerate sends what the GPUs cannot hold to the CPU, and says if that fails.
        return
    needed, size = 0, getattr(torch, weights.dtype).itemsize
    for path in weights.folder.glob("model*.safetensors"):
        with safe_open(path, "np") as file:
            for tensor in map(file.get_slice, file.keys()):
                needed += math.prod(tensor.get_shape()) * (size if tensor.get_dtype() in FLOATS else 1)
    free = torch.cuda.mem_get_info(weights.device)[0] if weights.device.startswith("cuda") else free_bytes()
    if needed > free:
        raise ModelError(
            f"{name}: its weights need {needed / 1e9:.1f} GB in {weights.dtype}, and {weights.device} has "
            f"{free / 1e9:.1f} GB free. {advice(weights)}"
        )


def advice(weights: Weights) -> str:
    halve = ["--dtype bfloat16, which halves what it needs"] * (weights.dtype == "float32")
    spread = ["--device auto, which spreads it over the GPUs and the CPU"] * weights.device.startswith("cuda")
    return f"Try {'; '.join([*halve, *spread, 'fewer workers'])}; or a smaller model."
