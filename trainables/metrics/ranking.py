"""Camera-aware retrieval scores: CMC and mAP."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from trainables.metrics.estimate import Blocks, Estimate, ratio

# Queries are ranked a few at a time, so that about this many pairs are in memory at once.
PAIRS_IN_A_CHUNK = 2_000_000


@dataclass(frozen=True)
class RetrievalProtocol:
    """Gallery entries of the query's identity never count if they share its camera, nor unless their outfit fits."""

    outfit: Literal["any", "same", "changed"] = "any"
    # If given, only these cameras take part, in query and gallery alike.
    cameras: tuple[int, ...] | None = None

    def masks(self, query: Tensor, gallery: Tensor) -> tuple[Tensor, Tensor]:
        """For each pair, whether it is ranked and whether it is a match. Rows are (identity, camera, outfit)."""
        same_identity, same_camera, same_outfit = (query[:, None, part] == gallery[:, part] for part in range(3))
        unfit = same_camera
        if self.outfit != "any":
            unfit = unfit | (same_outfit if self.outfit == "changed" else ~same_outfit)
        ranked = ~(same_identity & unfit)
        if self.cameras is not None:
            allowed = torch.tensor(self.cameras, device=query.device)
            ranked &= torch.isin(query[:, 1], allowed)[:, None] & torch.isin(gallery[:, 1], allowed)
        return ranked, ranked & same_identity

    def scorable_queries(self, query: Tensor, gallery: Tensor) -> int:
        return sum(int(self.masks(query[rows], gallery)[1].any(1).sum()) for rows in _chunks(len(query), len(gallery)))


@dataclass(frozen=True)
class Ranking:
    """An entry for each query. One without a match has the rank 0, and counts nowhere."""

    first_match: np.ndarray
    average_precision: np.ndarray

    def cmc(self, rank: int, blocks: Blocks) -> Estimate:
        counted = self.first_match > 0
        return Estimate.of_hits(blocks.sums(counted & (self.first_match <= rank)), blocks.sums(counted))

    def mean_average_precision(self, blocks: Blocks) -> Estimate:
        sizes = blocks.sums(self.first_match > 0)
        return Estimate(ratio(blocks.sums(self.average_precision), sizes), sizes)


def rank_gallery(
    similarity: Callable[[slice], Tensor], query: Tensor, gallery: Tensor, protocols: Mapping[str, RetrievalProtocol]
) -> dict[str, Ranking]:
    """`similarity(rows)` gives those queries' similarity to the whole gallery. Ties go to the earlier entry."""
    # Filled in place: small results kept between the chunks' large buffers would fragment the heap.
    firsts = {name: torch.zeros(len(query), dtype=torch.long) for name in protocols}
    precisions = {name: torch.zeros(len(query), dtype=torch.float64) for name in protocols}
    for rows in _chunks(len(query), len(gallery)):
        order = similarity(rows).argsort(dim=1, descending=True, stable=True)
        for name, protocol in protocols.items():
            ranked, matches = (mask.gather(1, order) for mask in protocol.masks(query[rows], gallery))
            owner, place = matches.nonzero(as_tuple=True)
            rank = ranked.cumsum(1, dtype=torch.int32)[owner, place].long().cpu()
            found, owner = matches.sum(1).cpu(), owner.cpu()
            nth = torch.arange(1, len(owner) + 1) - (found.cumsum(0) - found)[owner]
            firsts[name][rows][owner[nth == 1]] = rank[nth == 1]
            precisions[name][rows].index_add_(0, owner, nth.double() / rank / found[owner])
    return {name: Ranking(first.numpy(), precisions[name].numpy()) for name, first in firsts.items()}


def _chunks(queries: int, gallery: int) -> list[slice]:
    size = max(1, PAIRS_IN_A_CHUNK // gallery)
    return [slice(start, start + size) for start in range(0, queries, size)]
