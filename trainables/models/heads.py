"""A classifier's last layer, which some methods replace or refit."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

COSINE_SCALE = 30.0


class CosineHead(nn.Linear):
    """Logits are scaled cosines. The bias stays 0 in training, and is there for corrections afterwards."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, classes)
        nn.init.normal_(self.weight, std=width**-0.5)
        nn.init.zeros_(self.bias).requires_grad_(False)

    def forward(self, features: Tensor) -> Tensor:
        return COSINE_SCALE * F.normalize(features) @ F.normalize(self.weight).T + self.bias


@torch.no_grad()
def head_name(model: nn.Module, inputs: Tensor) -> str | None:
    """The linear layer with a bias whose output is the model's answer, if there is one."""
    outputs: list[tuple[str, Tensor]] = []
    hooks = [
        layer.register_forward_hook(lambda _, __, output, name=name: outputs.append((name, output)))
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and layer.bias is not None
    ]
    answer = model.eval()(inputs)
    for hook in hooks:
        hook.remove()
    return next((name for name, output in outputs[-1:] if name and torch.equal(output, answer)), None)


def use_cosine_head(model: nn.Module, name: str) -> None:
    old: Any = model.get_submodule(name)
    model.set_submodule(name, CosineHead(old.in_features, old.out_features))


@torch.no_grad()
def head_inputs(model: nn.Module, head: nn.Module, inputs: Tensor) -> Tensor:
    seen: list[Tensor] = []
    with head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
        model(inputs)
    return seen[-1]
