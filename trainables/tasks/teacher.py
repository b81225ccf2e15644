"""Another model, as a teacher for a method."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.config import ModelSettings
from trainables.data.preprocessing import Preprocessing
from trainables.errors import InputError
from trainables.models.build import BUILT_IN_MODELS, build_network, expectations
from trainables.models.heads import head_name, with_head_inputs
from trainables.regularizers.base import Teacher
from trainables.storage.files import read_json
from trainables.storage.migration import migrate_card
from trainables.storage.run_folder import RunFolder
from trainables.training.hardware import to_device


def load_teacher(
    name: str, fetch_weights: bool, student: Preprocessing, classes: list[str], task: str, device: str
) -> Teacher:
    order = None
    if (export := RunFolder(Path(name))).card.exists():
        # The tasks import this module.
        from trainables.tasks import task_named

        card = migrate_card(read_json(export.card), export.card)
        predictor = task_named(card["task"]).predictor(card, device)
        predictor.model.load_state_dict(export.read_weights())
        model, own = predictor.model, predictor.preprocessing
        if card["task"] == task and sorted(predictor.classes) == sorted(classes):
            order = torch.tensor([predictor.classes.index(each) for each in classes], device=device)
    else:
        settings = ModelSettings(name=name, pretrained=True)
        expected = expectations(settings)
        if expected.statistics is None or name in BUILT_IN_MODELS:
            raise InputError("teacher: it has no published weights.")
        (mean, std), size = expected.statistics, expected.size or student.size
        own = Preprocessing(channels=len(mean), size=size, fit="stretch", crop_share=1, mean=mean, std=std)
        settings = settings.model_copy(update={"pretrained": fetch_weights})
        model = to_device(build_network(settings, own.channels, size, 2), device).eval().requires_grad_(False)
    if not (head := head_name(model, own.blank(2, device))) and order is None:
        raise InputError("teacher: it is no image classifier with a linear last layer.")

    @torch.no_grad()
    def answer(inputs: Tensor) -> Tensor:
        # The same picture, in the teacher's size, channels and normalisation.
        pixels = student.unnormalised(F.interpolate(inputs.float(), own.size, mode="bilinear", antialias=True))
        pixels = pixels.mean(-1, keepdim=True) if own.channels == 1 else pixels.expand(-1, -1, -1, own.channels)
        if order is not None:
            return model(own.normalise(pixels))[:, order]
        return with_head_inputs(model, model.get_submodule(str(head)), own.normalise(pixels))[1]

    return Teacher(answer, order is not None, answer(student.blank(2, device)).shape[1])
