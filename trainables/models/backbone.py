"""Any network as a source of feature maps."""

import torch
from torch import Tensor, nn

from trainables.errors import InputError
from trainables.models.staged import StagedNet


class Backbone(nn.Module):
    """Gives up to the last four maps, finest first, each as (rows, channels, height, width)."""

    def __init__(self, network: nn.Module, channels: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.network = network
        maps = trial_outputs(self, torch.zeros(2, channels, *size))
        if any(each.ndim != 4 for each in maps):
            raise InputError("model.name: a backbone must give feature maps of shape (rows, channels, height, width).")
        self.widths = [each.shape[1] for each in maps]
        self.coarsest_area = maps[-1][0, 0].numel()
        self.heights = [each.shape[2] for each in maps]

    def forward(self, inputs: Tensor) -> list[Tensor]:
        maps = self.network.feature_maps(inputs) if isinstance(self.network, StagedNet) else self.network(inputs)
        maps = [maps] if isinstance(maps, Tensor) else list(maps)
        channels_last = getattr(self.network, "output_fmt", None) == "NHWC"
        return [each.movedim(-1, 1) if channels_last else each for each in maps[-4:]]


def trial_outputs(model: nn.Module, inputs: Tensor) -> Tensor:
    """Run `model` once, leaving its statistics as they are, to learn whether it takes such inputs."""
    try:
        with torch.no_grad():
            return model.eval()(inputs)
    except (RuntimeError, AssertionError) as error:
        size = " by ".join(map(str, inputs.shape[-2:]))
        raise InputError(f"data.size: the model cannot take images of {size}: {str(error).splitlines()[0]}") from None


def require_logits(model: nn.Module, inputs: Tensor, classes: int) -> None:
    outputs = trial_outputs(model, inputs)
    if (shape := getattr(outputs, "shape", None)) != (len(inputs), classes):
        found = type(outputs).__name__ if shape is None else tuple(shape)
        raise InputError(
            f"model.name: {len(inputs)} images should give logits of shape {len(inputs), classes}, got {found}."
        )
