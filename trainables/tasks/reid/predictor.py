"""An exported re-identification model."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.data.reid.sampling import covering_clips
from trainables.models.embedder import Embedder
from trainables.tasks.predictor import Decoded, ImageLike, ModelCard, Predictor


def raw_embeddings(model: Embedder, mirror: bool, inputs: Tensor) -> Tensor:
    return model.embed(inputs) + model.embed(inputs.flip(-1)) if mirror else model.embed(inputs)


class ReidCard(ModelCard):
    mirror: bool
    # The frames in a clip, and the stride between them.
    clip: tuple[int, int]


class Reidentifier(Predictor):
    card: ReidCard
    model: Embedder

    def embed(self, images: Iterable[ImageLike]) -> Tensor:
        """A unit vector for each image. The product of two is their similarity."""
        return F.normalize(self.outputs(images, partial(raw_embeddings, self.model, self.card["mirror"])))

    def answers(self, inputs: list[Any]) -> dict[str, list[Any]]:
        return {"embedding": self.embed(inputs).tolist()}

    def predicted(self, images: list[Decoded]) -> dict[str, Any]:
        raw = self.outputs_of(images, partial(raw_embeddings, self.model, self.card["mirror"]))
        return {"embedding": F.normalize(raw).numpy()}

    def embed_tracklet(self, frames: Sequence[ImageLike]) -> Tensor:
        """One unit vector for the frames of a video."""
        clips = covering_clips(range(len(frames)), *self.card["clip"])
        inputs = (self.inputs([frames[position] for position in clip]).transpose(0, 1)[None] for clip in clips)
        with self.as_scored():
            embeddings = torch.cat([raw_embeddings(self.model, self.card["mirror"], clip) for clip in inputs])
        return F.normalize(embeddings.sum(0), dim=0).cpu()
