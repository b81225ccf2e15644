"""From a `model` section to a network. timm takes seconds to import, so only its own models import it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from trainables.config import ModelSettings
from trainables.errors import InputError, suggestion
from trainables.inputs import Expectations
from trainables.models.cifar_resnet import CifarResNet
from trainables.models.small_cnn import SmallCNN
from trainables.models.weights import load_weights

OWN_MODELS: dict[str, Callable[..., nn.Module]] = {
    "small_cnn": SmallCNN,
    **{f"resnet{depth}": partial(CifarResNet, depth=depth) for depth in (8, 20, 32, 44, 56, 110)},
}


def expectations(settings: ModelSettings) -> Expectations:
    if settings.name in OWN_MODELS:
        return Expectations()
    published = _timm_config(settings.name)
    return Expectations(
        statistics=None if settings.from_scratch else (tuple(published.mean), tuple(published.std)),
        size=tuple(published.input_size[1:]) if published.fixed_input_size else None,
    )


def build_network(settings: ModelSettings, channels: int, size: tuple[int, int], classes: int) -> nn.Module:
    """A classifier, or with no classes the same network without its head."""
    options = dict(settings.options)
    if settings.drop_path:
        options["drop_path_rate"] = settings.drop_path
    try:
        if settings.name in OWN_MODELS:
            if settings.uses_timm_weights:
                raise InputError(f"model.pretrained: {settings.name} has no weights in timm. Give model.weights.")
            model, heads = OWN_MODELS[settings.name](channels, classes, **options), ["head"]
        else:
            model, heads = _timm_network(settings, channels, size, classes, options)
    except TypeError as error:
        raise InputError(f"model: {settings.name} does not take these settings: {error}") from None
    if settings.weights:
        load_weights(model, settings.weights, heads)
    return model


def architecture(settings: ModelSettings) -> dict[str, Any]:
    """`settings` for building the same network again without fetching its starting weights."""
    return settings.model_dump(mode="json", exclude_defaults=True, exclude={"weights"}) | {"pretrained": False}


def _timm_network(
    settings: ModelSettings, channels: int, size: tuple[int, int], classes: int, options: dict[str, Any]
) -> tuple[nn.Module, list[str]]:
    import timm

    published = _timm_config(settings.name)
    if published.fixed_input_size:
        options.setdefault("img_size", size)
    if settings.uses_timm_weights and not published.has_weights:
        raise InputError(f"model.pretrained: timm has no weights for {settings.name}.")
    try:
        model = timm.create_model(
            settings.name, settings.uses_timm_weights, in_chans=channels, num_classes=classes, **options
        )
    except OSError as error:
        raise InputError(
            f"model.name: cannot fetch the weights of {settings.name}: {str(error).splitlines()[0]}"
        ) from None
    heads = published.classifier or ()
    return model, [heads] if isinstance(heads, str) else list(heads)


def _timm_config(name: str) -> Any:
    import timm

    if not timm.is_model(name):
        raise InputError(f"model.name: unknown model '{name}'. {suggestion(name, [*OWN_MODELS, *timm.list_models()])}")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        tagged = timm.list_pretrained(f"{name.split('.')[0]}.*")
        raise InputError(f"model.name: unknown weight tag in '{name}'. {suggestion(name, tagged)}") from None
