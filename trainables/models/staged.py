"""The shape that fairtrial's own networks share."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from torch import Tensor, nn


class StagedNet(nn.Module):
    """Stages that each give a feature map, then average pooling and a linear head. No classes means no head."""

    # Substitutions that turn the tensor names of the authors' checkpoints into this network's.
    published_names: ClassVar[dict[str, str]] = {}

    def __init__(self, stages: Iterable[nn.Module], widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.head = nn.Linear(widths[-1], classes) if classes else nn.Identity()

    def feature_maps(self, inputs: Tensor) -> list[Tensor]:
        maps = []
        for stage in self.stages:
            inputs = stage(inputs)
            maps.append(inputs)
        return maps

    def pool(self, last_map: Tensor) -> Tensor:
        return last_map.mean((2, 3))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.pool(self.feature_maps(inputs)[-1]))
