"""Dividing a model's pass among a team, so that it computes what one worker would on the whole batch.

Every worker gets all the outputs, and computes the whole loss. The mean of the workers' gradients is then the true one,
for a parameter of the model as for one that only the loss uses.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.errors import InputError
from trainables.training import team
from trainables.training.randomness import derive_seed, gpus_in_use

_plain_batch_norm, _plain_rand = F.batch_norm, torch.rand


def in_shards(forward: Callable[..., tuple[Tensor, ...]], *inputs: Tensor, probes: int = 0) -> tuple[Tensor, ...]:
    """`forward(*inputs)`, whose outputs have a row for each of theirs. The `probes` in front go to the leader."""
    if team.size() == 1:
        return forward(*inputs)
    count = len(inputs[0])
    if count - probes < team.size():
        raise InputError(f"train.batch_size: {count - probes} rows are too few for {team.size()} workers.")
    share = team.own(count - probes)
    start, stop = 0 if team.leads() else probes + share.start, probes + share.stop
    # The mean of equal tensors changes nothing, but gives every worker their whole gradient.
    shards = [(_Summed.apply(each) / team.size() if each.requires_grad else each)[start:stop] for each in inputs]
    with as_one_batch():
        outputs = forward(*shards)
    if any(len(each) != stop - start for each in outputs):
        raise InputError("resources.workers: with several, a model's outputs need a row for each input row.")
    return tuple(_Summed.apply(F.pad(each, (0, 0) * (each.ndim - 1) + (start, count - stop))) for each in outputs)


@contextmanager
def as_one_batch() -> Iterator[None]:
    """For a sharded pass and its backward pass, in which a model may compute some layers again.

    PyTorch's `SyncBatchNorm` runs only on a GPU, and would replace the layers that an export must have.
    """
    if team.size() == 1:
        yield
        return
    with patch.object(F, "batch_norm", _batch_norm), patch.object(torch, "rand", _rand):
        yield


@contextmanager
def own_draws(*step: object) -> Iterator[None]:
    """For dropout, whose masks would otherwise be the same in every shard. What is drawn afterwards stays shared."""
    if team.size() == 1:
        yield
        return
    gpus, seed = gpus_in_use(), derive_seed(*step, "shard", team.rank())
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


class _Summed(torch.autograd.Function):
    """The sum over the workers. So is its gradient."""

    @staticmethod
    def forward(_: Any, tensor: Tensor) -> Tensor:
        total = team.add_up(tensor.clone(memory_format=torch.contiguous_format))
        return total.contiguous(memory_format=torch.channels_last) if total.ndim == 4 else total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _Summed.apply(gradient)


def _rand(*arguments: Any, **named: Any) -> Tensor:
    """A single number decides for the whole batch, as whether to skip a block, so all workers take the leader's."""
    drawn = _plain_rand(*arguments, **named)
    return team.add_up(drawn * team.leads()) if drawn.shape in ((), (1,)) else drawn


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return _plain_batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    with torch.no_grad():
        mean, variance, count = _statistics(input)
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * count / (count - 1), momentum)
    weight = torch.ones_like(mean) if weight is None else weight
    return _Normalised.apply(
        input, weight, torch.zeros_like(mean) if bias is None else bias, mean, variance, count, eps
    )


def _statistics(shard: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's mean and variance over all shards, and the number of its values."""
    sums = torch.zeros(3, shard.shape[1], dtype=torch.float64, device=shard.device)
    if count := shard.numel() // shard.shape[1]:
        variance, mean = torch.var_mean(shard.float(), [0, *range(2, shard.ndim)], correction=0)
        # In 64 bits, since the variance is found as a difference.
        sums[0], sums[1], sums[2] = count, count * mean.double(), count * (variance + mean.double() ** 2)
    counts, total, squares = team.add_up(sums)
    mean = total / counts
    return mean.float(), (squares / counts - mean**2).clamp(min=0).float(), counts.float()


class _Normalised(torch.autograd.Function):
    """With the gradient that flows through the statistics. It keeps only the input, as PyTorch's own does."""

    @staticmethod
    def forward(
        context: Any, shard: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *rest: Any
    ) -> Tensor:
        context.count, context.eps = rest
        context.save_for_backward(shard, weight, bias, mean, variance)
        return _plain_batch_norm(shard, mean, variance, weight, bias, eps=context.eps)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, mean, variance = context.saved_tensors
        shard, weight, bias = inputs = [each.detach().requires_grad_() for each in inputs]
        with torch.enable_grad():
            outputs = _plain_batch_norm(shard, mean, variance, weight, bias, eps=context.eps)
        direct, of_weight, of_bias = torch.autograd.grad(outputs, inputs, gradient)
        # What flows through the statistics is linear in the normalised input, so it is a BatchNorm's output too.
        totals = team.add_up(torch.stack([of_weight, of_bias]))
        slope, offset = totals * weight * (variance + context.eps).rsqrt() / context.count
        indirect = _plain_batch_norm(shard, mean, variance, slope, offset, eps=context.eps)
        return direct - indirect, of_weight, of_bias, None, None, None, None
