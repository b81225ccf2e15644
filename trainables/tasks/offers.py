"""What a task can offer and a regularizer can need, with the words for it in messages."""

from collections.abc import Set
from typing import Protocol, runtime_checkable

from torch import Tensor, nn

from trainables.regularizers.correction import Features

OFFERS = {
    "logits": "a model that outputs class logits",
    "class_counts": "one class for each image or pixel",
    "row_labels": "shuffled training images with one class each",
    "likelihood_loss": "a plain cross-entropy loss, without label smoothing",
    "summed_loss": "a loss that is a sum over classes",
    "train_groups": "a group for each training image",
    "fit_attributes": "a group for each held-out image",
    "tags": "any number of classes for each image",
    "pixel_labels": "a class for each pixel",
    "position_prior": "training masks to take a position prior from",
    "mixing": "labels for whole images, so that two can be mixed",
    "features": "an image classifier whose linear last layer shows what it receives",
    "trained_features": "a backbone that trains, and is not frozen whole",
    "model_copy": "an image classifier that can be copied",
    "teacher": "an image classifier that a teacher can answer for",
    "fit_part": "held-out images that score no trial (data.fit_share)",
    "head_bias": "a model that predicts with a linear last layer with a bias",
    "linear_head": "an image classifier whose last layer is linear, with a bias",
    "cosine_head": "an image classifier whose linear last layer can be replaced",
    "decode_head": "a decode head whose maps are larger than one position",
    "reference": "a reference set (data.reference)",
    "source_groups": "the true groups of the biased and the reference images (data.bias)",
    "source_labels": "reference images among those that it trains on",
    "conditioning": "a generator to condition",
}


@runtime_checkable
class HasHead(Protocol):
    def head(self) -> nn.Linear | nn.Conv2d:
        """The model's last layer."""

    def blank_logits(self) -> Tensor:
        """A logit for each class, for the zero input."""


@runtime_checkable
class HasFeatures(Protocol):
    def features(self, part: str) -> Features:
        """What the last layer receives for a split's images."""


@runtime_checkable
class HasLogits(Protocol):
    def logits(self, split: str) -> Tensor:
        """A row for each image, without augmentation."""


# The methods that a task must have, to make these offers.
PROTOCOLS: dict[str, type] = {"head_bias": HasHead, "linear_head": HasFeatures, "row_labels": HasLogits}
# The field of the `Context` that it must fill.
CONTEXT_FIELDS = {
    "class_counts": "class_counts",
    "row_labels": "labels",
    "train_groups": "groups",
    "tags": "tags",
    "position_prior": "position_prior",
    "mixing": "inputs_of",
    "features": "feature_width",
    "model_copy": "model_copy",
    "teacher": "teacher",
    "fit_part": "fit_labels",
    "reference": "sources",
}


def describe_lacking(needs: Set[str], offers: Set[str]) -> str | None:
    return " and ".join(OFFERS.get(need, need) for need in sorted(needs - offers)) or None
