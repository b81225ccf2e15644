"""The two-branch block that VAN and RIFormer share. Attribute names are those in their published checkpoints."""

from collections.abc import Sequence
from itertools import islice

import torch.nn.functional as F
from torch import Tensor, nn


class ScaledBlock(nn.Module):
    """Adds a mixing branch and then an MLP branch, each normalised, scaled by channel and dropped at random."""

    def __init__(
        self, norms: Sequence[nn.Module], mixer: nn.Module, mlp: nn.Module, scale: Tensor, drop_path: float
    ) -> None:
        super().__init__()
        self.norm1, self.norm2 = norms
        self.mixer, self.mlp, self.drop_path = mixer, mlp, drop_path
        self.layer_scale_1, self.layer_scale_2 = nn.Parameter(scale.clone()), nn.Parameter(scale.clone())

    def forward(self, inputs: Tensor) -> Tensor:
        mixed = inputs + self._scaled(self.mixer(self.norm1(inputs)), self.layer_scale_1)
        return mixed + self._scaled(self.mlp(self.norm2(mixed)), self.layer_scale_2)

    def _scaled(self, branch: Tensor, scale: Tensor) -> Tensor:
        kept = F.dropout(branch.new_ones(len(branch), 1, 1, 1), self.drop_path, self.training)
        return branch * (kept * scale[:, None, None])


def rising_drop_rates(last: float, depths: Sequence[int]) -> list[list[float]]:
    """For each stage, its blocks' rates, which rise evenly from 0 to `last` through the network."""
    rates = (last * block / (sum(depths) - 1) for block in range(sum(depths)))
    return [list(islice(rates, depth)) for depth in depths]
