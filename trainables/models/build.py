"""From a `model` section to a network. timm takes seconds to import, so only its own models import it."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainables.config import ModelSettings, is_hub_model
from trainables.conventions import Expectations
from trainables.errors import InputError, UnreachableError, suggestion
from trainables.models.adaptation import adapted
from trainables.models.backbone import Backbone, require_logits
from trainables.models.cifar_resnet import CifarResNet
from trainables.models.heads import head_name
from trainables.models.hub import hub_config, hub_expectations, hub_network
from trainables.models.reuse import ModuleT, origin_of, reused
from trainables.models.riformer import RIFormer
from trainables.models.small_cnn import SmallCNN
from trainables.models.van import SIZES, VAN
from trainables.models.weights import load_weights, weights_file
from trainables.plugins import is_plugin, lookup
from trainables.storage.files import stamp_of

BUILT_IN_MODELS: dict[str, partial[Any]] = {
    "small_cnn": partial(SmallCNN),
    **{f"resnet{depth}": partial(CifarResNet, depth=depth) for depth in (8, 20, 32, 44, 56, 110)},
    **{f"van_{size}": partial(VAN, size=size) for size in SIZES},
    "riformer_s12": partial(RIFormer),
}


def expectations(settings: ModelSettings) -> Expectations:
    if is_hub_model(settings.name):
        own = hub_expectations(settings.name)
        return replace(own, statistics=None) if settings.from_scratch else own
    if settings.name in BUILT_IN_MODELS:
        statistics, size = getattr(BUILT_IN_MODELS[settings.name].func, "pretrained_statistics", None), None
    elif is_plugin(settings.name):
        statistics, size = None, None
    else:
        published = timm_config(settings.name)
        statistics = (tuple(published.mean), tuple(published.std))
        size = tuple(published.input_size[1:]) if published.fixed_input_size else None
    return Expectations(None if settings.from_scratch else statistics, size)


def build_network(settings: ModelSettings, channels: int, size: tuple[int, int], classes: int) -> nn.Module:
    if settings.freeze or settings.lora:
        return build_classifier(settings, channels, size, classes)[0]
    return _network(settings, channels, size, classes)


def build_classifier(
    settings: ModelSettings, channels: int, size: tuple[int, int], classes: int
) -> tuple[nn.Module, str | None]:
    """Known to give logits. Beside it, the name of its head if that is a linear layer with a bias."""
    blank = torch.zeros(2, channels, *size)

    def build() -> Any:
        network: Any = _network(settings, channels, size, classes)
        require_logits(network, blank, classes)
        network.linear_head_name = head_name(network, blank)
        return network

    network = _built_once(settings, (channels, size, classes), build)
    head = network.linear_head_name or _last_layer(network)
    if not head and (settings.freeze == "backbone" or settings.lora):
        raise InputError(f"model.freeze: {settings.name} has no last layer to train. List prefixes to freeze.")
    adapted(network, settings, head, blank)
    if head and origin_of(network) and len((layer := network.get_submodule(head)).weight) == classes:
        # Each seed starts from a head of its own.
        layer.reset_parameters()
    return network, network.linear_head_name


def build_backbone(settings: ModelSettings, channels: int, size: tuple[int, int]) -> Backbone:
    backbone = _built_once(settings, (channels, size), partial(_backbone, settings, channels, size))
    adapted(backbone.network, settings, None, torch.zeros(2, channels, *size))
    return backbone


def _built_once(settings: ModelSettings, shape: tuple[Any, ...], build: Callable[[], ModuleT]) -> ModuleT:
    """If it is pretrained and partly frozen. A plug-in's head cannot be drawn again, so it is built each time."""
    if settings.from_scratch or not (settings.freeze or settings.lora) or is_plugin(settings.name):
        return build()
    files = [weights_file(settings.weights_to_load)] if settings.weights_to_load else []
    files += sorted(Path(settings.name).iterdir()) if Path(settings.name).is_dir() else []
    same = settings.model_dump(include=ModelSettings.model_fields.keys() - {"freeze", "lora"})
    return reused(repr([same, shape, [*map(stamp_of, files)]]), build)


def _backbone(settings: ModelSettings, channels: int, size: tuple[int, int]) -> Backbone:
    if not _is_timm(settings.name):
        network = _network(settings, channels, size, 0)
    else:
        source: dict[str, Any] = {}
        if settings.weights_to_load:
            # timm renames the layers of a feature extractor, so a file's weights go by way of the whole network.
            whole = _network(settings, channels, size, 0).state_dict()
            source = {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": whole, "first_conv": ()}}
        network = _timm_network(settings, channels, size, num_classes=0, features_only=True, **source)
    return Backbone(network, channels, size)


def architecture(settings: ModelSettings) -> dict[str, Any]:
    """`settings` for building the same network again without fetching its starting weights."""
    whole = (
        {"options": json.loads(hub_config(settings).to_json_string(use_diff=False))}
        if is_hub_model(settings.name)
        else {}
    )
    # Adapters are merged before the weights are saved.
    return settings.model_dump(mode="json", exclude={"weights", "lora"}) | {"pretrained": False} | whole


def _is_timm(name: str) -> bool:
    return not (name in BUILT_IN_MODELS or is_plugin(name) or is_hub_model(name))


def _last_layer(network: nn.Module) -> str | None:
    """For a head that has no bias, or is a convolution."""
    layers = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    return layers[-1] if layers[1:] else None


def _network(settings: ModelSettings, channels: int, size: tuple[int, int], classes: int) -> nn.Module:
    if settings.name in BUILT_IN_MODELS or is_plugin(settings.name):
        if settings.uses_published_weights:
            raise InputError(f"model.pretrained: {settings.name} has no weights in timm. Give model.weights.")
        try:
            model = lookup(settings.name, BUILT_IN_MODELS, "model.name", "model")(
                channels, classes, **_options(settings)
            )
        except TypeError as error:
            raise InputError(f"model: {settings.name} does not take these settings: {error}") from None
        if not isinstance(model, nn.Module):
            raise InputError(f"model.name: {settings.name} must return a torch.nn.Module, got {type(model).__name__}.")
        heads: Any = "head"
    elif is_hub_model(settings.name):
        model, heads = hub_network(settings, size, classes), "head"
    else:
        model = _timm_network(settings, channels, size, num_classes=classes)
        heads = timm_config(settings.name).classifier or ()
    if settings.weights_to_load:
        load_weights(model, settings.weights_to_load, [heads] if isinstance(heads, str) else heads)
    return model


def _options(settings: ModelSettings) -> dict[str, Any]:
    return settings.options | ({"drop_path_rate": settings.drop_path} if settings.drop_path else {})


def _timm_network(settings: ModelSettings, channels: int, size: tuple[int, int], **request: Any) -> nn.Module:
    import timm

    published = timm_config(settings.name)
    if settings.uses_published_weights and not published.has_weights:
        raise InputError(f"model.pretrained: timm has no weights for {settings.name}.")
    request = {"pretrained": settings.uses_published_weights, "in_chans": channels} | request
    if published.fixed_input_size:
        request["img_size"] = size
    try:
        return timm.create_model(settings.name, **request | _options(settings))
    except OSError as error:
        cause = str(error).splitlines()[0]
        raise UnreachableError(f"model.name: cannot fetch the weights of {settings.name}: {cause}") from None
    except (TypeError, RuntimeError, AssertionError) as error:
        raise InputError(f"model: {settings.name} does not take these settings: {error}") from None


def timm_config(name: str) -> Any:
    """What timm publishes about a model. None for any other."""
    if not _is_timm(name):
        return None
    import timm

    if not timm.is_model(name):
        raise InputError(
            f"model.name: unknown model '{name}'. {suggestion(name, [*BUILT_IN_MODELS, *timm.list_models()])} "
            "A transformers model is named with its owner, as facebook/dinov2-small."
        )
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        tagged = timm.list_pretrained(f"{name.split('.')[0]}.*")
        raise InputError(f"model.name: unknown weight tag in '{name}'. {suggestion(name, tagged)}") from None
