"""Scoring a finished model on any data, with the code that scores a run."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from trainables.config import RunConfig
from trainables.data.classification.dataset import ClassificationData
from trainables.data.dataset import SplitData
from trainables.data.files.progress import progress_bar
from trainables.data.names import matched_classes
from trainables.data.preprocessing import require_known_bits
from trainables.data.seen import Seen, among, scored_digest
from trainables.errors import InputError, first_few
from trainables.storage.files import cache_folder, digest
from trainables.tasks import Predictor, Scores, Task, TaskData, task_named
from trainables.tasks.base import Environment
from trainables.training.hardware import Hardware, usable_cpus
from trainables.training.helper_models import HelperModels


@dataclass(frozen=True)
class Evaluation:
    # By split. Data that is all for scoring has no validation.
    scores: dict[str, Scores]
    caveats: list[str] = field(default_factory=list)


def evaluate(
    saved: Predictor, config: RunConfig, data: TaskData, seen: Seen | None, subset: bool = False
) -> Evaluation:
    """`seen` is what the model has met, if that is known. With `subset`, the data may lack some of its classes."""
    splits = ["test"] if data.intake.for_scoring_only else ["validation", "test"]
    new, caveats = _new_images(data, seen, splits) if seen else (dict.fromkeys(splits), [])
    task = _task_for(saved, config, data, subset)
    images = data.images_by_split() if isinstance(data, SplitData) else {}
    with (
        progress_bar(sum(len(images.get(split, ())) for split in new), "Scoring") as progress,
        task.model.register_forward_pre_hook(lambda _, inputs: progress.update(len(inputs[0])) and None),
    ):
        scores = {split: _score(task, split, rows) for split, rows in new.items()}
    data.intake.require_unchanged()
    return Evaluation(scores, caveats)


def _task_for(saved: Predictor, config: RunConfig, data: TaskData, subset: bool) -> Task:
    saved = copy.copy(saved)
    saved.card = card = saved.card.copy()
    scoring, threads, batch_size = card.get("scoring"), usable_cpus(), saved.batch_size
    if scoring and scoring["test"] in (None, scored_digest(data)):
        threads, batch_size = scoring["threads"], scoring["batch_size"]
    else:
        # On other images there are no recorded scores to repeat.
        card.pop("scoring", None)
    if (images := data.images_by_split()) and (config.data.bits or images["test"].bits_used is not None):
        # The bits that images use belong to the data, and new scans may use other ones.
        known = config.data.bits or (saved.preprocessing.bits if saved.preprocessing.bits < 16 else None)
        require_known_bits(known, images["test"])
        saved.preprocessing = saved.preprocessing.model_copy(update={"bits": known or 16})
    if isinstance(data, SplitData):
        data = _with_classes_of(saved, data, subset)
    train = config.train.model_copy(update={"batch_size": batch_size})
    config = config.model_copy(update={"train": train, "seed": scoring["seed"] if scoring else config.seed})
    (hardware := Hardware(saved.device, "float32", threads, relaxed=card.get("tf32", False))).activate()
    helpers = HelperModels(cache_folder() / "fits" / digest(vars(hardware)))
    task = task_named(config.task)(config, data, Environment(hardware, helpers, saved=saved))
    if task.model is not saved.model:
        # A plug-in's task has built a model of its own, by the study file.
        if task.preprocessing != saved.preprocessing:
            raise InputError("--data: this task would prepare the images otherwise than the model was trained with.")
        try:
            task.model.load_state_dict(saved.model.state_dict())
        except RuntimeError:
            raise InputError("--data: this task scores only the model that the study file names.") from None
    return task.eval()


def _with_classes_of(saved: Predictor, data: SplitData[Any], subset: bool) -> SplitData[Any]:
    """Puts the model's outputs in the order of the data's classes. Those that the data lacks come last."""
    if subset and not isinstance(data, ClassificationData):
        raise InputError("--subset: this is for classification.")
    order = matched_classes(data.classes, saved.classes, "model", subset)
    if lacking := sorted(set(range(len(saved.classes))) - set(order)):
        data = replace(data, classes=[*data.classes, *(saved.classes[each] for each in lacking)])
    if (order := order + lacking) != sorted(order):
        saved.model = _Reordered(saved.model, order)
        saved.card.pop("scoring", None)
        if "train_counts" in saved.card:
            saved.card["train_counts"] = [saved.card["train_counts"][each] for each in order]
    return data


class _Reordered(nn.Module):
    def __init__(self, model: nn.Module, order: list[int]) -> None:
        super().__init__()
        self.model, self.order = model, order

    def forward(self, inputs: Tensor) -> Tensor:
        return self.model(inputs)[:, self.order]


def _new_images(data: TaskData, seen: Seen, splits: list[str]) -> tuple[dict[str, np.ndarray | None], list[str]]:
    """For each split that has any, the rows that the model has not trained on. None stands for all of them."""
    images, new, caveats = data.images_by_split(), dict[str, np.ndarray | None](), []
    for split in splits:
        trained = among(images[split], seen, "train")
        # Where an image is not scored by itself, it cannot be taken out of the scores.
        separable = isinstance(data, SplitData) and not trained.all()
        if not trained.any() or separable:
            new[split] = np.flatnonzero(~trained) if trained.any() else None
        elif split == "test":
            names = first_few(ref.name for ref in images[split].take(np.flatnonzero(trained)).refs)
            raise InputError(
                f"--data: the model has trained on {trained.sum():,} of the {len(trained):,} test images ({names}). "
                "Give the `data` settings that it was trained with, or other images."
            )
        if trained.any() and split == "test":
            caveats.append(
                f"Left out: {trained.sum():,} of the {len(trained):,} test images, which the model has trained on. "
                "Other images of the same people or scenes may remain, and would raise the scores."
            )
    if steered := among(images["test"], seen, "validation", "fit").sum():
        caveats.append(f"{steered:,} test images were in the model's validation split, which may have chosen it.")
    return new, caveats


@torch.no_grad()
def _score(task: Task, split: str, rows: np.ndarray | None) -> Scores:
    scores = task.evaluate(split)
    if rows is not None and scores.predictions:
        kept = {name: scores.metrics[name] for name, metric in task.metrics.items() if not metric.uses_items}
        scores = task.scores_from(scores.predictions.take(rows), **cast(dict[str, float], kept))
    return task.final_scores(split, scores)
