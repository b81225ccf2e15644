"""Image models from `transformers`, by their name on the Hugging Face hub or their folder."""

import copy
import inspect
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from trainables.config import ModelSettings
from trainables.conventions import Expectations, Statistics, distinct_names
from trainables.errors import InputError, UnreachableError, suggestion
from trainables.models.backbone import trial_outputs
from trainables.models.extras import import_extra
from trainables.models.weights import load_weights


class HubNetwork(nn.Module):
    """The published model without its own head, and a new linear one. With no classes it gives feature maps."""

    def __init__(self, body: Any, size: tuple[int, int], classes: int) -> None:
        super().__init__()
        self.body = body
        self.head: nn.Module = nn.Identity()
        takes, self.flags = inspect.signature(body.forward).parameters, _flags(body)
        self.gives_maps, self.shuffles = not classes, "noise" in takes and hasattr(body.config, "mask_ratio")
        ramp = torch.linspace(-1, 1, 3 * size[0] * size[1]).view(1, 3, *size)
        first, second = (trial_outputs(self, ramp)[-1] for _ in range(2))
        if not torch.allclose(first, second, atol=1e-4):
            raise InputError(
                "model.name: this model answers at random even in scoring, so its scores would not repeat."
            )
        if classes:
            self.head = nn.Linear(len(first), classes)

    def forward(self, inputs: Tensor) -> Tensor | list[Tensor]:
        inputs = _as_published(inputs, self.body.config)
        return self._maps(inputs) if self.gives_maps else self.head(self._pooled(inputs))

    def _outputs(self, inputs: Tensor, **flags: Any) -> Any:
        if self.shuffles:
            # A masked autoencoder orders its patches by this, and would otherwise draw it.
            patches = (inputs.shape[2] // self.body.config.patch_size) * (
                inputs.shape[3] // self.body.config.patch_size
            )
            flags["noise"] = torch.arange(patches, device=inputs.device).expand(len(inputs), -1)
        return self.body(pixel_values=inputs, **self.flags, **flags)

    def _pooled(self, inputs: Tensor) -> Tensor:
        outputs = self._outputs(inputs)
        if getattr(outputs, "pooler_output", None) is not None:
            return outputs.pooler_output.flatten(1)
        last = outputs.last_hidden_state
        if last.ndim == 4:
            return last.mean((2, 3))
        return last[:, 0] if hasattr(getattr(self.body, "embeddings", None), "cls_token") else last.mean(1)

    def _maps(self, inputs: Tensor) -> list[Tensor]:
        patch = getattr(self.body.config, "patch_size", 1)
        rows, columns = (max(1, round(side / patch)) for side in inputs.shape[2:])
        # Whole patches, so that the maps cover the whole image.
        if inputs.shape[2:] != (rows * patch, columns * patch):
            inputs = F.interpolate(inputs, (rows * patch, columns * patch), mode="bilinear")
        outputs = self._outputs(inputs, output_hidden_states=True)
        states = getattr(outputs, "reshaped_hidden_states", None) or outputs.hidden_states
        if states[-1].ndim == 4:
            # The last at each scale.
            return list({state.shape[2:]: state for state in states}.values())
        blocks = [*states[1:-1], outputs.last_hidden_state]
        chosen = [blocks[max(0, len(blocks) * quarter // 4 - 1)] for quarter in range(1, 5)]
        # The class token and any registers come first.
        return [tokens[:, -rows * columns :].unflatten(1, (rows, columns)).movedim(-1, 1) for tokens in chosen]


class HubClassifier(nn.Module):
    """The published model with its own head. With a file of weights, that has so many `classes`."""

    def __init__(self, settings: ModelSettings, classes: int | None) -> None:
        super().__init__()
        loader, config = _transformers().AutoModelForImageClassification, hub_config(settings)
        try:
            if settings.weights:
                config.num_labels = classes or config.num_labels
                self.body = loader.from_config(config, dtype=torch.float32)
                load_weights(self.body, settings.weights, heads=())
            else:
                options = {"config": config, "dtype": torch.float32, "output_loading_info": True}
                self.body, loading = _fetched(loader, settings.name, **options)
                if lacking := sorted(loading["missing_keys"]):
                    raise InputError(f"{settings.name} has no trained classifier: its weights lack {lacking[0]}.")
        except (ValueError, RuntimeError) as error:
            raise InputError(f"{settings.name} is no image classifier: {str(error).splitlines()[0]}") from None
        if classes not in (None, config.num_labels):
            raise InputError(f"--classes: {settings.name} has {config.num_labels} classes, not {classes}.")
        names = [str(config.id2label[label]) for label in range(config.num_labels)]
        # Only ImageNet's names are lists of synonyms.
        self.classes = distinct_names(names) if names[0].startswith("tench, ") or len({*names}) < len(names) else names
        self.task = "multilabel" if config.problem_type == "multi_label_classification" else "classification"
        self.flags = _flags(self.body.base_model)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.body(pixel_values=_as_published(inputs, self.body.config), **self.flags).logits


def _flags(body: Any) -> dict[str, bool]:
    """Position embeddings are scaled to any size of image."""
    scales = "interpolate_pos_encoding" in inspect.signature(body.forward).parameters
    return {"interpolate_pos_encoding": True} if scales else {}


def _as_published(inputs: Tensor, config: Any) -> Tensor:
    inputs = inputs.expand(-1, getattr(config, "num_channels", 3), -1, -1)
    return inputs.flip(1) if getattr(config, "takes_bgr", False) else inputs


def hub_network(settings: ModelSettings, size: tuple[int, int], classes: int) -> HubNetwork:
    transformers, config = _transformers(), hub_config(settings)
    try:
        if settings.uses_published_weights:
            options = {"config": config, "dtype": torch.float32, "output_loading_info": True}
            body, loading = _fetched(transformers.AutoModel, settings.name, **options)
        else:
            body, loading = transformers.AutoModel.from_config(config, dtype=torch.float32), {"missing_keys": ()}
    except (ValueError, RuntimeError) as error:
        cause = "model.options change its tensors' shapes" if "mismatched" in str(error) else str(error).splitlines()[0]
        raise InputError(f"model: {settings.name} cannot be built: {cause}") from None
    if "pixel_values" not in inspect.signature(body.forward).parameters or config.is_encoder_decoder:
        raise InputError(f"model.name: {settings.name} is a {config.model_type} model, and no image encoder.")
    # A dense pooler is left from pretraining, if the checkpoint has it at all.
    if any(isinstance(layer, nn.Linear) for layer in (getattr(body, "pooler", None) or nn.Identity()).modules()):
        body.pooler = None
    if lacking := sorted(set(loading["missing_keys"]) & body.state_dict().keys()):
        raise InputError(f"model.name: the weights of {settings.name} lack {lacking[0]} ({len(lacking)} in all).")
    return HubNetwork(body, size, classes)


def hub_config(settings: ModelSettings) -> Any:
    """An export has the whole of it in `options`, so that it needs no download."""
    transformers = _transformers()
    if "model_type" in settings.options:
        return transformers.AutoConfig.for_model(**settings.options)
    from huggingface_hub.errors import StrictDataclassError

    config = copy.deepcopy(_published_config(settings.name))
    if settings.drop_path and not hasattr(config, "drop_path_rate"):
        raise InputError(f"model.drop_path: {settings.name} has no stochastic depth.")
    own = {"drop_path_rate": settings.drop_path} if settings.drop_path else {}
    # A masked autoencoder would go on hiding most of each image.
    own |= {"mask_ratio": 0.0} if hasattr(config, "mask_ratio") else {}
    for key, value in (settings.options | own).items():
        if not hasattr(config, key):
            raise InputError(f"model.options: {settings.name} has no '{key}'. {suggestion(key, config.to_dict())}")
        try:
            setattr(config, key, value)
        except StrictDataclassError as error:
            raise InputError(f"model.options.{key}: {str(error).splitlines()[-1].strip()}") from None
    if _colours(settings.name)[1]:
        config.takes_bgr = True
    return config


@cache
def hub_expectations(name: str) -> Expectations:
    processor = _processor(name)
    size, crop = (dict(getattr(processor, key, None) or {}) for key in ("size", "crop_size"))
    side, share = size.get("shortest_edge") or size["height"], None
    shape = (side, size.get("width") or side)
    if getattr(processor, "do_center_crop", False) and crop:
        shape, share = (crop["height"], crop["width"]), min(1, crop["height"] / side)
    elif size.get("shortest_edge"):
        # ConvNeXt's processor, which ResNets use too, stretches from 384 pixels on.
        share = (getattr(processor, "crop_pct", None) or 1.0) if side < 384 else None
    return Expectations(_colours(name)[0], shape, share, processor.resample == Image.Resampling.BICUBIC)


@cache
def _colours(name: str) -> tuple[Statistics, bool]:
    """The normalisation, and whether blue comes first. They are measured, since each processor has its own flags."""
    plain = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "red")]
    black, white, red = _processor(name)(plain, return_tensors="pt")["pixel_values"].double().mean((2, 3))
    bgr = bool((red - black).abs().argmax())
    std, mean = 1 / (white - black), -black / (white - black)
    means, stds = (tuple(each.round(decimals=6).tolist()[:: -1 if bgr else 1]) for each in (mean, std))
    return (means, stds), bgr


@cache
def _processor(name: str) -> Any:
    return _fetched(_transformers().AutoImageProcessor, name)


@cache
def _published_config(name: str) -> Any:
    config = _fetched(_transformers().AutoConfig, name)
    # Of CLIP and its kind, only the image encoder.
    return getattr(config, "vision_config", config)


def _fetched(loader: Any, name: str, **options: Any) -> Any:
    """What is on this machine is used without asking the hub, so that trials need no network."""
    for local in (True, False):
        try:
            return loader.from_pretrained(name, local_files_only=local, trust_remote_code=False, **options)
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            if Path(name).is_absolute():
                raise InputError(f"model.name: {name} is no folder of a transformers image model: {cause}") from None
    raise UnreachableError(f"model.name: cannot fetch {name} from the Hugging Face hub: {cause}")


def _transformers() -> Any:
    transformers = import_extra("transformers", "model.name")
    # It would list the published head's weights as unused, and draw a bar, in every trial.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
