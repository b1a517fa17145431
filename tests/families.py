"""The architectures under test, each as a tiny config with the feature that makes it awkward."""

from dataclasses import dataclass, field

import tiny


@dataclass
class Family:
    """``packing`` is the fastest that is right for it, and ``blocks`` where the reference finds its blocks."""

    type: str
    packing: str = "tree"
    settings: dict = field(default_factory=dict)
    blocks: str | None = None
    auto: str = "AutoModelForCausalLM"

    def save(self, folder, **more):
        return tiny.save(folder, self.type, auto=self.auto, **self.settings, **more)


WINDOWS = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"] * 2}
CAPS = {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0, "query_pre_attn_scalar": 1}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4, "rope_theta": 1e4}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"] * 2,
    **{f"linear_{name}_head_dim": 8 for name in ("key", "value")},
    **{f"linear_num_{name}_heads": 2 for name in ("key", "value")},
}
VISION = {"hidden_size": 48, "intermediate_size": 256, "num_hidden_layers": 4, "num_attention_heads": 2}
SMALL_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
SPLIT_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
SCALED_ROPE = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 16.0, "original_max_position_embeddings": 32}
SCALED_ROPE |= {"llama_4_scaling_beta": 0.1}
GEMMA4 = {
    "layer_types": WINDOWS["layer_types"],
    "num_kv_shared_layers": 2,
    "global_head_dim": 8,
    "vocab_size_per_layer_input": tiny.VOCABULARY,
    "hidden_size_per_layer_input": 8,
}

FAMILIES = {
    "llama": Family("llama"),
    "mistral": Family("mistral", "padded", {"sliding_window": 16}),
    "gemma2": Family("gemma2", "padded", CAPS | WINDOWS),
    "gemma2 within its window": Family("gemma2", "tree", CAPS),
    "gemma3": Family("gemma3_text", "padded", WINDOWS),
    "qwen2": Family("qwen2"),
    "qwen3": Family("qwen3"),
    "olmo2": Family("olmo2"),
    "phi": Family("phi"),
    "phi3 with long rope": Family(
        "phi3", "single", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 48}
    ),
    "granite with scaled logits": Family("granite", "tree", {"logits_scaling": 3.0, "embedding_multiplier": 4.0}),
    "cohere": Family("cohere", "tree", {"logit_scale": 0.7}),
    "gpt2": Family("gpt2"),
    "gpt-j": Family("gptj", "tree", {"rotary_dim": 4}),
    "gpt-neox": Family("gpt_neox"),
    "gpt-neo": Family("gpt_neo", "padded", {"attention_types": [[["global", "local"], 2]], "window_size": 16}),
    "gpt-neo within its window": Family(
        "gpt_neo", "padded", {"attention_types": [[["global", "local"], 2]], "window_size": 200}
    ),
    "opt": Family("opt", "tree", {"ffn_dim": 64, "word_embed_proj_dim": 16, "init_std": 0.2}, "decoder.layers"),
    "bloom": Family("bloom", "padded"),
    "mpt": Family("mpt", "padded", {"max_seq_len": 512}, "blocks"),
    "falcon": Family("falcon"),
    "falcon with alibi": Family("falcon", "padded", {"alibi": True}),
    "mixtral": Family("mixtral", "tree", {"num_local_experts": 4}),
    "qwen3 with experts": Family("qwen3_moe", "tree", EXPERTS),
    "lfm2, with convolution": Family("lfm2", "padded", {"layer_types": ["conv", "full_attention"] * 2}),
    "qwen3.5, with linear attention": Family("qwen3_5_text", "padded", LINEAR_ATTENTION),
    "mamba": Family("mamba", "padded"),
    "gemma3 with vision": Family(
        "gemma3",
        "padded",
        # Its vision tower has as many blocks as its decoder, and larger ones.
        {"text_config": WINDOWS, "vision_config": VISION | {"image_size": 28}, "mm_tokens_per_image": 4},
        "language_model.layers",
    ),
    "gemma4, with shared keys and values": Family("gemma4_text", "padded", GEMMA4 | {"sliding_window": 16}),
    "gemma4 within its window": Family("gemma4_text", "tree", GEMMA4),
    "gpt-oss": Family("gpt_oss", "padded", WINDOWS | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "ministral3": Family("ministral3", "tree", {"rope_parameters": SCALED_ROPE}),
    "mistral3, with vision": Family(
        "mistral3",
        "tree",
        {"text_config": {"model_type": "mistral", "sliding_window": None}, "vision_config": VISION},
        "language_model.layers",
        "AutoModelForImageTextToText",
    ),
    "qwen3-vl": Family(
        "qwen3_vl",
        "tree",
        {"text_config": {"rope_parameters": SPLIT_ROPE}, "vision_config": SMALL_VISION},
        "language_model.layers",
        "AutoModelForImageTextToText",
    ),
}

STREAMS = {
    **WINDOWS,
    "num_kv_shared_layers": 0,
    "vocab_size_per_layer_input": tiny.VOCABULARY,
    "hidden_size_per_layer_input": 8,
    "activation_sparsity_pattern": [0.0] * 4,
    "laurel_rank": 4,
}
REFUSED = {"gemma3n, with four streams": (Family("gemma3n_text", settings=STREAMS), "one residual stream")}
