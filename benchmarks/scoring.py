"""What scores and intervals cost with many classes."""

import time

import numpy as np
import torch

from study.findings.scoring import ScoredItems
from trainables.metrics.estimate import Blocks
from trainables.metrics.predictions import Predictions
from trainables.tasks.classification import Classification


def scoring_time(classes: int, images: int) -> None:
    torch.manual_seed(0)
    labels, names = torch.arange(images) % classes, np.arange(classes).astype(str)
    logits = torch.randn(images, classes)
    logits[torch.arange(images), labels] += 4
    predicted, groups = logits.argmax(1).numpy(), np.array(["a", "b"])[torch.randint(2, (images,))]
    predictions = Predictions(
        {"item": np.arange(images), "label": names[labels], "predicted": names[predicted], "group": groups},
        names.tolist(),
        {"p": logits.softmax(1).numpy()},
        {
            "train_counts": [50] * classes,
            "group_columns": ["group"],
            "group_values": [["a"], ["b"]],
            "groups_by_class": False,
        },
    )
    everything = Classification.metrics.keys() | Classification.breakdowns.keys()

    def scores() -> None:
        Classification.estimates(predictions, Blocks.none(images), everything)

    def intervals() -> None:
        ScoredItems(Classification).spreads(predictions)

    def storing() -> None:
        Predictions.from_parquet(predictions.to_parquet())

    for part in (scores, intervals, storing):
        start = time.perf_counter()
        part()
        print(f"{part.__name__}: {time.perf_counter() - start:.1f} s")
