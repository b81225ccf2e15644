"""Which training rows make up each batch of an epoch."""

import torch
from torch import Tensor

from trainables.config import TrainSettings
from trainables.training.randomness import stream


def steps_in_epoch(count: int, train: TrainSettings) -> int:
    """Only full batches count: a last one of a few images would distort BatchNorm and give a probe more weight."""
    return train.steps_per_epoch or max(1, count // train.rows_per_step)


def shuffled_batches(count: int, size: int, steps: int, seed: int, epoch: int, weights: Tensor | None) -> list[Tensor]:
    """`steps` batches from fresh shuffles of the rows, or drawn with replacement in proportion to `weights`."""
    random = stream(seed, "order", epoch)
    size = min(size, count)
    if weights is None:
        passes = -(-steps * size // count)
        rows = torch.cat([torch.randperm(count, generator=random) for _ in range(passes)])
    else:
        rows = torch.multinomial(weights.double().cpu(), steps * size, replacement=True, generator=random)
    return list(rows[: steps * size].split(size))
