"""A GAN that is told which set each image is from, and is then asked for reference images."""

from trainables.regularizers.base import Regularizer


class Conditional(Regularizer):
    """Conditions the generator and the discriminator on the source set. It reads no attribute."""

    title = "Conditional GAN"

    def needs(self) -> set[str]:
        return {"conditioning"}
