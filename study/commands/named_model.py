"""The model that a command names: one that fairtrial saved, or a classifier from elsewhere."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from study.commands.model_input import Input, named_in, outside_preprocessing
from study.spec.paths import find_plugins
from trainables import plugins
from trainables.config import ModelSettings, RunConfig, is_hub_model
from trainables.conventions import distinct_names
from trainables.data.dataset import SplitData
from trainables.data.files.text import read_lines
from trainables.errors import InputError, first_few
from trainables.models.backbone import require_logits
from trainables.models.build import build_network, expectations, timm_config
from trainables.models.hub import HubClassifier
from trainables.models.weights import load_weights
from trainables.predict import load_model
from trainables.storage.location import locate
from trainables.storage.run_folder import RunFolder
from trainables.tasks import Predictor
from trainables.tasks.classification import Classifier
from trainables.tasks.multilabel import Tagger
from trainables.validation import existing_path

PREDICTORS: dict[str, type[Predictor]] = {"classification": Classifier, "multilabel": Tagger}


@dataclass(frozen=True)
class NamedModel:
    name: str
    # These are for a classifier from elsewhere.
    weights: str | None = None
    classes: Path | None = None
    input: Input = field(default_factory=Input)
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> RunFolder | None:
        """If fairtrial saved it. A path that was mistyped counts too, so that it is never looked up on the hub."""
        if plugins.is_plugin(self.name) and not self.name.startswith(("s3:", "hf")):
            return None
        path = Path(self.name).expanduser()
        is_path = self.name.startswith(("s3:", ".", "~", "/")) or Path(*path.parts[:1]).is_dir() or path.parts[2:]
        from_transformers = (path / "config.json").is_file() and not (path / "model.json").is_file()
        from_hub = self.name.startswith(("hf", "https:")) and ":" in self.name
        return RunFolder(locate(self.name)) if is_path and not (from_transformers or from_hub) else None

    @property
    def describes_weights(self) -> bool:
        return bool(self.weights or self.classes or self.input != Input() or self.options)

    def require_description(self, config: RunConfig | None = None) -> None:
        """A guess at the order of its classes, or at the size of its input, would pass for a poor model."""
        if not self.weights:
            return
        if not self.classes:
            raise InputError(
                "--classes: a file of weights does not name its classes. List them in a file, one on each line, in the "
                "order of the model's outputs."
            )
        settings = self._settings()
        if not (
            self.input.size
            or expectations(settings).size
            or (config and (config.data.size or named_in(config, settings)))
        ):
            raise InputError("--size: a file of weights does not say what size of image it was trained on.")

    def load(
        self, device: str, data: SplitData[Any] | None = None, config: RunConfig | None = None, task: str | None = None
    ) -> Predictor:
        """`task` and a study's `config` and `data` say what a classifier from elsewhere leaves open."""
        if folder := self.folder:
            if self.describes_weights:
                raise InputError("An exported model brings its own weights, classes, input and options.")
            predictor = load_model(folder.path, device)
            if task not in (None, predictor.card["task"]):
                raise InputError(f"{self.name} is a model for {predictor.card['task']}, and not for {task}.")
            return predictor
        if task not in (None, *PREDICTORS):
            raise InputError(
                f"{self.name} is no export, and a model from elsewhere must be for {' or '.join(PREDICTORS)}."
            )
        settings = self._settings()
        listed = read_lines(existing_path(self.classes.expanduser().absolute(), "--classes")) if self.classes else None
        if listed and (twice := {name for name in listed if listed.count(name) > 1}):
            raise InputError(f"--classes: {self.classes} lists {first_few(sorted(twice))} twice.")
        preprocessing = outside_preprocessing(settings, self.input, data, config)
        if is_hub_model(settings.name):
            model: nn.Module = (hub := HubClassifier(settings, len(listed) if listed else None))
            classes, task = listed or hub.classes, task or hub.task
        else:
            classes = self._timm_classes(settings, listed, data)
            unloaded = settings.model_copy(update={"weights": None, "pretrained": self.weights is None})
            model = build_network(unloaded, preprocessing.channels, preprocessing.size, len(classes))
            if self.weights:
                load_weights(model, self.weights, heads=())
        if len(classes) < 2:
            raise InputError(f"{self.name} has no classifier over 2 or more classes.")
        require_logits(model, preprocessing.blank(1, "cpu"), len(classes))
        task = task or "classification"
        return PREDICTORS[task](
            model, {"task": task, "model": {}, "classes": classes, "preprocessing": preprocessing.model_dump()}, device
        )

    def _settings(self) -> ModelSettings:
        path = Path(self.name).expanduser()
        named = {"model": {"name": str(path.absolute()) if (path / "config.json").is_file() else self.name}}
        if folders := find_plugins(named, [Path.cwd()]):
            plugins.search_in(folders)
        return ModelSettings(name=named["model"]["name"], weights=self.weights, pretrained=True, options=self.options)

    def _timm_classes(
        self, settings: ModelSettings, listed: list[str] | None, data: SplitData[Any] | None
    ) -> list[str]:
        published = timm_config(settings.name)
        if self.weights is None and published is None:
            raise InputError(f"--weights: {settings.name} has no published weights, so name a file.")
        if listed and self.weights is None and len(listed) != published.num_classes:
            raise InputError(
                f"--classes: the published weights have {published.num_classes} classes, not {len(listed)}."
            )
        if listed or (self.weights and data):
            return listed or data.classes  # type: ignore[union-attr]
        if published is None:
            raise InputError("--classes: name a file with one class on each line.")
        from timm.data import ImageNetInfo, infer_imagenet_subset

        if not (subset := infer_imagenet_subset(published.to_dict())):
            return [*map(str, range(published.num_classes))]
        imagenet = ImageNetInfo(subset)
        # ImageNet's own folders are named by WordNet's ids.
        if data and set(data.classes) <= set(imagenet.label_names()):
            return list(imagenet.label_names())
        return distinct_names(list(imagenet.label_descriptions()))


def chosen_device(named: str | None) -> str:
    if named is None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    if named not in ("cpu", "cuda") or (named == "cuda" and not torch.cuda.is_available()):
        raise InputError(f"--device: give cpu, or cuda where PyTorch finds a GPU, not {named}.")
    return named
