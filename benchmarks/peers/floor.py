"""The least that a study of a frozen backbone must do: python -m benchmarks.peers.floor TABLE MODEL SIDE."""

import csv
import os
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

LEFT_OUT = ["Not sure", "Other", "Skip"]


class Photographs(Dataset[torch.Tensor]):
    def __init__(self, table: Path, side: int) -> None:
        with table.open() as file:
            rows = [row for row in csv.DictReader(file) if row["label"] not in LEFT_OUT]
        self.files = [table.parent / "images" / f"{row['image']}.jpg" for row in rows]
        steps = [transforms.Resize(side), transforms.CenterCrop(side), transforms.PILToTensor()]
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self.transform(Image.open(self.files[row]).convert("RGB"))


if __name__ == "__main__":
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    model = timm.create_model(sys.argv[2], pretrained=True, num_classes=0).eval().to(memory_format=torch.channels_last)
    with torch.inference_mode():
        features = [
            model(((pixels / 255 - 0.45) / 0.23).contiguous(memory_format=torch.channels_last))
            for pixels in DataLoader(Photographs(Path(sys.argv[1]), int(sys.argv[3])), 32)
        ]
    print(len(torch.cat(features)))
