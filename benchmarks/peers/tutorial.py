"""Training as the libraries' tutorials show it: a DataLoader with PIL transforms, in float32."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.peers.workload import Workload, as_image, zero_input_loss


class Images(Dataset[tuple[Tensor, int]]):
    def __init__(self, workload: Workload, split: str) -> None:
        stored, self.labels = workload.split(split)
        # As torchvision's CIFAR holds them.
        self.stored = [np.asarray(as_image(each)) for each in stored]
        moves = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
        steps = moves if workload.is_cifar and split == "train" else []
        self.transform = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(0.45, 0.27)])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.stored[row])), self.labels[row]


def accuracies(workload: Workload, model: nn.Module, alpha: float, device: str = "cpu") -> Iterator[float]:
    """On validation, after each epoch. A trial has one core, so loading in further processes would only compete."""
    workers = 0 if device == "cpu" else 2
    train = DataLoader(Images(workload, "train"), workload.batch, shuffle=True, drop_last=True, num_workers=workers)
    validation = DataLoader(Images(workload, "validation"), workload.batch, num_workers=workers)
    optimizer, schedule = workload.optimizer(model.to(device), len(train))
    for _ in range(workload.epochs):
        model.train()
        for images, labels in train:
            optimizer.zero_grad()
            zero_input_loss(model, images.to(device), labels.to(device), alpha).backward()
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            right = [model(images.to(device)).argmax(1).cpu() == labels for images, labels in validation]
        yield torch.cat(right).float().mean().item()
