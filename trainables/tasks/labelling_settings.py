"""The settings of the tasks that give a whole image its labels."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from trainables.config import ModelSettings, RunConfig
from trainables.data.classification.source import ClassificationDataSettings
from trainables.data.multilabel.source import MultilabelDataSettings
from trainables.models.heads import COSINE_SCALE
from trainables.plugins import is_plugin
from trainables.regularizers import regularizer_named
from trainables.tasks.shuffled import AugmentedTrainSettings


class LabellingModelSettings(ModelSettings):
    head: Literal["linear", "cosine"] = "linear"
    # What a cosine head multiplies by.
    head_scale: PositiveFloat = COSINE_SCALE
    head_init: Literal["random", "class_means"] = "random"


class LabellingTrainSettings(AugmentedTrainSettings):
    # Whether the outputs of frozen leading layers are computed once and stored. By default, unless it is a plug-in.
    store_frozen: bool | None = None
    # With more augmentation than flips: so many random views of each image are stored, and training draws from those.
    stored_views: int | None = Field(default=None, ge=1, le=100)


class LabellingConfig(RunConfig):
    model: LabellingModelSettings = LabellingModelSettings()
    data: ClassificationDataSettings | MultilabelDataSettings
    train: LabellingTrainSettings = LabellingTrainSettings()

    @property
    def mixes(self) -> bool:
        return any(regularizer_named(name).has_hook("mix") for name in self.regularizers)

    @property
    def stores_outputs(self) -> bool:
        """A plug-in's task may change the batches or the model, which stored outputs would not follow.

        A plug-in's model may count its steps or draw at random, which a few trial passes cannot rule out.
        """
        wanted = not is_plugin(self.model.name) if self.train.store_frozen is None else self.train.store_frozen
        return bool(self.model.freeze) and wanted and not (self.model.lora or is_plugin(self.task))

    @model_validator(mode="after")
    def _views_can_be_stored(self) -> Self:
        if self.train.stored_views and (self.mixes or not self.stores_outputs):
            raise ValueError(
                "train.stored_views: this needs model.freeze, and no adapters or method that mixes images. "
                "A plug-in's model also needs `store_frozen: true`. "
                "Leave it out, or give such an arm `train: {stored_views: null}`."
            )
        return self
