"""Each class's rows in a random order, and the long-tail cut."""

from dataclasses import dataclass

import numpy as np


def long_tail_counts(head: int, ratio: float, classes: int) -> np.ndarray:
    # The epsilon keeps a product that is whole in exact arithmetic from rounding down.
    return np.floor(head * (1 / ratio) ** (np.arange(classes) / (classes - 1)) + 1e-9).astype(int)


@dataclass
class ClassPools:
    """Each class's training rows in a random order. Hold-outs take from the end and cuts keep the start.

    The shuffle is the one behind the published CIFAR-LT sets, so seed 0 keeps the same images as they do.
    """

    pools: list[np.ndarray]

    @classmethod
    def shuffled(cls, labels: np.ndarray, classes: int, seed: int) -> "ClassPools":
        random = np.random.RandomState(seed)
        ends = np.bincount(labels, minlength=classes).cumsum()
        return cls([random.permutation(rows) for rows in np.split(labels.argsort(kind="stable"), ends[:-1])])

    @property
    def counts(self) -> np.ndarray:
        return np.array([len(pool) for pool in self.pools])

    def spread_at_end(self, attributes: np.ndarray) -> None:
        """Reorder each class, so that any number of rows from its end has its groups in proportion."""
        for label, pool in enumerate(self.pools):
            places = np.zeros(len(pool))
            for attribute in np.unique(attributes[pool]):
                members = attributes[pool] == attribute
                count = members.sum()
                places[members] = (np.arange(count) + (0.5 if count > 1 else 1)) / count
            self.pools[label] = pool[np.argsort(-places, kind="stable")]

    def from_the_end(self) -> np.ndarray:
        """All rows, with each class's last ones first."""
        places = np.concatenate([np.linspace(1, 0, len(pool)) for pool in self.pools])
        return np.concatenate(self.pools)[np.argsort(places, kind="stable")]

    def keep_only(self, kept: np.ndarray) -> None:
        self.pools = [pool[kept[pool]] for pool in self.pools]

    def keep(self, counts: np.ndarray) -> None:
        self.pools = [pool[:count] for pool, count in zip(self.pools, counts, strict=True)]

    def rows(self) -> np.ndarray:
        return np.sort(np.concatenate(self.pools))
