"""Identity-balanced batches, and clips from tracklets."""

from collections.abc import Sequence
from itertools import cycle, islice, pairwise

import torch
from torch import Tensor

FRAMES_IN_A_PIECE = 64


def chunk_count(identities: Tensor, chunk: int) -> int:
    return int((identities.bincount() // chunk).clamp(min=1).sum())


def identity_chunks(identities: Tensor, chunk: int, random: torch.Generator) -> Tensor:
    """One pass over the data, as shuffled rows of `chunk` samples of one identity. Remainders are dropped."""
    chunks = []
    for rows in identities.argsort(stable=True).split(identities.bincount().tolist()):
        if len(rows) < chunk:
            picks = torch.randint(len(rows), (chunk,), generator=random)
        else:
            picks = torch.randperm(len(rows), generator=random)[: len(rows) // chunk * chunk]
        chunks.append(rows[picks].view(-1, chunk))
    together = torch.cat(chunks)
    return together[torch.randperm(len(together), generator=random)]


def pieces(span: range) -> list[range]:
    """A long tracklet counts as several training samples. The last takes the remainder."""
    starts = range(0, max(1, len(span) // FRAMES_IN_A_PIECE) * FRAMES_IN_A_PIECE, FRAMES_IN_A_PIECE)
    return [span[start:end] for start, end in pairwise([*starts, len(span)])]


def random_clip(span: range, frames: int, stride: int, random: torch.Generator) -> Sequence[int]:
    if len(span) >= frames * stride:
        start = int(torch.randint(len(span) - (frames - 1) * stride, (), generator=random))
        return span[start::stride][:frames]
    if len(span) >= frames:
        edges = torch.arange(frames + 1) * len(span) // frames
        picks = edges[:-1] + (torch.rand(frames, generator=random) * edges.diff()).long()
    else:
        picks = torch.randint(len(span), (frames,), generator=random).sort().values
    return [span[pick] for pick in picks.tolist()]


def covering_clips(span: range, frames: int, stride: int) -> list[Sequence[int]]:
    """Interleaved clips that between them show every frame. The last few frames are looped to fill one."""
    clips: list[Sequence[int]] = []
    while interleaved := min(stride, len(span) // frames):
        block, span = span[: interleaved * frames], span[interleaved * frames :]
        clips += [block[offset::interleaved] for offset in range(interleaved)]
    return [*clips, list(islice(cycle(span), frames))] if span else clips
