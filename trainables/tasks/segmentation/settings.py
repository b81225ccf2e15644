"""The settings of a segmentation run."""

from typing import Literal

from pydantic import PositiveInt

from trainables.config import BatchSize, ModelSettings, RunConfig, TrainSettings
from trainables.data.segmentation.source import SegmentationDataSettings
from trainables.data.segmentation.transforms import JointAugment


class SegmentationModelSettings(ModelSettings):
    neck_width: PositiveInt = 256
    head_width: PositiveInt = 128


class SegmentationTrainSettings(TrainSettings):
    batch_size: BatchSize = 8
    augment: JointAugment = JointAugment()
    loss_divisor: Literal["labelled_pixels", "all_pixels"] = "labelled_pixels"


class SegmentationConfig(RunConfig):
    data: SegmentationDataSettings
    model: SegmentationModelSettings = SegmentationModelSettings()
    train: SegmentationTrainSettings = SegmentationTrainSettings()
