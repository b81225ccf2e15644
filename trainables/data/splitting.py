"""Making the splits that a data set lacks, and the long-tail cut."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from trainables.errors import InputError

SPLITS = ("train", "validation", "test")
HELD_OUT_SHARES = {"test": 0.2, "validation": 0.1}
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}

Split = TypeVar("Split")


def split_named(name: str) -> str | None:
    return SPLIT_NAMES.get(name.strip().lower())


def split_folders(entries: list[Path]) -> dict[str, Path]:
    """Those of `entries` that are folders named after a split."""
    found: dict[str, Path] = {}
    for entry in entries:
        if entry.is_dir() and (split := split_named(entry.name)):
            if split in found:
                raise InputError(f"data.path: both {found[split]} and {entry} could be the {split} split.")
            found[split] = entry
    return found


def assign_official(official: dict[str, Split], notes: list[str]) -> tuple[dict[str, Split], list[str]]:
    """The source's splits by the role that they get, and the roles left to hold out of training."""
    if "train" not in official:
        raise InputError(f"data.path: found no training split, only {', '.join(official) or 'an empty set'}.")
    splits = dict(official)
    if "test" not in splits and "validation" in splits:
        splits["test"] = splits.pop("validation")
        notes.append("There is no labelled test split, so the official validation split serves as test.")
    missing = [split for split in HELD_OUT_SHARES if split not in splits]
    notes.extend(f"The {split} split is held out of the training data." for split in missing)
    return splits, missing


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
        return cls([random.permutation(np.flatnonzero(labels == label)) for label in range(classes)])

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

    def spare(self) -> np.ndarray:
        """How many rows each class can give to one hold-out: a third, or one of two."""
        return np.maximum(self.counts // 3, self.counts == 2)

    def hold_out(self, per_class: int) -> np.ndarray:
        """Take `per_class` rows from each class, or as many as it can spare."""
        taken = np.minimum(per_class, self.spare())
        held = [pool[len(pool) - count :] for pool, count in zip(self.pools, taken, strict=True)]
        self.keep(self.counts - taken)
        return np.sort(np.concatenate(held))

    def keep(self, counts: np.ndarray) -> None:
        self.pools = [pool[:count] for pool, count in zip(self.pools, counts, strict=True)]

    def rows(self) -> np.ndarray:
        return np.sort(np.concatenate(self.pools))


def hold_out_covering(present: np.ndarray, wanted: dict[str, int | None], seed: int) -> dict[str, np.ndarray]:
    """Rows for each `wanted` split and for training, where an image may show several classes.

    Rare classes go first, so that each is in every split where its count allows. Training never loses a class.
    """
    left = np.random.default_rng(seed).permutation(len(present))
    rows = {}
    for split, count in wanted.items():
        if count and count >= len(left):
            raise InputError(f"data.{split}_images: {count} leaves nothing of {len(left)} images to train on.")
        count = count or max(1, round(HELD_OUT_SHARES[split] * len(present)))
        supply, taken = present[left].sum(0), np.zeros(len(left), bool)
        for column in supply.argsort(kind="stable"):
            if not present[left[taken], column].any():
                _take(present[left], taken, supply, np.flatnonzero(present[left, column]), 1)
        _take(present[left], taken, supply, np.flatnonzero(~taken), count - taken.sum())
        if not taken.any() or taken.all():
            raise InputError(f"data: there are too few images to hold out a {split} split.")
        rows[split], left = np.sort(left[taken]), left[~taken]
    return rows | {"train": np.sort(left)}


def _take(present: np.ndarray, taken: np.ndarray, supply: np.ndarray, candidates: np.ndarray, count: int) -> None:
    for candidate in candidates:
        if count > 0 and (supply[present[candidate]] > 1).all():
            taken[candidate] = True
            supply -= present[candidate]
            count -= 1
