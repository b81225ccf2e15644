"""Which parts of a network train: freezing, and low-rank adapters (LoRA; Hu et al., ICLR 2022)."""

import re
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from trainables.config import Lora, ModelSettings
from trainables.errors import InputError, suggestion
from trainables.models.extras import import_extra
from trainables.models.reuse import own_unfrozen

# The first that the model has: attention's queries and values, its output, or any layer.
DEFAULT_TARGETS = ["query|value|q_proj|v_proj|qkv|q|kv", r"attn\.proj", ".+"]


def adapted(network: nn.Module, settings: ModelSettings, head: str | None, blank: Tensor) -> nn.Module:
    """`head` names the network's last layer, which trains beside a frozen backbone."""
    if settings.freeze == "backbone" or settings.lora:
        if settings.freeze not in ("backbone", ()):
            raise InputError("model.lora: it freezes the whole backbone, so model.freeze cannot list parts.")
        names = [name for name, _ in (*network.named_modules(), *network.named_parameters())]
        frozen = {name for name in names if not (head and (_is_inside(name, head) or _is_inside(head, name)))}
    else:
        frozen = {name for prefix in settings.freeze for name in _starting_with(network, prefix)}
    for name, layer in network.named_modules():
        # Beside adapters, dropout goes on, and only statistics are held.
        if name in frozen and not (settings.lora and next(layer.buffers(recurse=False), None) is None):
            layer.stays_in_evaluation = True
        # A correction writes to the head, even a frozen one.
        own = layer.named_parameters(recurse=False) if name != head else ()
        if kept := [key for key, _ in own if f"{name}.{key}".lstrip(".") in frozen]:
            layer.frozen_parameters = kept
    if settings.freeze or settings.lora:
        # Merging an adapter writes to its layer's weights.
        own_unfrozen(network, set() if settings.lora else frozen_names(network))
    fixed = [parameter for name, parameter in network.named_parameters() if name in frozen]
    if settings.lora:
        _add_adapters(network, settings.lora, frozen, blank)
        if head:
            network.get_submodule(head).requires_grad_(True)
    for parameter in fixed:
        parameter.requires_grad_(False)
    return network


def training_mode(module: nn.Module) -> None:
    """Frozen layers stay as they are in scoring, so that their statistics do not move."""
    for layer in module.train().modules():
        if getattr(layer, "stays_in_evaluation", False):
            layer.training = False


def frozen_names(module: nn.Module) -> set[str]:
    """Of the parameters that stay as the model was built, and so need not be saved."""
    layers = module.named_modules()
    return {f"{name}.{key}".lstrip(".") for name, layer in layers for key in vars(layer).get("frozen_parameters", ())}


def unfrozen_state(module: nn.Module) -> dict[str, Any]:
    frozen = frozen_names(module)
    return {name: value for name, value in module.state_dict().items() if name not in frozen}


def load_unfrozen(module: nn.Module, state: dict[str, Any]) -> None:
    frozen, (missing, unexpected) = frozen_names(module), module.load_state_dict(state, strict=False)
    if wrong := [*unexpected, *(name for name in missing if name not in frozen)]:
        raise RuntimeError(f"The stored weights do not fit the model: {wrong[0]} is in only one of them.")


def merge_adapters(model: nn.Module) -> bool:
    """Add each into its layer's weights, which leaves a plain network. Returns whether there were any."""
    adapters: dict[str, Any] = {name: layer for name, layer in model.named_modules() if hasattr(layer, "lora_A")}
    for name, adapter in adapters.items():
        adapter.merge()
        adapter.get_base_layer().frozen_parameters = []
        model.set_submodule(name, adapter.get_base_layer())
    return bool(adapters)


def _is_inside(name: str, outer: str) -> bool:
    return not outer or name == outer or name.startswith(f"{outer}.")


def _starting_with(network: nn.Module, prefix: str) -> list[str]:
    # `blocks.1` is not `blocks.10`. A transformers model's own names stand under `body`.
    starts = re.compile(rf"(body\.)?{re.escape(prefix)}" + r"(?!\d)" * prefix[-1:].isdecimal()).match
    parameters = [name for name, _ in network.named_parameters() if starts(name)]
    if not parameters:
        parts = [name for name, _ in getattr(network, "body", network).named_children()]
        advice = (
            "For all but the head, write `freeze: backbone`." if prefix == "backbone" else suggestion(prefix, parts)
        )
        raise InputError(f"model.freeze: no parameter's name starts with '{prefix}'. {advice}")
    return [*parameters, *(name for name, _ in network.named_modules() if starts(name))]


def _add_adapters(network: nn.Module, lora: Lora, frozen: set[str], blank: Tensor) -> None:
    peft = import_extra("peft", "model.lora")
    called = [name for name in _called_layers(network, blank) if name in frozen]
    for ending in lora.targets or ():
        if not any(f".{name}".endswith(f".{ending}") for name in called):
            options = dict.fromkeys(name.rpartition(".")[2] for name in called)
            raise InputError(
                f"model.lora.targets: the model calls no layer named '{ending}'. {suggestion(ending, options)}"
            )
    endings = ["|".join(map(re.escape, lora.targets))] if lora.targets else DEFAULT_TARGETS
    found = ([name for name in called if re.fullmatch(rf"(.*\.)?({ending})", name)] for ending in endings)
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or lora.rank,
        lora_dropout=lora.dropout,
        target_modules="|".join(map(re.escape, next(filter(None, found)))),
    )
    peft.inject_adapter_in_model(config, network)


@torch.no_grad()
def _called_layers(network: nn.Module, blank: Tensor) -> list[str]:
    """Some models read a layer's weights without calling it. An adapter there would act only after merging."""
    called: dict[str, None] = {}
    with ExitStack() as hooks:
        for name, layer in network.named_modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and getattr(layer, "groups", 1) == 1:
                hooks.enter_context(layer.register_forward_hook(lambda *_, name=name: called.setdefault(name)))
        network.eval()(blank)
    return list(called)
