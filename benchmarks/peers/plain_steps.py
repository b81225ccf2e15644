"""Each task's training step as one would write it by hand: autocast, a fused optimizer and a scheduler."""

import copy
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# From inputs and targets to a loss, having updated the model.
Step = Callable[[Tensor, Tensor], Tensor]


def supervised(
    loss_of: Callable[[Any, Tensor, Tensor], Tensor], model: nn.Module, autocast: Any, adam: bool = False
) -> Step:
    kind: Any = partial(torch.optim.Adam, lr=1e-3) if adam else partial(torch.optim.SGD, lr=0.05, momentum=0.9)
    parameters = list(model.parameters())
    optimizer = kind(parameters, weight_decay=5e-4, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1000)

    def step(inputs: Tensor, targets: Tensor) -> Tensor:
        optimizer.zero_grad()
        with autocast():
            loss = loss_of(model, inputs, targets)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 10)
        optimizer.step()
        schedule.step()
        return loss.detach()

    return step


def classification(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(model(inputs), targets)


def multilabel(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(model(inputs), targets.float()) * targets.shape[1]


def segmentation(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    logits = F.interpolate(model(inputs).float(), targets.shape[1:], mode="bilinear")
    return F.cross_entropy(logits, targets, ignore_index=255)


def reid(model: Any, inputs: Tensor, targets: Tensor) -> Tensor:
    embeddings = model.embed(inputs)
    unit = F.normalize(embeddings.float())
    distances, same = 1 - unit @ unit.T, targets[:, None] == targets
    triplet = F.relu((distances * same).amax(1) - (distances + 4 * same).amin(1) + 0.3).mean()
    return F.cross_entropy(model.classifier(embeddings), targets, label_smoothing=0.1) + triplet


def generation(generator: nn.Module, discriminator: nn.Module, autocast: Any) -> Step:
    """The hinge loss, and a running average of the generator."""
    average = copy.deepcopy(generator).requires_grad_(False)
    of_generator, of_discriminator = _adam(generator.parameters()), _adam(discriminator.parameters())

    def step(inputs: Tensor, labels: Tensor) -> Tensor:
        noise = torch.randn(2, len(inputs), 128, device=inputs.device)
        with torch.no_grad(), autocast():
            fakes = generator(noise[0], labels)
        with autocast():
            real, fake = discriminator(torch.cat([inputs, fakes]), labels.repeat(2)).float().chunk(2)
        of_discriminator.zero_grad()
        (F.relu(1 - real).mean() + F.relu(1 + fake).mean()).backward()
        of_discriminator.step()

        discriminator.requires_grad_(False)
        with autocast():
            loss = -discriminator(generator(noise[1], labels), labels).float().mean()
        of_generator.zero_grad()
        loss.backward()
        of_generator.step()
        discriminator.requires_grad_(True)
        with torch.no_grad():
            torch._foreach_lerp_(list(average.parameters()), list(generator.parameters()), 0.01)
        return loss.detach()

    return step


def _adam(parameters: Iterable[nn.Parameter]) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, 1e-3, betas=(0.0, 0.999), fused=True)
