"""Optimizers and learning-rate schedules."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from trainables.config import TrainSettings
from trainables.errors import InputError
from trainables.training import team
from trainables.training.hardware import Hardware
from trainables.training.sharding import as_one_batch


def lr_factor(train: TrainSettings, step: int, steps_per_epoch: int) -> float:
    """The share of the peak learning rate at a step, counted from 0."""
    warmup = round(train.warmup_epochs * steps_per_epoch)
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / (train.epochs * steps_per_epoch - warmup)
    if train.schedule == "cosine":
        return (1 + math.cos(math.pi * done)) / 2
    if train.schedule == "polynomial":
        return (1 - done) ** train.power
    if train.schedule == "step":
        milestones = (0.6 * train.epochs, 0.8 * train.epochs) if train.milestones is None else train.milestones
        return train.gamma ** sum(step >= epoch * steps_per_epoch for epoch in milestones)
    return 1.0


def peak_rates(model: nn.Module, head: Collection[nn.Parameter], train: TrainSettings) -> dict[nn.Parameter, float]:
    """With layer-wise decay as in BEiT (Bao et al., 2022). What lies between blocks goes with the one before."""
    in_head, depths, depth = set(head), {}, 0
    found = (_blocks(model, 2) or _blocks(model, 1)) if train.layer_decay < 1 else []
    blocks = [block for block in found if in_head.isdisjoint(block.parameters())]
    numbers = {parameter: number for number, block in enumerate(blocks, 1) for parameter in block.parameters()}
    for parameter in model.parameters():
        depths[parameter] = depth = numbers.get(parameter, depth)
    rates = {each: train.peak_lr * train.layer_decay ** (len(blocks) + 1 - depth) for each, depth in depths.items()}
    return rates | dict.fromkeys(head, train.head_lr or train.peak_lr)


def _blocks(module: nn.Module, matrices: int) -> list[nn.Module]:
    """The innermost members of lists of layers that have at least so many weight matrices."""
    found = []
    for child in module.children():
        large = sum(each.ndim > 1 for name, each in child.named_parameters() if "lora_" not in name) >= matrices
        found += _blocks(child, matrices) or [child] * (large and isinstance(module, nn.Sequential | nn.ModuleList))
    return found


class Updater:
    """One optimizer with its gradient clipping and loss scaling. A task may own several."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        train: TrainSettings,
        hardware: Hardware,
        scheduled: bool = True,
        rates: Mapping[nn.Parameter, float] | None = None,
    ) -> None:
        """`rates` are the peak rates of the parameters that have their own."""
        self.train = train
        self.scheduled = scheduled
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        if not self.parameters:
            raise InputError("model.freeze: this leaves no parameter to train.")
        alike = defaultdict(list)
        for parameter in self.parameters:
            # A ViT's tokens and position embeddings, of shape (1, tokens, width), count as biases.
            decays = train.decay_norms_and_biases or (
                parameter.ndim > 1 and not (parameter.ndim == 3 and len(parameter) == 1)
            )
            alike[(rates or {}).get(parameter, train.peak_lr), train.weight_decay * decays].append(parameter)
        self.groups = [{"params": members, "lr": lr, "weight_decay": decay} for (lr, decay), members in alike.items()]
        self.peak_rates = [lr for lr, _ in alike]
        self.scaler = torch.amp.GradScaler(hardware.device, enabled=hardware.precision == "float16")

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        """Made on first use, since that imports PyTorch's compiler, and checks and corrections take no step."""
        # A fused step skips overflowed float16 gradients on the GPU itself, without making the host wait.
        if self.train.optimizer != "sgd":
            adam = torch.optim.AdamW if self.train.optimizer == "adamw" else torch.optim.Adam
            return adam(self.groups, betas=(self.train.momentum, 0.999), fused=True)
        optimizer = torch.optim.SGD(self.groups, momentum=self.train.momentum, fused=True)
        # A fused first step that is skipped for an overflow would leave these uninitialised.
        for parameter in self.parameters if self.train.momentum else ():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer

    def scale_lr(self, factor: float) -> None:
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * factor if self.scheduled else peak

    def step(self, loss: Tensor) -> None:
        """Take one step on `loss`. Only this updater's parameters receive gradients."""
        self.optimizer.zero_grad()
        with as_one_batch():
            self.scaler.scale(loss).backward(inputs=self.parameters)
        team.average_gradients(self.parameters)
        if self.train.clip_norm is not None:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.train.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.scaler.load_state_dict(state["scaler"])
