"""A run's settings as they are stored: with their defaults filled in, so that a later default cannot change them."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from trainables.config import RunConfig
from trainables.plugins import is_plugin
from trainables.training.hardware import CHOSEN_ONCE, Hardware
from trainables.validation import flatten, with_defaults


class ResolvedConfig(BaseModel):
    """It holds JSON values, so reading it needs neither the task nor any plug-in.

    The data's paths are left out, since data may move. `located_by` puts them back.
    """

    model_config = ConfigDict(frozen=True)

    task: str
    data: dict[str, Any]
    model: dict[str, Any]
    train: dict[str, Any]
    regularizers: dict[str, dict[str, Any]]
    metric: str
    seed: int

    @classmethod
    def of(cls, config: RunConfig, hardware: Hardware) -> Self:
        values = with_defaults(config)
        values["regularizers"] = {name: with_defaults(settings) for name, settings in config.regularizers.items()}
        values["train"]["lr"] = config.train.peak_lr
        for setting in CHOSEN_ONCE:
            if values["train"][setting] in ("auto", None):
                values["train"][setting] = getattr(hardware, setting)
        for key in config.data.path_keys():
            del values["data"][key]
        return cls(**values)

    def located_by(self, data: Mapping[str, Any], model: Mapping[str, Any]) -> Self:
        """With the data and the starting weights where these sections of a study file now have them."""
        paths = {key: value for key, value in data.items() if isinstance(value, str)}
        weights = {"weights": model["weights"]} if isinstance(model.get("weights"), str) else {}
        return self.model_copy(update={"data": self.data | paths, "model": self.model | weights})

    @property
    def plugins(self) -> list[str]:
        names = [self.task, self.data["format"], self.model.get("name"), *self.regularizers]
        return [str(name) for name in [*names, self.train.get("augment", {}).get("transform")] if is_plugin(name)]

    def flat(self) -> dict[str, Any]:
        """By dotted names such as `train.lr` and `zero_input.alpha`."""
        return flatten(self.model_dump(exclude={"regularizers"})) | flatten(self.regularizers)
