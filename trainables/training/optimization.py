"""Optimizers and learning-rate schedules."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from trainables.config import TrainSettings
from trainables.training.hardware import Hardware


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


class Updater:
    """One optimizer with its gradient clipping and loss scaling. A task may own several."""

    def __init__(
        self, parameters: Iterable[nn.Parameter], train: TrainSettings, hardware: Hardware, scheduled: bool = True
    ) -> None:
        self.train = train
        self.scheduled = scheduled
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        shared: dict[str, Any] = {"lr": train.peak_lr, "weight_decay": train.weight_decay}
        # A fused step skips overflowed float16 gradients on the GPU itself, without making the host wait.
        shared["fused" if hardware.device == "cuda" else "foreach"] = True
        self.optimizer: torch.optim.Optimizer
        if train.optimizer == "sgd":
            self.optimizer = torch.optim.SGD(self.parameters, momentum=train.momentum, **shared)
            # A fused first step that is skipped for an overflow would leave these uninitialised.
            for parameter in self.parameters if train.momentum else ():
                self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        else:
            adam = torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam
            self.optimizer = adam(self.parameters, betas=(train.momentum, 0.999), **shared)
        self.scaler = torch.amp.GradScaler(hardware.device, enabled=hardware.precision == "float16")

    def scale_lr(self, factor: float) -> None:
        if self.scheduled:
            self.optimizer.param_groups[0]["lr"] = self.train.peak_lr * factor

    def step(self, loss: Tensor) -> None:
        """Take one step on `loss`. Only this updater's parameters receive gradients."""
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward(inputs=self.parameters)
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
