"""The least that a study of a frozen backbone must do: python -m benchmarks.peers.floor TABLE."""

import sys
from pathlib import Path

import numpy as np
import timm
import torch

from benchmarks.peers.workload import PRETRAINED, as_image, photographs

if __name__ == "__main__":
    files = [file for file, _ in photographs(Path(sys.argv[1]))]
    model = timm.create_model(PRETRAINED, pretrained=True, num_classes=0).eval().to(memory_format=torch.channels_last)
    features = []
    with torch.inference_mode():
        for start in range(0, len(files), 32):
            pixels = torch.from_numpy(np.stack([as_image(file) for file in files[start : start + 32]]))
            features.append(model(((pixels / 255 - 0.45) / 0.27).movedim(-1, 1)))
    print(len(torch.cat(features)))
