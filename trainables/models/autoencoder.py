"""A small autoencoder. Its code is a feature space that needs neither labels nor downloaded weights."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

CODE_SIZE = 64
WIDTHS = (16, 32, 64)
SIDE = 32


class Autoencoder(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        steps, inner = list(pairwise((channels, *WIDTHS))), (WIDTHS[-1], SIDE // 8, SIDE // 8)
        flat = inner[0] * inner[1] * inner[2]
        halvings = (nn.Sequential(nn.Conv2d(narrow, wide, 4, 2, 1), nn.ReLU()) for narrow, wide in steps)
        doublings = (
            nn.Sequential(nn.ReLU(), nn.ConvTranspose2d(wide, narrow, 4, 2, 1)) for narrow, wide in steps[::-1]
        )
        self.encoder = nn.Sequential(*halvings, nn.Flatten(), nn.Linear(flat, CODE_SIZE))
        self.decoder = nn.Sequential(nn.Linear(CODE_SIZE, flat), nn.Unflatten(1, inner), *doublings)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.encoder(F.adaptive_avg_pool2d(inputs, SIDE))

    def reconstruction_loss(self, inputs: Tensor) -> Tensor:
        return F.mse_loss(self.decoder(self(inputs)), F.adaptive_avg_pool2d(inputs, SIDE))
