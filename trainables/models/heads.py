"""A classifier's last layer, which some methods replace or refit."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

COSINE_SCALE = 30.0


class CosineHead(nn.Linear):
    """Logits are scaled cosines. The bias stays 0 in training, and is there for corrections afterwards."""

    def __init__(self, width: int, classes: int, scale: float = COSINE_SCALE) -> None:
        super().__init__(width, classes)
        self.scale = scale
        nn.init.normal_(self.weight, std=width**-0.5)
        nn.init.zeros_(self.bias).requires_grad_(False)

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * F.normalize(features) @ F.normalize(self.weight).T + self.bias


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


def use_cosine_head(model: nn.Module, name: str, scale: float) -> None:
    old: Any = model.get_submodule(name)
    new = CosineHead(old.in_features, old.out_features, scale)
    new.weight.requires_grad_(old.weight.requires_grad)
    model.set_submodule(name, new)


def with_head_inputs(model: Callable[[Tensor], Tensor], head: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and the features that the head made them of."""
    seen: list[Tensor] = []
    with head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
        return model(inputs), seen[-1]


@torch.no_grad()
def start_from_means(head: nn.Linear, means: Tensor) -> None:
    """Point each class's weights at the mean of its features. A linear head takes them from the classes' centre."""
    centre = torch.zeros_like(means[0]) if isinstance(head, CosineHead) else means.mean(0)
    head.weight.copy_(F.normalize(means - centre))
    head.bias.copy_(-head.weight @ centre)
