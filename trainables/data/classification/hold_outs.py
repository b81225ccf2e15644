"""The splits that a classification set lacks, and the long-tail cut."""

import numpy as np

from trainables.data.classification.source import ClassificationDataSettings, Labelled, LongTail
from trainables.data.intake import intake
from trainables.data.items import Naming
from trainables.data.splitting.hold_out import HELD_OUT_SHARES, Pool
from trainables.data.splitting.own import OwnSplits
from trainables.data.splitting.pools import ClassPools, long_tail_counts
from trainables.data.splitting.strata import group_strata, one_hot
from trainables.errors import InputError, first_few


def made_splits(
    own: OwnSplits[Labelled], classes: list[str], settings: ClassificationDataSettings
) -> dict[str, Labelled]:
    """All three, and `reference` if that is held out too."""
    splits, train = dict(own.splits), own.splits["train"]
    pools = ClassPools.shuffled(train.labels, len(classes), settings.seed)
    if own.missing and train.attributes is not None:
        pools.spread_at_end(train.attributes)
    available = pools.counts
    pools.keep_only(own.usable)
    if lacking := [name for name, count in zip(classes, pools.counts, strict=True) if not count]:
        raise InputError(f"data: the class {first_few(map(repr, lacking))} has no training image.")

    for split in ("test", "validation"):
        if split not in own.missing and getattr(settings, f"{split}_per_class"):
            intake().note(f"The data has its own {split} split, so data.{split}_per_class does not apply.")
    if own.missing or settings.reference_per_class:
        pool = _pool(train, pools.from_the_end(), len(classes), settings)
        splits |= {name: train.take(rows) for name, rows in _held_out(pool, own.missing, available, settings).items()}
        pools.keep_only(np.isin(np.arange(len(train.labels)), pool.rows))
    if settings.long_tail:
        left = pools.counts
        pools.keep(_cut_counts(settings.long_tail, classes, available, left))
        intake().leave_out(left.sum() - pools.counts.sum(), "training images that the long tail cuts")
    return splits | {"train": train.take(pools.rows())}


def _held_out(
    pool: Pool, missing: list[str], available: np.ndarray, settings: ClassificationDataSettings
) -> dict[str, np.ndarray]:
    rows = {}
    for split in missing:
        share, per_class = HELD_OUT_SHARES[split], getattr(settings, f"{split}_per_class")
        if settings.equal_hold_outs or per_class:
            counts = np.minimum(per_class or max(1, round(share * available.mean())), _spare(pool))
            rows[split] = pool.take_counts(split, counts)
        else:
            rows[split] = pool.take_counts(split, pool.in_proportion(share), share)
    if each := settings.reference_per_class:
        if (most := int(_spare(pool).min())) < each:
            raise InputError(f"data.reference_per_class: the rarest class can spare only {most} images.")
        rows["reference"] = pool.take_counts("reference", np.full(len(available), each))
    return rows


def set_apart(validation: Labelled, share: float, settings: ClassificationDataSettings) -> tuple[Labelled, Labelled]:
    """The same share of each class and group, rounded in favour of the part that scores."""
    attributes = np.zeros(len(validation.labels)) if validation.attributes is None else validation.attributes
    cells = np.unique(attributes, return_inverse=True)[1] * (validation.labels.max() + 1) + validation.labels
    pools = ClassPools.shuffled(cells, cells.max() + 1, settings.seed)
    if not (counts := np.floor(pools.counts * share)).any():
        raise InputError("data.fit_share: the validation split is too small to set a part aside.")
    clusters = Naming.of(settings).clusters(validation.images)
    pool = Pool(np.concatenate(pools.pools), clusters, one_hot(cells), settings.seed)
    fit = pool.take_counts("fit", counts)
    return validation.take(pool.rows), validation.take(fit)


def _pool(train: Labelled, order: np.ndarray, classes: int, settings: ClassificationDataSettings) -> Pool:
    traits = [ref.traits for ref in train.images.refs]
    if train.attributes is not None and not traits[0]:
        traits = [(group,) for group in train.attributes.tolist()]
    clusters, groups = Naming.of(settings).clusters(train.images), group_strata(traits, train.labels)
    return Pool(order, clusters, one_hot(train.labels, classes), settings.seed, groups)


def _spare(pool: Pool) -> np.ndarray:
    """How many rows each class can give to a hold-out of equal counts: a third, or one of two."""
    return np.maximum(pool.supply // 3, pool.supply == 2)


def _cut_counts(cut: LongTail, classes: list[str], available: np.ndarray, left: np.ndarray) -> np.ndarray:
    def largest_head(supply: np.ndarray) -> int:
        heads = range(int(supply[0]), 0, -1)
        return next(head for head in heads if (long_tail_counts(head, cut.ratio, len(classes)) <= supply).all())

    head = cut.head or largest_head(left)
    counts = long_tail_counts(head, cut.ratio, len(classes))
    if (counts > available).any():
        raise InputError(
            f"data.long_tail.head: {head} is more than the data has. Use {largest_head(available)} or less."
        )
    if counts[-1] == 0:
        raise InputError(f"data.long_tail.ratio: {cut.ratio:g} leaves '{classes[-1]}' no image. Use {head} or less.")
    if short := int((counts > left).sum()):
        intake().note(f"After the hold-out, {short} classes have fewer training images than the long tail asks for.")
    return np.minimum(counts, left)
