"""Tasks that train on shuffled, augmented images of one size."""

from collections.abc import Callable, Iterator
from functools import partial

from torch import Generator, Tensor

from trainables.config import TrainSettings
from trainables.data.augment import Augment
from trainables.data.feed import Feed
from trainables.data.sampling import shuffled_batches, steps_in_epoch
from trainables.regularizers import Batch
from trainables.tasks.base import Task
from trainables.training.randomness import stream


class AugmentedTrainSettings(TrainSettings):
    augment: Augment = Augment()


class ShuffledTask(Task):
    feed: Feed
    # One for each training row.
    targets: Tensor

    def steps_per_epoch(self) -> int:
        return steps_in_epoch(len(self.targets), self.config.train)

    def batches(self, epoch: int, sampling_weights: Tensor | None) -> Iterator[Batch]:
        seed, size, steps = self.config.seed, self.config.train.rows_per_step, self.steps_per_epoch()
        row_batches = shuffled_batches(len(self.targets), size, steps, seed, epoch, sampling_weights)
        inputs = self.training_inputs(row_batches, partial(stream, seed, "augment", epoch))
        for step, (rows, (images, outputs)) in enumerate(zip(row_batches, inputs, strict=True)):
            yield self.batch(images, self.targets[rows], rows, epoch + step / steps, outputs)

    def training_inputs(
        self, row_batches: list[Tensor], random: Callable[[], Generator]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Each batch's `inputs` and `frozen_outputs`."""
        return ((images, None) for images in self.feed.augmented(row_batches, random()))
