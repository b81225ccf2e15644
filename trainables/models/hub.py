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
from trainables.conventions import Expectations
from trainables.errors import InputError, UnreachableError, suggestion
from trainables.models.backbone import trial_outputs
from trainables.models.extras import import_extra


class HubNetwork(nn.Module):
    """The published model without its own head, and a new linear one. With no classes it gives feature maps."""

    def __init__(self, body: Any, size: tuple[int, int], classes: int) -> None:
        super().__init__()
        self.body = body
        self.head: nn.Module = nn.Identity()
        takes = inspect.signature(body.forward).parameters
        # Position embeddings are scaled to any size of image.
        self.flags = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
        self.gives_maps = not classes
        if classes:
            self.head = nn.Linear(trial_outputs(self, torch.zeros(1, 3, *size)).shape[1], classes)

    def forward(self, inputs: Tensor) -> Tensor | list[Tensor]:
        inputs = inputs.expand(-1, getattr(self.body.config, "num_channels", 3), -1, -1)
        return self._maps(inputs) if self.gives_maps else self.head(self._pooled(inputs))

    def _pooled(self, inputs: Tensor) -> Tensor:
        outputs = self.body(pixel_values=inputs, **self.flags)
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
        outputs = self.body(pixel_values=inputs, output_hidden_states=True, **self.flags)
        states = getattr(outputs, "reshaped_hidden_states", None) or outputs.hidden_states
        if states[-1].ndim == 4:
            # The last at each scale.
            return list({state.shape[2:]: state for state in states}.values())
        blocks = [*states[1:-1], outputs.last_hidden_state]
        chosen = [blocks[max(0, len(blocks) * quarter // 4 - 1)] for quarter in range(1, 5)]
        # The class token and any registers come first.
        return [tokens[:, -rows * columns :].unflatten(1, (rows, columns)).movedim(-1, 1) for tokens in chosen]


def hub_network(settings: ModelSettings, size: tuple[int, int], classes: int) -> HubNetwork:
    transformers, config = _transformers(), hub_config(settings)
    try:
        if settings.uses_published_weights:
            options = {"config": config, "dtype": torch.float32, "output_loading_info": True}
            body, loading = _fetched(transformers.AutoModel, settings.name, **options)
        else:
            body, loading = transformers.AutoModel.from_config(config, dtype=torch.float32), {"missing_keys": ()}
    except (ValueError, RuntimeError) as error:
        raise InputError(f"model: {settings.name} cannot be built: {str(error).splitlines()[0]}") from None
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
    config = copy.deepcopy(_published_config(settings.name))
    for key, value in (
        settings.options | ({"drop_path_rate": settings.drop_path} if settings.drop_path else {})
    ).items():
        if not hasattr(config, key):
            raise InputError(f"model.options: {settings.name} has no '{key}'. {suggestion(key, config.to_dict())}")
        setattr(config, key, value)
    return config


@cache
def hub_expectations(name: str) -> Expectations:
    processor = _fetched(_transformers().AutoImageProcessor, name)
    size, crop = (dict(getattr(processor, key, None) or {}) for key in ("size", "crop_size"))
    side, share = size.get("shortest_edge") or size["height"], None
    shape = (side, size.get("width") or side)
    if getattr(processor, "do_center_crop", False) and crop:
        shape, share = (crop["height"], crop["width"]), min(1, crop["height"] / side)
    elif size.get("shortest_edge"):
        # ConvNeXt's processor, which ResNets use too, stretches from 384 pixels on.
        share = (getattr(processor, "crop_pct", None) or 1.0) if side < 384 else None
    normalises = getattr(processor, "do_normalize", False)
    statistics = (tuple(processor.image_mean), tuple(processor.image_std)) if normalises else ((0.0,) * 3, (1.0,) * 3)
    return Expectations(statistics, shape, share, processor.resample == Image.Resampling.BICUBIC)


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
