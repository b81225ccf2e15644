"""The convolution, normalisation and ReLU that the small networks are made of."""

from torch import Tensor, nn


class ConvUnit(nn.Sequential):
    """Ends in a 3 by 3 convolution and its BatchNorm. A shortcut is added to their result before the ReLU."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, before: nn.Module | None = None) -> None:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        super().__init__(*([] if before is None else [before]), convolution, nn.BatchNorm2d(outputs))

    def forward(self, inputs: Tensor, shortcut: Tensor | None = None) -> Tensor:
        maps = super().forward(inputs)
        return (maps if shortcut is None else maps + shortcut).relu_()
