"""A classification study's three splits."""

from collections.abc import Callable

import numpy as np

from trainables.data.classification import celeba, files, parquet, standard
from trainables.data.classification.source import ClassificationDataSettings, Labelled, LongTail, Source
from trainables.data.dataset import SplitData, reader_for
from trainables.data.splitting import HELD_OUT_SHARES, SPLITS, ClassPools, assign_official, long_tail_counts
from trainables.data.unlabelled import read_unlabelled
from trainables.errors import InputError

READERS: dict[str, Callable[[ClassificationDataSettings], Source]] = {
    "digits": standard.read_digits,
    "fashion_mnist": standard.read_fashion_mnist,
    "cifar10": standard.read_cifar10,
    "cifar100": standard.read_cifar100,
    "celeba": celeba.read_celeba,
    "parquet": parquet.read_parquet,
    "folder": files.read_folder,
    "table": files.read_label_table,
}


def load_classification(settings: ClassificationDataSettings) -> SplitData[Labelled]:
    source = reader_for(settings.format, READERS)(settings)
    notes = list(source.notes)
    splits, missing = assign_official(source.splits, notes)
    if len(source.classes) < 2:
        raise InputError(f"data: classification needs at least 2 classes, but found {len(source.classes)}.")
    train = splits["train"]
    pools = ClassPools.shuffled(train.labels, len(source.classes), settings.seed)
    available = pools.counts
    if not available.all():
        raise InputError(f"data: the class '{source.classes[available.argmin()]}' has no training image.")

    for split, per_class in {"test": settings.test_per_class, "validation": settings.validation_per_class}.items():
        if split in missing:
            rows = pools.hold_out(per_class or max(1, round(HELD_OUT_SHARES[split] * available.mean())))
            if not len(rows):
                raise InputError(f"data: there are too few images to hold out a {split} split.")
            splits[split] = train.take(rows)
        elif per_class:
            notes.append(f"The data has its own {split} split, so data.{split}_per_class does not apply.")
    reference = None
    if settings.reference and settings.reference_per_class:
        raise InputError("data.reference: give either this or data.reference_per_class.")
    if settings.reference:
        reference = read_unlabelled(settings.reference, "data.reference", settings.image_column)
    elif settings.reference_per_class:
        reference = train.images.take(pools.hold_out(settings.reference_per_class))
    if settings.long_tail:
        pools.keep(_cut_counts(settings.long_tail, source.classes, available, pools.counts, notes))
    splits["train"] = train.take(pools.rows())
    return SplitData(source.classes, {split: splits[split] for split in SPLITS}, notes, reference=reference)


def _cut_counts(
    cut: LongTail, classes: list[str], available: np.ndarray, left: np.ndarray, notes: list[str]
) -> np.ndarray:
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
        notes.append(f"After the hold-out, {short} classes have fewer training images than the long tail asks for.")
    return np.minimum(counts, left)
