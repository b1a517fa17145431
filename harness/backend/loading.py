"""Load a checkpoint, and refuse one that is not a whole causal language model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import accelerate
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from ..errors import ModelError, first_line
from ..models.hardware import SPREAD
from ..models.requests import Weights
from . import capacity

UNTRAINED_SEED = 0


def detect_devices() -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [
        *(["cuda", *gpus] if gpus else []),
        *(["mps"] if torch.backends.mps.is_available() else []),
        "cpu",
    ]


def load(weights: Weights, name: str, base: Any = None) -> tuple[Any, Any, Any]:
    """The model, ready for inference, its tokenizer, and its adapter or None. ``base`` may be loaded already."""
    adapter, wrapper = weights.adapter, None
    own_tokenizer = adapter and (adapter.folder / "tokenizer_config.json").exists()
    try:
        with _quiet(), capacity.explained(weights, name):
            model = _load_model(weights, name) if base is None else base
            if adapter:
                from .adapters import attach  # Importing peft takes a while.

                wrapper = attach(model, adapter.folder, name)
            folder = adapter.folder if adapter and own_tokenizer else weights.folder
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"{name}: it could not be loaded: {first_line(error)}") from error
    # Without its files, transformers builds a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise ModelError(f"{name}: it has no tokenizer files. Save the tokenizer beside the weights.")
    # Only where to stop is kept: a checkpoint's settings may turn on sampling or a repetition penalty.
    stops = model.generation_config.eos_token_id
    model.generation_config = GenerationConfig(eos_token_id=tokenizer.eos_token_id if stops is None else stops)
    return model, tokenizer, wrapper


def _load_model(weights: Weights, name: str) -> Any:
    config = AutoConfig.from_pretrained(weights.folder, trust_remote_code=False)
    if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ModelError(f"{name}: it is not a causal language model (its type is {config.model_type})")
    capacity.check_fit(weights, name)
    settings: dict[str, Any] = {"dtype": getattr(torch, weights.dtype), "trust_remote_code": False}
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        settings["attn_implementation"] = "eager"  # The fused kernel silently drops the cap.
    spread = weights.device == SPREAD
    if weights.untrained:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(UNTRAINED_SEED)
            # Drawn in float32, so that every precision gets the same weights.
            model = AutoModelForCausalLM.from_config(config, **{**settings, "dtype": torch.float32})
        for parameter in model.parameters():
            parameter.data = parameter.data.to(settings["dtype"])
        if spread:
            places = accelerate.infer_auto_device_map(
                model, no_split_module_classes=list(model._no_split_modules or ())
            )
            model = accelerate.dispatch_model(model, places)
    else:
        settings["device_map"] = "auto" if spread else weights.device if weights.device.startswith("cuda") else None
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            weights.folder, use_safetensors=True, output_loading_info=True, **settings
        )
        model, report = loaded
        if missing := sorted(report["missing_keys"]):
            raise ModelError(
                f"{name}: it is not a causal language model, or not all of one: "
                f"{len(missing)} weights are missing, such as {missing[0]}"
            )
    return (model if spread else model.to(weights.device)).eval().requires_grad_(False)


@contextmanager
def _quiet() -> Iterator[None]:
    """What transformers would warn of is checked here, and reported as one error."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
