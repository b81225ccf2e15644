"""Drawing samples, in scoring and from an export."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainables import heartbeat
from trainables.models.gan import NOISE_SIZE
from trainables.tasks.base import finite
from trainables.tasks.predictor import ModelCard, Predictor
from trainables.training.randomness import stream

SAMPLING_BATCH = 100


def draw(generator: nn.Module, label: int, count: int, random: torch.Generator, device: str) -> Iterator[Tensor]:
    for noise in torch.randn(count, NOISE_SIZE, generator=random).split(SAMPLING_BATCH):
        heartbeat.beat()
        yield finite(generator(noise.to(device), torch.full((len(noise),), label, device=device)))


class GeneratorCard(ModelCard):
    # How many labels the generator is conditioned on. Samples take the last.
    labels: int


class ImageSampler(Predictor):
    input_column = "seed"
    card: GeneratorCard

    def example_input(self) -> int:
        return 0

    def sample(self, count: int, seed: int = 0) -> np.ndarray:
        """8-bit images of shape (count, height, width), with a last axis of 3 if they have colour."""
        return np.concatenate(list(self.batches(count, seed)))

    def batches(self, count: int, seed: int) -> Iterator[np.ndarray]:
        with self.as_scored():
            for batch in draw(self.model, self.card["labels"] - 1, count, stream(seed), self.device):
                yield self.preprocessing.pixels(batch).cpu().squeeze(-1).numpy()

    def answers(self, inputs: list[Any]) -> dict[str, list[Any]]:
        """An image for each seed."""
        return {"image": [self.sample(1, seed)[0] for seed in inputs]}
