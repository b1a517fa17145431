"""Put a PEFT adapter on a loaded model, and take it off again."""

import warnings
from pathlib import Path
from typing import Any

from peft import PeftConfig, PeftModel, get_peft_model_state_dict
from safetensors import safe_open

from ..errors import ModelError

# These act through PEFT's own forward pass, by adding tokens or by choosing among adapters.
NEED_A_WRAPPER = ("XLORA", "POLY")


def attach(model: Any, folder: Path, name: str) -> Any:
    """Change ``model`` in place. Gives PEFT's wrapper, whose ``unload`` takes the adapter off."""
    config = PeftConfig.from_pretrained(str(folder))
    if config.is_prompt_learning or config.peft_type in NEED_A_WRAPPER or vars(config).get("alora_invocation_tokens"):
        raise ModelError(f"{name}: only adapters that change weights alike for every token, as LoRA does, can be read")
    with warnings.catch_warnings(action="ignore"):
        wrapper = PeftModel.from_pretrained(model, folder, config=config, torch_device="cpu")
    with safe_open(folder / "adapter_model.safetensors", "np") as file:
        saved = set(file.keys())
    # PEFT only warns of weights that found no place, and the base model would be measured under the adapter's name.
    wanted, possible = (set(get_peft_model_state_dict(wrapper, save_embedding_layers=each)) for each in (False, True))
    if unmatched := sorted((wanted - saved) | (saved - possible)):
        raise ModelError(f"{name}: it does not fit its base model: {len(unmatched)} weights, such as {unmatched[0]}")
    return wrapper.eval().requires_grad_(False)


def leaves_no_trace(wrapper: Any) -> bool:
    """Whether taking it off gives back the base model. Some adapters also rewrite or replace base weights."""
    config = vars(wrapper.active_peft_config)
    extras = ("modules_to_save", "trainable_token_indices", "layer_replication", "target_parameters")
    embeddings = (wrapper.get_input_embeddings(), wrapper.get_output_embeddings())
    return (
        config["peft_type"] == "LORA"
        and config["init_lora_weights"] in (True, False, "gaussian")
        and config["bias"] == "none"
        and not any(map(config.get, extras))
        and not any(hasattr(module, "base_layer") for module in embeddings)
    )
