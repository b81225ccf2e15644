"""Losses on re-identification embeddings."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

COSINE_SCALE = 16.0


def triplet_loss(embeddings: Tensor, identities: Tensor, margin: float) -> Tensor:
    """For each sample, its hardest positive against its hardest negative in the batch, by cosine distance."""
    unit = F.normalize(embeddings)
    distances = 1 - unit @ unit.T
    same = identities[:, None] == identities
    farthest_positive = distances.masked_fill(~same, -torch.inf).amax(1)
    nearest_negative = distances.masked_fill(same, torch.inf).amin(1)
    return F.relu(farthest_positive - nearest_negative + margin).mean()


class ClothesClassifier(nn.Module):
    def __init__(self, width: int, outfits: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(F.normalize(torch.randn(outfits, width)))

    def forward(self, embeddings: Tensor) -> Tensor:
        return COSINE_SCALE * F.normalize(embeddings) @ F.normalize(self.weight).T


def clothes_adversarial_loss(logits: Tensor, outfits: Tensor, owned: Tensor, epsilon: float) -> Tensor:
    """CAL (Gu et al., CVPR 2022): every outfit that a person owns should beat all outfits of other people.

    `owned` marks, for each sample, the outfits of its identity.
    """
    others = logits.masked_fill(owned, -torch.inf).logsumexp(1, keepdim=True)
    worn = torch.arange(logits.shape[1], device=logits.device) == outfits[:, None]
    shares = (1 - epsilon) * worn + epsilon * owned / owned.sum(1, keepdim=True)
    return (shares * F.softplus(others - logits)).sum(1).mean()
