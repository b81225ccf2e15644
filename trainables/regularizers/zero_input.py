"""Zero-input uniformity training: a blank input should favour no class.

Pan, Zhu and Zeng, "Fair Training with Zero Inputs", AAAI 2025.
"""

import math
from collections.abc import Callable, Sequence, Set
from typing import Any, ClassVar, Literal, get_args

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from trainables.conventions import IMAGENET_MEAN
from trainables.regularizers.base import Batch, Context, Penalty, Regularizer
from trainables.training.randomness import stream
from trainables.validation import Section

BlankInput = Literal["zero", "one", "mean", "random"]
UniformityLoss = Literal["std", "mean", "entropy"]
BLANK_INPUTS, UNIFORMITY_LOSSES = get_args(BlankInput), get_args(UniformityLoss)
# Added to each share, so that a class which is never at a position has a finite logit there.
PRIOR_FLOOR = 1e-3


def uniformity_loss(logits: Tensor, kind: UniformityLoss = "std") -> Tensor:
    """How far logits of shape (rows, classes, ...) are from favouring no class.

    Logit maps are averaged over space first, so a class may still prefer a position.
    """
    logits = logits.float()
    if logits.ndim > 2:
        logits = logits.flatten(2).mean(2)
    if kind == "std":
        # Tensor.std has gradient 0 at equal logits, where the root of Tensor.var has NaN.
        return logits.std(1).mean()
    if kind == "mean":
        return logits.abs().mean()
    log_shares = logits.log_softmax(1)
    return math.log(logits.shape[1]) + (log_shares.exp() * log_shares).sum(1).mean()


def _space(low: float, high: float) -> dict[str, Any]:
    # Alpha does not carry over between losses: entropy's gradient fades near uniform, and the others' does not.
    scales = {"std": 1, "mean": 1, "entropy": 10}
    alphas = {loss: {"low": scale * low, "high": scale * high, "log": True} for loss, scale in scales.items()}
    return {
        "input": {"choice": list(BLANK_INPUTS)},
        "loss": {"choice": list(alphas)},
        "alpha": {"by": "loss", "cases": alphas},
    }


class ZeroInput(Regularizer):
    """Adds one blank row to each batch, and penalises the model for favouring any class on it."""

    title = "Zero input"

    class Settings(Section):
        alpha: NonNegativeFloat = 0.01
        input: BlankInput = "zero"
        loss: UniformityLoss = "std"
        warmup_epochs: NonNegativeFloat = 0.0
        head_pass: Literal["joint", "separate"] = "joint"
        # In segmentation: what the answer at each position should be.
        target: Literal["uniform", "position_prior"] = "uniform"

    settings: Settings
    search_space: ClassVar = _space(1e-3, 10)
    log_prior: Tensor

    def __init__(self, *, channel_mean: Sequence[float] = IMAGENET_MEAN, seed: int = 0, **settings: Any) -> None:
        super().__init__(**settings)
        self.channel_mean = tuple(channel_mean)
        self.seed = seed
        self.noise_draws = 0

    @classmethod
    def default_space(cls, offers: Set[str]) -> dict[str, Any]:
        space = super().default_space(offers)
        if "summed_loss" in offers and cls.search_space is ZeroInput.search_space:
            # Beside a loss that is a sum over classes, alpha must be larger to matter.
            return {setting: _space(1e-2, 2e3)[setting] for setting in space}
        return space

    def needs(self) -> set[str]:
        needs = {"logits", "decode_head"} if self.probes_head_alone() else {"logits"}
        return needs | ({"position_prior"} & {self.settings.target})

    def probes_head_alone(self) -> bool:
        return self.settings.head_pass == "separate"

    def prepare(self, context: Context) -> None:
        self.channel_mean, self.seed = context.channel_mean, context.seed
        if self.settings.target == "position_prior":
            assert context.position_prior is not None
            log_prior = (context.position_prior() + PRIOR_FLOOR).log().float()
            self.register_buffer("log_prior", log_prior - log_prior.mean(0), persistent=False)

    def probe(self, batch: Batch) -> Tensor:
        return self.blank_like(batch.inputs)

    def penalty(self, logits: Tensor, probe_logits: Tensor, batch: Batch) -> Penalty:
        if self.settings.target == "position_prior":
            # What differs from the prior should be uniform, at each position by itself.
            prior = F.interpolate(self.log_prior[None], probe_logits.shape[2:], mode="bilinear")
            probe_logits = (probe_logits - prior).movedim(1, -1).flatten(0, -2)
        return Penalty("uniformity_loss", uniformity_loss(probe_logits, self.settings.loss), self._alpha(batch.epoch))

    def run(
        self, model: Callable[[Tensor], Tensor], images: Tensor, epoch: float | None = None
    ) -> tuple[Tensor, Tensor]:
        """For your own training loop: the logits of the normalised `images`, and alpha times the loss."""
        if epoch is None and self.settings.warmup_epochs:
            raise ValueError("With warmup_epochs, pass `epoch`: the epochs done so far, as a fraction.")
        logits = model(torch.cat([self.blank_like(images), images]))
        return logits[1:], self._alpha(epoch or 0.0) * uniformity_loss(logits[:1], self.settings.loss)

    def _alpha(self, epoch: float) -> float:
        warmup = self.settings.warmup_epochs
        return self.settings.alpha * (min(1.0, epoch / warmup) if warmup else 1.0)

    def blank_like(self, inputs: Tensor) -> Tensor:
        """One row in normalised space, where zero is the data's mean colour and not black."""
        blank = torch.zeros_like(inputs[:1])
        if self.settings.input == "one":
            blank.fill_(1)
        elif self.settings.input == "mean":
            if len(self.channel_mean) != blank.shape[1]:
                raise ValueError(f"The mean probe needs a channel_mean with {blank.shape[1]} values.")
            for channel, mean in enumerate(self.channel_mean):
                blank[:, channel] = mean
        elif self.settings.input == "random":
            blank.copy_(
                torch.randn(blank.shape, generator=stream(self.seed, "probe", self.noise_draws)), non_blocking=True
            )
            self.noise_draws += 1
        return blank

    def get_extra_state(self) -> int:
        return self.noise_draws

    def set_extra_state(self, state: int) -> None:
        self.noise_draws = state
