"""Training as an expert would write it: tensors in memory, batched augmentation, channels-last, bfloat16."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.peers.workload import Workload, as_image, zero_input_loss


@cache
def tensors(workload: Workload, split: str) -> tuple[Tensor, Tensor]:
    stored, labels = workload.split(split)
    pixels = torch.from_numpy(np.stack([np.atleast_3d(as_image(each)) for each in stored]))
    return (pixels / 255 - 0.45) / 0.27, torch.from_numpy(labels)


def cropped_and_flipped(images: Tensor) -> Tensor:
    count, side = images.shape[:2]
    rows, columns = torch.randint(9, (2, count, 1)) + torch.arange(side)
    columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    return F.pad(images, (0, 0, 4, 4, 4, 4))[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]]


def accuracies(workload: Workload, model: nn.Module, alpha: float) -> Iterator[float]:
    (images, labels), (held_out, truth) = tensors(workload, "train"), tensors(workload, "validation")
    steps, capabilities = len(labels) // workload.batch, torch.cpu.get_capabilities()
    optimizer, schedule = workload.optimizer(model.to(memory_format=torch.channels_last), steps)
    # Where the CPU lacks bfloat16, emulating it is many times slower than float32.
    mixed = bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    for _ in range(workload.epochs):
        model.train()
        for rows in torch.randperm(len(labels)).split(workload.batch)[:steps]:
            batch = cropped_and_flipped(images[rows]) if workload.is_cifar else images[rows]
            with torch.autocast("cpu", enabled=mixed):
                loss = zero_input_loss(model, batch.movedim(-1, 1), labels[rows], alpha)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        model.eval()
        # In float32, as fairtrial scores.
        with torch.no_grad():
            predicted = torch.cat([model(batch.movedim(-1, 1)).argmax(1) for batch in held_out.split(workload.batch)])
        yield (predicted == truth).float().mean().item()
