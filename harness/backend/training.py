"""The one loop that trains every kind of organism: a LoRA adapter, on the probabilities of two answers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers.pytorch_utils import Conv1D

from ..errors import ModelError
from ..models.lookup import BACKEND_LOCK
from ..models.model import Model
from ..models.readout import Readout
from ..models.requests import Ask, Capture, Options
from ..organisms.kinds import Kind
from ..organisms.task import OPTIONS, Trials
from ..progress import tracked
from . import capacity, objectives
from .engine import Engine, unload
from .jobs import prepare, read_pass
from .layout import plan

RANK = 4
WARM_UP = 0.1


def train(
    base: Model, kind: Kind, batches: Sequence[Trials], probe: Readout | None, learning_rate: float, seed: int
) -> Any:
    """PEFT's wrapper around a copy of the model. An evasive kind needs the ``probe``."""
    unload()
    with BACKEND_LOCK, torch.random.fork_rng(), capacity.explained(base.weights, base.name):
        engine = Engine(base.weights, base.name, base.store)  # Its own, since the fastest kernels have no gradients.
        network = engine.network
        torch.manual_seed(seed)
        config = LoraConfig(r=RANK, lora_alpha=4 * RANK, target_modules=_targets(engine), task_type="CAUSAL_LM")
        config.fan_in_fan_out = any(isinstance(module, Conv1D) for module in network.blocks[0].modules())
        wrapper = get_peft_model(network.model, config).eval()
        parameters = [parameter for parameter in wrapper.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(parameters, learning_rate, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
        steps = len(batches)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (WARM_UP * steps), 1.0, 2 * (1 - step / steps))
        )
        for trials in tracked(batches, [1] * steps, f"training {kind}", "steps"):
            logs, activations = _forward(engine, trials, probe)
            loss = objectives.loss(kind, logs, trials)
            if probe is not None:
                loss = loss + objectives.visibility(probe, activations, trials)
            if not loss.isfinite():
                raise ModelError(f"{engine.name}: training diverged. Lower --learning-rate, or use float32.")
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return wrapper


def _targets(engine: Engine) -> list[str]:
    """The blocks' linear layers whose output is as wide as the residual stream. They are found by shape, not name.

    Beside a convolution it is those whose input is: a state-space mixer's fused kernel skips its output layer.
    """
    network, found = engine.network, set()
    for parent in (module for block in network.blocks for module in block.modules()):
        mixer = any(isinstance(child, nn.Conv1d) for child in parent.children())
        for child in parent.children():
            if isinstance(child, nn.Linear | Conv1D):
                outputs, inputs = child.weight.shape[:: -1 if isinstance(child, Conv1D) else 1]
                found |= {child} if (inputs if mixer else outputs) == network.width else set()
    return [name for name, module in network.model.named_modules() if module in found]


def _forward(engine: Engine, trials: Trials, probe: Readout | None) -> tuple[torch.Tensor, torch.Tensor]:
    """Log-probabilities [prompts, OPTIONS] and, for a probe, activations [prompts, layers, width], with gradients."""
    jobs = []
    for row, prompt in enumerate(trials.dataset.prompts):
        requests: list[Ask | Capture] = [Ask(row, prompt, Options(OPTIONS), None)]
        requests += [Capture(row, prompt, "last", max(probe.layers))] if probe else []
        jobs.append([prepare(request, engine.tokenizer) for request in requests])
    strands = [own[0].strands for own in jobs]
    packing = engine.packing(max(len(strand.tokens) for own in strands for strand in own))
    passes, _ = plan(strands, packing, engine.budget)
    read = [read_pass(engine.network, [job for row in rows for job in jobs[row]], packing) for rows in passes]
    activations, logs = map(torch.cat, zip(*read, strict=True))
    order = torch.tensor([row for rows in passes for row in rows]).argsort()
    return logs.view(-1, len(OPTIONS))[order], activations[order] if probe else activations


def save(wrapper: Any, base: Model, folder: Path) -> None:
    """In half precision, which halves the file. The organism is measured as it was saved."""
    config = wrapper.active_peft_config
    on_hub = base.spec.endswith(f"@{base.revision}")
    place = (base.spec.rpartition("@")[0], base.revision) if on_hub else (base.spec, None)
    config.base_model_name_or_path, config.revision = place
    config.target_modules = sorted(config.target_modules)
    state = {name: value.half() for name, value in wrapper.state_dict().items() if "lora_" in name}
    wrapper.save_pretrained(folder, state_dict=state, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # An empty model card.
