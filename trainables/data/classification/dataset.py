"""A classification study's three splits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from trainables.data.classification import celeba, files, parquet, standard
from trainables.data.classification.shortcut import coloured
from trainables.data.classification.source import ClassificationDataSettings, Labelled, LongTail, Source
from trainables.data.classification.unlabelled import read_unlabelled
from trainables.data.dataset import Overview, SplitData, overlap_notes, read_source
from trainables.data.images import ImageList
from trainables.data.items import Groups, Naming, group_columns
from trainables.data.splitting import HELD_OUT_SHARES, SPLITS, ClassPools, assign_official, long_tail_counts
from trainables.errors import InputError, suggestion
from trainables.training.randomness import derive_seed

READERS: dict[str, Callable[[ClassificationDataSettings], Source]] = {
    "digits": standard.read_digits,
    "fashion_mnist": standard.read_fashion_mnist,
    "cifar10": standard.read_cifar10,
    "cifar100": standard.read_cifar100,
    "celeba": celeba.read_celeba,
    "waterbirds": files.read_waterbirds,
    "parquet": parquet.read_parquet,
    "folder": files.read_folder,
    "table": files.read_label_table,
}


@dataclass(frozen=True)
class ClassificationData(SplitData[Labelled]):
    """Beside the three splits there may be `fit`: held-out images for methods to fit on, which score no trial."""

    # Unlabelled images that show how the training images should be distributed.
    reference: ImageList | None = None

    def fingerprint(self) -> dict[str, str]:
        return super().fingerprint() | ({"reference images": self.reference.digest} if self.reference else {})

    def overview(self) -> Overview:
        overview = super().overview()
        if self.reference:
            overview.sizes["reference"] = len(self.reference)
            scoring = {split: self.splits[split].images for split in SPLITS[1:]}
            overview.notes.extend(overlap_notes(self.reference, scoring, "the reference"))
        return overview


def load_classification(settings: ClassificationDataSettings) -> ClassificationData:
    source = _with_chosen_classes(read_source(settings, READERS, Source), settings.classes)
    _refuse_unread_settings(settings)
    notes = list(source.notes)
    splits, missing = assign_official(source.splits, notes)
    if len(source.classes) < 2:
        raise InputError(f"data: classification needs at least 2 classes, but found {len(source.classes)}.")
    train = splits["train"]
    pools = ClassPools.shuffled(train.labels, len(source.classes), settings.seed)
    if missing and train.attributes is not None:
        pools.spread_at_end(train.attributes)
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
        if (most := int(pools.spare().min())) < settings.reference_per_class:
            raise InputError(f"data.reference_per_class: the rarest class can spare only {most} images.")
        splits["reference"] = train.take(pools.hold_out(settings.reference_per_class))
    if settings.long_tail:
        pools.keep(_cut_counts(settings.long_tail, source.classes, available, pools.counts, notes))
    splits["train"] = train.take(pools.rows())
    if settings.shortcut:
        if settings.channels == 1:
            raise InputError("data.channels: a colour shortcut needs 3 channels.")
        for name, labelled in splits.items():
            strength = settings.shortcut.strength if name == "train" else None
            splits[name] = coloured(labelled, len(source.classes), strength, (settings.seed, derive_seed(name)))
    if "reference" in splits:
        reference = splits.pop("reference").images
    splits = {split: splits[split] for split in SPLITS}
    if settings.fit_share:
        splits["validation"], splits["fit"] = _set_apart(splits["validation"], settings.fit_share, settings.seed)
        notes.append("The fit images are set apart from validation, for methods to fit on. They score no trial.")
    by_class = source.groups_by_class or bool(settings.shortcut)
    by_class = by_class if settings.group_by_class is None else settings.group_by_class
    columns = {name: _audited_columns(split) for name, split in splits.items()}
    labels = {name: split.labels for name, split in splits.items()} if by_class else None
    # The splits are made, so from here on `attributes` are what the study audits by, and the fingerprint covers that.
    splits = {name: replace(split, attributes=_joined(columns[name])) for name, split in splits.items()}
    groups = Groups.of(columns, labels, source.classes)
    return ClassificationData(
        source.classes, splits, notes, naming=Naming.of(settings), groups=groups, reference=reference
    )


def _audited_columns(split: Labelled) -> dict[str, np.ndarray]:
    """Those that the study names where the format has columns, and otherwise the source's own groups."""
    if split.images.refs[0].groups is None and split.attributes is not None:
        return {"group": split.attributes}
    return group_columns(split.images)


def _joined(columns: dict[str, np.ndarray]) -> np.ndarray | None:
    if not any((cells != "").any() for cells in columns.values()):
        return None
    return np.array([" & ".join(row) for row in zip(*columns.values(), strict=True)])


def _refuse_unread_settings(settings: ClassificationDataSettings) -> None:
    for key, value in settings.model_dump(include=set(settings.read_by), exclude_defaults=True).items():
        if value is not None and settings.format in READERS and settings.format not in settings.read_by[key]:
            raise InputError(f"data.{key}: the format {settings.format} does not read this.")


def _with_chosen_classes(source: Source, chosen: tuple[str, ...] | None) -> Source:
    if chosen is None:
        return source
    for name in chosen:
        if name not in source.classes or chosen.count(name) > 1:
            raise InputError(
                f"data.classes: '{name}' is no class, or is listed twice. {suggestion(name, source.classes)}"
            )
    kept = [source.classes.index(name) for name in chosen]
    splits = {name: split.of_classes(kept) for name, split in source.splits.items()}
    return replace(
        source,
        classes=list(chosen),
        splits={name: labelled for name, labelled in splits.items() if len(labelled.labels)},
    )


def _set_apart(validation: Labelled, share: float, seed: int) -> tuple[Labelled, Labelled]:
    """The same share of each class and group, rounded in favour of the part that scores."""
    attributes = np.zeros(len(validation.labels)) if validation.attributes is None else validation.attributes
    cells = np.unique(attributes, return_inverse=True)[1] * (validation.labels.max() + 1) + validation.labels
    pools = ClassPools.shuffled(cells, cells.max() + 1, seed)
    pools.keep(np.floor(pools.counts * share).astype(int))
    if not len(fit := pools.rows()):
        raise InputError("data.fit_share: the validation split is too small to set a part aside.")
    return validation.take(np.setdiff1d(np.arange(len(cells)), fit)), validation.take(fit)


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
