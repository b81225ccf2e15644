"""The convolution, normalisation and ReLU that the small networks are made of."""

from torch import Tensor, nn

from trainables.models.kernels.functions import activate, convolve


class ConvUnit(nn.Sequential):
    """Ends in a 3 by 3 convolution and its BatchNorm. A shortcut is added to their result before the ReLU."""

    # Whether fairtrial's CPU kernels do the work. They take float32 alone.
    native = False

    def __init__(self, inputs: int, outputs: int, stride: int = 1, before: nn.Module | None = None) -> None:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        super().__init__(*([] if before is None else [before]), convolution, nn.BatchNorm2d(outputs))

    def forward(self, inputs: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if not self.native:
            maps = super().forward(inputs)
            return (maps if shortcut is None else maps + shortcut).relu_()
        *before, convolution, norm = self
        assert isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
        for layer in before:
            inputs = layer(inputs)
        return activate(convolve(inputs, convolution), norm, shortcut)


def use_native_kernels(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, ConvUnit):
            module.native = True
