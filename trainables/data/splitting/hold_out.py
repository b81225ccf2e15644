"""Holding rows out of training. Those of one unit, and identical images, stay on one side."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from trainables.config import HoldOutSettings
from trainables.data.images import ImageList
from trainables.data.items import Naming
from trainables.data.splitting.balancing import Choice, Targets
from trainables.data.splitting.strata import group_strata, one_hot
from trainables.errors import InputError

HELD_OUT_SHARES = {"test": 0.2, "validation": 0.1}
# A rare class or group gets this many rows in a hold-out, if they are at most a quarter of its own.
FEW = 3
# What a hold-out's choice counts as the cost of each outcome, where a miss by one standard deviation costs 1.
CLASS_WEIGHT, LACKS_GROUP, BULKY, LACKS_CLASS, EMPTY, RULED_OUT = 10, 15, 500, 1e3, 1e9, 1e12
# The class with the fewest units bounds the precision of a mean over classes, so they matter more than its rows.
UNIT_WEIGHT = 100
# For each row by which a count is off, where single rows are chosen and it can be exact.
STRICT = 1e6


def few_of(supply: np.ndarray) -> np.ndarray:
    return np.clip(supply // 4, supply > 1, FEW)


class Pool:
    """The rows that are still in training."""

    def __init__(
        self,
        order: np.ndarray,
        clusters: np.ndarray,
        classes: sparse.csr_array,
        seed: int,
        groups: Sequence[sparse.csr_array] = (),
    ) -> None:
        """Rows are taken in their `order` where nothing else decides. Any that it lacks are never used."""
        self.order, self.clusters, self.classes, self.groups, self.seed = order, clusters, classes, groups, seed
        self.first_size = len(order)
        self._first_supplies = [self._supply(strata) for strata in (classes, *groups)]

    @property
    def rows(self) -> np.ndarray:
        return np.sort(self.order)

    @property
    def supply(self) -> np.ndarray:
        return self._supply(self.classes)

    def in_proportion(self, share: float) -> np.ndarray:
        """A count for each class: that `share` of what it had at first, or a few."""
        wanted = np.maximum(np.round(share * self._first_supplies[0]), few_of(self.supply))
        return np.minimum(wanted, np.maximum(self.supply - 1, 0))

    def take_counts(self, name: str, counts: np.ndarray, share: float | None = None) -> np.ndarray:
        """Where each row has one class: so many rows of each. With a `share`, that of each group too."""
        groups = self._shares(share, counts.sum())[1:] if share else []
        return self._take(name, counts.sum(), [counts, *groups], exact_classes=True)

    def take_size(self, name: str, size: int) -> np.ndarray:
        """So many rows, with their share of each class and group."""
        return self._take(name, size, self._shares(size / self.first_size, size))

    def take_covering(self, name: str, size: int) -> np.ndarray:
        """A row of each class, however many that takes, and then any rows up to `size`."""
        return self._take(name, size, [np.ones(self.classes.shape[1])], covering=True)

    def _supply(self, strata: sparse.csr_array) -> np.ndarray:
        return np.asarray(strata[self.order].sum(0)).ravel()

    def _shares(self, share: float, size: int) -> list[np.ndarray]:
        """Rare ones get a few, from the commonest down, until what is added would be half of the hold-out."""
        targets = []
        for strata, first in zip((self.classes, *self.groups), self._first_supplies, strict=True):
            wanted, common_first = (
                np.maximum(few_of(self._supply(strata)), share * first),
                np.argsort(-first, kind="stable"),
            )
            too_rare = common_first[(wanted - share * first)[common_first].cumsum() > max(1, size / 2)]
            wanted[too_rare] = share * first[too_rare]
            targets.append(wanted)
        return targets

    def _take(
        self, name: str, size: int, wanted: list[np.ndarray], exact_classes: bool = False, covering: bool = False
    ) -> np.ndarray:
        # Each cluster has the place of its first row in the data, so that large ones do not tend to come first.
        leads = np.unique(self.clusters[self.rows], return_index=True)[1]
        in_order = self.clusters[self.order[np.isin(self.order, self.rows[leads])]]
        places = np.empty(self.clusters.max() + 1, np.int64)
        places[in_order] = np.arange(len(in_order))
        everything = np.ones((len(self.clusters), 1), np.int32)
        strata = sparse.hstack([everything, self.classes, *self.groups[: len(wanted) - 1]], "csr")[self.order]
        members = sparse.csr_array(one_hot(places[self.clusters[self.order]]).T @ strata)
        single = len(in_order) == len(self.order)
        if not single:
            members, wanted = _with_units(members, wanted)
        members.sort_indices()

        # A unit that would be much of the hold-out leaves its scores resting on that one unit.
        sizes = members[:, [0]].toarray().ravel()
        bulky = sizes > max(size / 4, 5 * np.median(sizes))
        choice = Choice(members, len(wanted[0]), BULKY * bulky * (sizes[~bulky].sum() >= 2 * size))
        choice.start(np.round(wanted[0]), size, np.inf if covering else size)
        if not (covering and single):
            targets = _targets(members, size, wanted, single, exact_classes, covering)
            choice.improve(targets, self.seed)
        held = choice.taken[places[self.clusters[self.order]]]
        if not held.any():
            why = "" if single else f" Units and copies join them into {len(in_order):,} sets. See data.unit."
            raise InputError(f"data: there are too few images to hold out a {name} split and keep each class.{why}")
        taken, self.order = np.sort(self.order[held]), self.order[~held]
        return taken


def _with_units(members: sparse.csr_array, wanted: list[np.ndarray]) -> tuple[sparse.csr_array, list[np.ndarray]]:
    """Adds a last stratum for each class that counts its units, since one unit could give all the rows it needs."""
    rows = members[:, 1 : 1 + len(wanted[0])]
    units = (rows > 0).astype(members.dtype)
    supply = units.sum(0)
    share = np.maximum(few_of(supply), wanted[0] * supply / np.maximum(rows.sum(0), 1))
    return sparse.hstack([members, units], "csr"), [*wanted, np.minimum(share, wanted[0])]


def _targets(
    members: sparse.csr_array, size: int, wanted: list[np.ndarray], single: bool, exact_classes: bool, covering: bool
) -> Targets:
    counts = np.concatenate([[size], *wanted])
    is_size, is_group = np.arange(len(counts)) == 0, np.arange(len(counts)) > len(wanted[0])
    is_class = ~is_size & ~is_group
    is_units = np.arange(len(counts)) >= len(counts) - len(wanted[0]) * (not single)
    # What lies in one cluster cannot be shared between splits.
    divisible = np.asarray((members > 0).sum(0)).ravel() > 1
    return Targets(
        counts,
        weights=divisible
        * np.select([is_units, is_group], [UNIT_WEIGHT, 1], CLASS_WEIGHT)
        * (is_size | (not covering)),
        strictness=single * divisible * STRICT * (is_size | is_class & exact_classes),
        none_taken=divisible * (counts >= 1) * np.select([is_size, is_class], [EMPTY, LACKS_CLASS], LACKS_GROUP),
        none_left=np.where(is_group, divisible * 2 * LACKS_GROUP, RULED_OUT) * (members.sum(0) > 0),
        at_least=is_units,
    )


def held_out_rows(
    images: ImageList, present: np.ndarray, usable: np.ndarray, splits: Sequence[str], settings: HoldOutSettings
) -> dict[str, np.ndarray]:
    """For each of the `splits` and for training, where an image may show any number of classes."""
    order = np.random.default_rng(settings.seed).permutation(len(images))
    order = order[usable[order]]
    if not splits:
        return {"train": np.sort(order)}
    clusters, groups = Naming.of(settings).clusters(images), group_strata([ref.traits for ref in images.refs])
    pool = Pool(order, clusters, sparse.csr_array(present, dtype=np.int32), settings.seed, groups)
    take, rows = pool.take_covering if settings.hold_out == "covering" else pool.take_size, {}
    for split in splits:
        size = settings.test_images if split == "test" else settings.validation_images
        if size and size >= len(pool.order):
            raise InputError(f"data.{split}_images: {size} leaves nothing of {len(pool.order)} images to train on.")
        rows[split] = take(split, size or max(1, round(HELD_OUT_SHARES[split] * pool.first_size)))
    return rows | {"train": pool.rows}
