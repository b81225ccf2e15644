"""The kernels as differentiable functions. Maps have PyTorch's shape, (images, channels, height, width)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from trainables.models.kernels.library import call

CHANNEL_STEP = 16
# Tiles are kept on the stack, and PyTorch is as fast on wider layers.
MOST_CHANNELS = 128

_SPREAD_ROW = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]).double() / 24
SPREAD_FILTER = torch.kron(_SPREAD_ROW, _SPREAD_ROW).float()


def convolve(inputs: Tensor, layer: nn.Conv2d) -> Tensor:
    """`layer` is 3 by 3, with padding 1 and no bias."""
    widths = (layer.in_channels, layer.out_channels)
    if layer.out_channels % CHANNEL_STEP or max(widths) > MOST_CHANNELS or inputs.shape[1] != layer.in_channels:
        return layer(inputs)
    if layer.stride == (1, 1) and not layer.in_channels % CHANNEL_STEP:
        filters = SPREAD_FILTER @ layer.weight.permute(3, 2, 1, 0).reshape(9, -1)
        return _Convolve.apply(_packed(inputs), filters.view(36, *widths), "winograd", 1)
    filters = layer.weight.permute(2, 3, 1, 0).flatten(0, 2)
    filters = F.pad(filters, (0, 0, 0, -len(filters) % CHANNEL_STEP)).contiguous()
    return _Convolve.apply(_packed(inputs), filters, "direct", layer.stride[0])


def activate(maps: Tensor, norm: nn.BatchNorm2d, shortcut: Tensor | None) -> Tensor:
    """relu(norm(maps) + shortcut), with the same effect on the running statistics."""
    rows = maps.numel() // norm.num_features
    # Gradients through fixed statistics are rare, and one value a channel is an error that PyTorch words.
    if norm.num_features % CHANNEL_STEP or rows < 2 or (torch.is_grad_enabled() and not norm.training):
        return (norm(maps) if shortcut is None else norm(maps) + shortcut).relu_()
    maps = _packed(maps)
    mean, variance = _batch_statistics(maps.detach(), norm, rows) if norm.training else _running_statistics(norm)
    shortcut = None if shortcut is None else _packed(shortcut.expand_as(maps))
    return _Activate.apply(maps, norm.weight, norm.bias, shortcut, mean, (variance + norm.eps).rsqrt())


def with_every_second_pixel(maps: Tensor) -> tuple[Tensor, Tensor]:
    """`maps`, for a convolution alone, and a quarter of them. Plain slicing fills whole maps with zero gradients."""
    return _Fork.apply(maps)


def _packed(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


def _totals(kernel: str, tensors: list[Tensor | None], rows: int, channels: int) -> Tensor:
    by_thread = torch.zeros(torch.get_num_threads(), 2, channels, dtype=torch.float64)
    call(kernel, [*tensors, by_thread], [rows, channels])
    return by_thread.sum(0)


def _running_statistics(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    return norm.running_mean, norm.running_var


def _batch_statistics(maps: Tensor, norm: nn.BatchNorm2d, rows: int) -> tuple[Tensor, Tensor]:
    # Squares are taken around a typical value, so that a large mean does not swamp the variance.
    centre = maps[:, :, maps.shape[2] // 2, maps.shape[3] // 2].mean(0)
    first, second = _totals("moments", [maps, centre], rows, norm.num_features) / rows
    mean, variance = (centre + first).float(), (second - first**2).clamp(min=0).float()
    assert norm.num_batches_tracked is not None
    norm.num_batches_tracked += 1
    momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    for running, new in zip(_running_statistics(norm), (mean, variance * (rows / (rows - 1))), strict=True):
        running.lerp_(new, momentum)
    return mean, variance


class _Fork(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, maps: Tensor) -> tuple[Tensor, Tensor]:
        return maps.view_as(maps), maps[:, :, ::2, ::2]

    @staticmethod
    @once_differentiable
    def backward(saved: Any, whole: Tensor, quarter: Tensor) -> Tensor:
        # In place, since the convolution has just made it.
        whole[:, :, ::2, ::2] += quarter
        return whole


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, inputs: Tensor, filters: Tensor, kernel: str, stride: int) -> Tensor:
        images, channels, *size = inputs.shape
        shape = (images, filters.shape[-1], *((side - 1) // stride + 1 for side in size))
        outputs = torch.empty(shape, memory_format=torch.channels_last)
        saved.kernel, saved.sizes = kernel, [images, *size, channels, filters.shape[-1], stride]
        saved.save_for_backward(inputs, filters)
        call(kernel, [inputs, filters, None, outputs, None], saved.sizes)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(saved: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, filters = saved.saved_tensors
        for_inputs = torch.empty_like(inputs) if saved.needs_input_grad[0] else None
        by_thread = torch.zeros(torch.get_num_threads(), *filters.shape)
        call(saved.kernel, [inputs, filters.mT.contiguous(), _packed(gradient), for_inputs, by_thread], saved.sizes)
        return for_inputs, by_thread.sum(0), None, None


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(
        saved: Any, maps: Tensor, weight: Tensor, bias: Tensor, shortcut: Tensor | None, mean: Tensor, precision: Tensor
    ) -> Tensor:
        scale, outputs = weight * precision, torch.empty_like(maps)
        saved.sizes = [maps.numel() // len(mean), len(mean)]
        saved.save_for_backward(maps, mean, scale, bias, None if shortcut is None else outputs, precision)
        call("activate", [maps, mean, scale, bias, shortcut, outputs], saved.sizes)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(saved: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, mean, scale, bias, outputs, precision = saved.saved_tensors
        known, rows = [maps, mean, scale, bias, outputs, _packed(gradient)], saved.sizes[0]
        for_bias, centred = _totals("gradient_moments", known, *saved.sizes).float()
        for_weight = centred * precision
        for_maps, for_shortcut = torch.empty_like(maps), None if outputs is None else torch.empty_like(maps)
        level, slope = for_bias / rows, for_weight * precision / rows
        call("activate_backward", [*known, level, slope, for_maps, for_shortcut], saved.sizes)
        return for_maps, for_weight, for_bias, for_shortcut, None, None
