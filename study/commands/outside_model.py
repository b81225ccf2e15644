"""The model under audit, and the data to hold its answers against."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.spec.paths import find_plugins
from trainables import plugins
from trainables.config import ModelSettings, RunConfig
from trainables.conventions import IMAGENET_MEAN, IMAGENET_STD
from trainables.data.dataset import SplitData
from trainables.data.files.text import read_lines
from trainables.data.preprocessing import Preprocessing, choose_preprocessing
from trainables.errors import InputError
from trainables.models.backbone import require_logits
from trainables.models.build import architecture, build_network, expectations, timm_config
from trainables.models.weights import load_weights
from trainables.tasks.classification import Classifier
from trainables.validation import existing_path


@dataclass(frozen=True)
class OutsideModel:
    """A classifier that fairtrial did not train."""

    name: str
    weights: str | None
    classes: Path | None
    size: int | None
    options: dict[str, Any]

    def load(self, data: SplitData[Any] | None, config: RunConfig | None) -> Classifier:
        named = {"model": {"name": self.name}}
        if folders := find_plugins(named, [Path.cwd()]):
            plugins.search_in(folders)
        name = named["model"]["name"]
        settings = ModelSettings(name=name, weights=self.weights, pretrained=True, options=self.options)
        published = timm_config(name)
        if self.weights is None and published is None:
            raise InputError(f"--weights: {name} has no published weights, so name a file.")
        classes = self._class_names(published, data)
        preprocessing = self._preprocessing(settings, published, data, config)
        unloaded = settings.model_copy(update={"weights": None, "pretrained": self.weights is None})
        model = build_network(unloaded, preprocessing.channels, preprocessing.size, len(classes))
        if self.weights:
            load_weights(model, self.weights, heads=())
        require_logits(model, preprocessing.blank(1, "cpu"), len(classes))
        return Classifier(
            model,
            {"model": architecture(settings), "classes": classes, "preprocessing": preprocessing.model_dump()},
            "cpu",
        )

    def _class_names(self, published: Any, data: SplitData[Any] | None) -> list[str]:
        if self.classes:
            names = read_lines(existing_path(self.classes, "--classes"))
        elif self.weights and data:
            names = data.classes
        elif published:
            from timm.data import ImageNetInfo, infer_imagenet_subset

            subset = infer_imagenet_subset(published.to_dict())
            described = ImageNetInfo(subset).label_descriptions() if subset else map(str, range(published.num_classes))
            names = [description.partition(",")[0] for description in described]
        else:
            raise InputError("--classes: name a file with one class on each line, or give --data.")
        if self.weights is None and len(names) != published.num_classes:
            raise InputError(
                f"--classes: the published weights have {published.num_classes} classes, not {len(names)}."
            )
        if len(names) < 2:
            raise InputError(f"{self.name} has no classifier over 2 or more classes to audit.")
        return names

    def _preprocessing(
        self, settings: ModelSettings, published: Any, data: SplitData[Any] | None, config: RunConfig | None
    ) -> Preprocessing:
        size = (self.size, self.size) if self.size else None
        if self.weights and data and config:
            # The study file says how these weights were trained, pretrained or from scratch, if it names this model.
            expected = expectations(
                config.model if config.model.name.partition(".")[0] == settings.name.partition(".")[0] else settings
            )
            data_settings = config.data.model_copy(update={"size": size or config.data.size})
            share = getattr(config.data, "crop_share", 1.0)
            return choose_preprocessing(data_settings, data.splits["train"].images, expected, crop_share=share)
        mean, std = (published.mean, published.std) if published else (IMAGENET_MEAN, IMAGENET_STD)
        size = size or (published.input_size[1:] if published else (224, 224))
        share = min(1, published.crop_pct) if published else 1
        return Preprocessing(channels=len(mean), size=size, fit="crop", crop_share=share, mean=mean, std=std)
