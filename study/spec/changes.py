"""Naming what differs between what was stored and what is asked for now."""

from collections.abc import Mapping
from typing import Any

from study.spec.inputs import Inputs
from trainables.config import RunConfig
from trainables.errors import InputError
from trainables.run.resolved import ResolvedConfig
from trainables.tasks import parse_config
from trainables.training.hardware import Hardware
from trainables.validation import flatten


def changed_inputs(before: Inputs, now: Inputs) -> list[str]:
    """Code may come and go with the arms."""
    data = [name for name in before.contents | now.contents if before.contents.get(name) != now.contents.get(name)]
    code = [f"the code in {name} has changed" for name, old in before.code.items() if now.code.get(name, old) != old]
    code += [
        f"a model that {arm} reads has changed" for arm, old in before.models.items() if now.models.get(arm, old) != old
    ]
    return [f"the data has changed ({', '.join(data)})", *code] if data else code


def changed_config(stored: ResolvedConfig, now: RunConfig, hardware: Hardware, methods_key: str) -> list[str]:
    """`stored` has its defaults, so one that has changed since is caught. A setting added since takes its default."""

    def by_key(config: RunConfig) -> dict[str, Any]:
        settings = ResolvedConfig.of(config, hardware).model_dump()
        # Weights may move, and are compared by their content.
        settings["model"].pop("weights", None)
        methods, metric = settings.pop("regularizers"), settings.pop("metric")
        return flatten(settings) | flatten(methods, f"{methods_key}.") | {"search.metric": metric}

    # Compared first, since a plug-in that is no longer named may be gone.
    outline_before, outline_now = (
        {"task": config.task, methods_key: list(config.regularizers)} for config in (stored, now)
    )
    return changed_values(outline_before, outline_now) or changed_values(
        by_key(parse_config(stored.model_dump(), methods_key)), by_key(now)
    )


def changed_values(before: Mapping[str, Any], now: Mapping[str, Any], absent: str = "not set") -> list[str]:
    def shown(value: Any) -> Any:
        return absent if value is None else value

    return [
        f"{key} was {shown(before.get(key))} and is now {shown(now.get(key))}"
        for key in {**before, **now}
        if before.get(key) != now.get(key)
    ]


def settled_hardware(stored: Hardware | None, available: Hardware) -> Hardware:
    if stored and stored.device != available.device:
        raise InputError(
            f"resources.gpus: training began on {stored.device}, and the rest must run there too. "
            f"Use {int(stored.device == 'cuda')}, or give a new --out folder."
        )
    return stored or available
