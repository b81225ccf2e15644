"""What a task can offer and a regularizer can need, with the words for it in messages."""

from collections.abc import Set

OFFERS = {
    "logits": "a model that outputs class logits",
    "class_counts": "one class for each image or pixel",
    "row_labels": "shuffled training images with one class each",
    "likelihood_loss": "a plain cross-entropy loss, without label smoothing",
    "train_groups": "a group for each training image",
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


def describe_lacking(needs: Set[str], offers: Set[str]) -> str | None:
    return " and ".join(OFFERS.get(need, need) for need in sorted(needs - offers)) or None
