"""What a regularizer is, and what its hooks receive."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Generator, Tensor, nn

from trainables.data.images import ImageList
from trainables.data.preprocessing import Preprocessing
from trainables.models.heads import COSINE_SCALE
from trainables.pictures import Picture
from trainables.training.helper_models import HelperModels
from trainables.validation import Section, validate


@dataclass(frozen=True)
class Sources:
    """A biased set, whose images are the first training rows, and a reference for how they should be distributed."""

    biased: ImageList
    reference: ImageList
    preprocessing: Preprocessing
    # Whether the reference images follow as further training rows.
    trains_on_reference: bool
    # The true groups of the biased and of the reference images, where they are known.
    groups: tuple[Tensor, Tensor] | None = None

    def over_training_rows(self, biased: Tensor, reference: float) -> Tensor:
        return F.pad(biased, (0, len(self.reference) * self.trains_on_reference), value=reference)


@dataclass(frozen=True)
class Context:
    """What a regularizer may know before training. It holds nothing of the validation or test split."""

    seed: int
    channel_mean: tuple[float, ...]
    helper_models: HelperModels
    device: str = "cpu"
    epochs: int = 1
    class_counts: Tensor | None = None
    # The class and the group of each training row.
    labels: Tensor | None = None
    groups: Tensor | None = None
    # Its group without its class, where groups go by class too. -1 is unknown.
    attributes: Tensor | None = None
    # In multi-label, whether it has each class.
    tags: Tensor | None = None
    # The classes of the held-out images that a method may fit on.
    fit_labels: Tensor | None = None
    sources: Sources | None = None
    # Each training row's logits after that many epochs of the same run without any method.
    early_logits: Callable[[int], Tensor] | None = None
    # The augmented inputs of any training rows.
    inputs_of: Callable[[Tensor, Generator], Tensor] | None = None
    # A copy of the model as it is before training.
    model_copy: Callable[[], nn.Module] | None = None
    # How many values the head receives, and what a cosine head multiplies by.
    feature_width: int | None = None
    cosine_scale: float = COSINE_SCALE
    # Whether any layer before the head trains.
    features_train: bool = True
    # How often each class is at each position of the training masks: (classes, height, width).
    position_prior: Callable[[], Tensor] | None = None
    # Loads an export, or a pretrained model by its name. With False it fetches no weights.
    teacher: Callable[[str, bool], "Teacher"] | None = None


@dataclass(frozen=True)
class Teacher:
    """Another model's answer to the student's normalised inputs."""

    # Logits in the order of the student's classes, if it has the same ones, and otherwise its features.
    answer: Callable[[Tensor], Tensor]
    gives_logits: bool
    width: int


@dataclass(frozen=True)
class Mixed:
    """The second image in each row of a mixed batch."""

    rows: Tensor
    targets: Tensor
    # How much of each input it makes up: 1 - λ, as papers write it.
    share: float


@dataclass(frozen=True)
class Batch:
    # Augmented and normalised.
    inputs: Tensor
    targets: Tensor
    # Positions in the training split.
    rows: Tensor
    # Epochs done so far: 2.5 is halfway through the third.
    epoch: float
    # Each row's, as in `Context`, where the data has groups.
    groups: Tensor | None = None
    attributes: Tensor | None = None
    mixed: Mixed | None = None
    # After the forward pass, for a method that needs "features": what the head got for these rows, and its probes.
    features: Tensor | None = None
    probe_features: Tensor | None = None
    # For the task: what the model's frozen layers make of `inputs`, where that is stored.
    frozen_outputs: Tensor | None = None


@dataclass(frozen=True)
class Penalty:
    """The step's loss gains `weight * value`. The curve called `name` shows `value` alone."""

    name: str
    value: Tensor
    weight: float


class Regularizer(nn.Module):
    """A fairness method. Every hook is optional, returns a value and changes only the method's own state."""

    # What papers call a built-in method.
    title: ClassVar[str]
    Settings: ClassVar[type[Section]] = Section
    # The ranges and choices to search when an arm gives the method no settings.
    search_space: ClassVar[dict[str, Any]] = {}
    # Whether it goes by each row's one class or group, which a mixed image does not have.
    needs_plain_rows: ClassVar[bool] = False
    # An instance of `Settings`. A subclass annotates it so, for type checkers.
    settings: Section

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = validate(self.Settings, settings)

    @classmethod
    def default_space(cls, offers: Set[str]) -> dict[str, Any]:
        """For a task with these offers. A subclass inherits the ranges of the settings that it still has."""
        if "search_space" in vars(cls):
            return cls.search_space
        return {name: values for name, values in cls.search_space.items() if name in cls.Settings.model_fields}

    def needs(self) -> set[str]:
        """What the task must offer, by the names in `trainables.tasks.offers`."""
        return set()

    def all_needs(self) -> set[str]:
        """With those that its hooks imply."""
        implied = {"logits": self.uses_logits(), "likelihood_loss": self.has_hook("loss")}
        return self.needs() | {need for need, applies in implied.items() if applies}

    def uses_logits(self) -> bool:
        """Whether it has a hook that only a task with logits calls."""
        return any(map(self.has_hook, ("mix", "probe", "adjust", "loss", "penalty")))

    @classmethod
    def has_hook(cls, name: str) -> bool:
        return getattr(cls, name) is not getattr(Regularizer, name)

    def conflict(self, before: Sequence["Regularizer"], after: Sequence["Regularizer"]) -> str | None:
        """Why it cannot be stacked with the methods listed around it, if it cannot."""
        return None

    def check(self, context: Context) -> None:
        """Called before a study starts. Raise `InputError` for what would fail in every trial."""

    def prepare(self, context: Context) -> Tensor | None:
        """Called once, before any checkpoint is loaded. May return a sampling weight for each training row."""
        return None

    def sampling(self, epoch: int) -> Tensor | None:
        """As what `prepare` returns, for weights that differ between epochs. They count from 0."""
        return None

    def mix(self, batch: Batch) -> Batch:
        """The batch with other `inputs`, and with `mixed` set if they blend two images. It has no probes yet."""
        return batch

    def probe(self, batch: Batch) -> Tensor | None:
        """Extra input rows, which share the batch's forward pass and have no label."""
        return None

    def probes_head_alone(self) -> bool:
        """Whether the probes pass through a decode head before the real rows, and not with them."""
        return False

    def adjust(self, logits: Tensor, batch: Batch) -> Tensor:
        """The real rows' logits as the training loss should see them."""
        return logits

    def loss(self, logits: Tensor, batch: Batch) -> Tensor | None:
        """The unreduced loss of the adjusted logits, in place of the task's own."""
        return None

    def weigh(self, losses: Tensor, batch: Batch) -> Tensor | None:
        """Weights for the unreduced loss, in its shape. The weighted loss is averaged, not divided by their sum.

        `losses` carries gradients, so detach it unless they should flow through the weights.
        """
        return None

    def penalty(self, logits: Tensor, probe_logits: Tensor, batch: Batch) -> Penalty | None:
        """A term to add to the loss, from the unadjusted logits of the real rows and of this method's probes."""
        return None

    def curve_points(self) -> dict[str, float]:
        """Called after each epoch, for numbers to keep in its history."""
        return {}

    def diagnostics(self) -> dict[str, Any]:
        """Numbers, or lists of them, to keep with the run's result."""
        return {}

    def doubt(self) -> str | None:
        """Why this run says nothing about the method, as when its helper model has failed. It then gets no verdict."""
        return None

    def pictures(self, context: Context) -> dict[str, Picture]:
        return {}


class RowWeights(Regularizer):
    """A method that gives each training row a fixed weight in the loss."""

    weights: Tensor

    def row_weights(self, context: Context) -> Tensor:
        raise NotImplementedError

    def prepare(self, context: Context) -> None:
        self.register_buffer("weights", self.row_weights(context), persistent=False)

    def weigh(self, losses: Tensor, batch: Batch) -> Tensor:
        return self.weights[batch.rows]
