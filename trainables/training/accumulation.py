"""A large step in the memory of a small batch.

The loss is computed once, on the outputs of all the batches, so a method that reduces over them sees the whole step.
The price is a second forward pass for all but the last batch, whose activations are not kept.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint


def in_batches(
    forward: Callable[[Tensor, bool], tuple[Tensor, ...]], model: nn.Module, inputs: Tensor, probes: int, batches: int
) -> tuple[Tensor, ...]:
    """The outputs of `forward(rows, is_first)` for all `inputs`. The `probes` in front go with the first batch."""
    real = len(inputs) - probes
    # BatchNorm needs two rows.
    if (batches := min(batches, real // 2)) <= 1:
        return forward(inputs, True)
    *earlier, last = inputs.tensor_split([probes + real * number // batches for number in range(1, batches)])
    outputs = [
        checkpoint(forward, rows, not number, use_reentrant=False, context_fn=lambda: (nullcontext(), _still(model)))
        for number, rows in enumerate(earlier)
    ]
    return tuple(map(torch.cat, zip(*outputs, forward(last, False), strict=True)))


@contextmanager
def _still(model: nn.Module) -> Iterator[None]:
    """The second pass must not count in the running statistics."""
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    try:
        for layer in momenta:
            layer.momentum = 0.0
        yield
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
