"""An exponential moving average of a model's weights and statistics."""

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class Average:
    def __init__(self, model: nn.Module, decay: float) -> None:
        trained = (parameter for parameter in model.parameters() if parameter.requires_grad)
        self.current: list[Tensor] = [*trained, *(each for each in model.buffers() if each.is_floating_point())]
        self.averaged = [tensor.detach().clone() for tensor in self.current]
        self.decay = decay

    def update(self, step: int) -> None:
        """The decay starts at 0 and grows, so that a short run's average is not mostly its starting weights."""
        get_ema_multi_avg_fn(min(self.decay, step / (step + 9)))(self.averaged, self.current, step)

    @torch.no_grad()
    def swap(self) -> None:
        """The model gets the averages. A second call gives it its own values back."""
        for current, averaged in zip(self.current, self.averaged, strict=True):
            kept = current.clone()
            current.copy_(averaged)
            averaged.copy_(kept)

    def load(self, stored: list[Tensor]) -> None:
        for averaged, values in zip(self.averaged, stored, strict=True):
            averaged.copy_(values)
