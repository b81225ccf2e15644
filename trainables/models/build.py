"""From a `model` section to a network. timm takes seconds to import, so only its own models import it."""

from functools import partial
from typing import Any

from torch import nn

from trainables.config import ModelSettings
from trainables.conventions import Expectations
from trainables.errors import InputError, UnreachableError, suggestion
from trainables.models.backbone import Backbone
from trainables.models.cifar_resnet import CifarResNet
from trainables.models.riformer import RIFormer
from trainables.models.small_cnn import SmallCNN
from trainables.models.van import SIZES, VAN
from trainables.models.weights import load_weights
from trainables.plugins import is_plugin, lookup

BUILT_IN_MODELS: dict[str, partial[Any]] = {
    "small_cnn": partial(SmallCNN),
    **{f"resnet{depth}": partial(CifarResNet, depth=depth) for depth in (8, 20, 32, 44, 56, 110)},
    **{f"van_{size}": partial(VAN, size=size) for size in SIZES},
    "riformer_s12": partial(RIFormer),
}


def expectations(settings: ModelSettings) -> Expectations:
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
    return _frozen(_network(settings, channels, size, classes), settings)


def build_backbone(settings: ModelSettings, channels: int, size: tuple[int, int]) -> Backbone:
    if settings.name in BUILT_IN_MODELS or is_plugin(settings.name):
        network = _network(settings, channels, size, 0)
    else:
        source: dict[str, Any] = {}
        if settings.weights_to_load:
            # timm renames the layers of a feature extractor, so a file's weights go by way of the whole network.
            whole = _network(settings, channels, size, 0).state_dict()
            source = {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": whole, "first_conv": ()}}
        network = _timm_network(settings, channels, size, num_classes=0, features_only=True, **source)
    return Backbone(_frozen(network, settings), channels, size)


def architecture(settings: ModelSettings) -> dict[str, Any]:
    """`settings` for building the same network again without fetching its starting weights."""
    return settings.model_dump(mode="json", exclude={"weights"}) | {"pretrained": False}


def _network(settings: ModelSettings, channels: int, size: tuple[int, int], classes: int) -> nn.Module:
    if settings.name in BUILT_IN_MODELS or is_plugin(settings.name):
        if settings.uses_timm_weights:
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
    else:
        model = _timm_network(settings, channels, size, num_classes=classes)
        heads = timm_config(settings.name).classifier or ()
    if settings.weights_to_load:
        load_weights(model, settings.weights_to_load, [heads] if isinstance(heads, str) else heads)
    return model


def _options(settings: ModelSettings) -> dict[str, Any]:
    return settings.options | ({"drop_path_rate": settings.drop_path} if settings.drop_path else {})


def _frozen(network: nn.Module, settings: ModelSettings) -> nn.Module:
    for prefix in settings.freeze:
        chosen = [parameter for name, parameter in network.named_parameters() if name.startswith(prefix)]
        if not chosen:
            parts = [name for name, _ in network.named_children()]
            raise InputError(f"model.freeze: no parameter's name starts with '{prefix}'. {suggestion(prefix, parts)}")
        for parameter in chosen:
            parameter.requires_grad_(False)
    return network


def _timm_network(settings: ModelSettings, channels: int, size: tuple[int, int], **request: Any) -> nn.Module:
    import timm

    published = timm_config(settings.name)
    if settings.uses_timm_weights and not published.has_weights:
        raise InputError(f"model.pretrained: timm has no weights for {settings.name}.")
    request = {"pretrained": settings.uses_timm_weights, "in_chans": channels} | request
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
    """What timm publishes about a model. None for fairtrial's own and for plug-ins."""
    if name in BUILT_IN_MODELS or is_plugin(name):
        return None
    import timm

    if not timm.is_model(name):
        raise InputError(
            f"model.name: unknown model '{name}'. {suggestion(name, [*BUILT_IN_MODELS, *timm.list_models()])}"
        )
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        tagged = timm.list_pretrained(f"{name.split('.')[0]}.*")
        raise InputError(f"model.name: unknown weight tag in '{name}'. {suggestion(name, tagged)}") from None
