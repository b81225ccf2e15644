"""A classification study's three splits."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from trainables.data.classification import celeba, folders, standard, tables
from trainables.data.classification.hold_outs import made_splits, set_apart
from trainables.data.classification.shortcut import coloured
from trainables.data.classification.source import ClassificationDataSettings, Labelled, Source
from trainables.data.classification.unlabelled import read_unlabelled
from trainables.data.dataset import SplitData, read_source, refuse_unread
from trainables.data.images import ImageList
from trainables.data.intake import intake
from trainables.data.items import Groups, Naming, group_columns
from trainables.data.names import class_named, one_spelling
from trainables.data.overview import Overview
from trainables.data.splitting.names import SPLITS
from trainables.data.splitting.own import apart_from, own_splits
from trainables.errors import InputError, suggestion
from trainables.metrics.labels import positive_class
from trainables.training.randomness import derive_seed

READERS: dict[str, Callable[[ClassificationDataSettings], Source]] = {
    "digits": standard.read_digits,
    "fashion_mnist": standard.read_fashion_mnist,
    "cifar10": standard.read_cifar10,
    "cifar100": standard.read_cifar100,
    "celeba": celeba.read_celeba,
    "waterbirds": tables.read_waterbirds,
    "parquet": tables.read_parquet,
    "folder": folders.read_folder,
    "table": tables.read_label_table,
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
        return overview


def load_classification(settings: ClassificationDataSettings) -> ClassificationData:
    refuse_unread(settings, settings.read_by)
    if settings.reference and settings.reference_per_class:
        raise InputError("data.reference: give either this or data.reference_per_class.")
    source = _with_chosen_classes(read_source(settings, READERS, Source), settings)
    own = own_splits(source.splits, settings)
    if len(source.classes) < 2:
        raise InputError(f"data: classification needs at least 2 classes, but found {len(source.classes)}.")
    _note_contradictions(own.splits.values())
    splits, naming, reference = made_splits(own, source.classes, settings), Naming.of(settings), None
    if settings.reference:
        reference = read_unlabelled(settings.reference, "data.reference", settings.image_column)
        reference = apart_from(reference, "reference", {name: splits[name].images for name in SPLITS[:0:-1]}, settings)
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
        splits["validation"], splits["fit"] = set_apart(splits["validation"], settings.fit_share, settings)
        intake().note("The fit images are set apart from validation, for methods to fit on. They score no trial.")
    by_class = source.groups_by_class or bool(settings.shortcut)
    by_class = by_class if settings.group_by_class is None else settings.group_by_class
    columns = {name: _audited_columns(split) for name, split in splits.items()}
    labels = {name: split.labels for name, split in splits.items()} if by_class else None
    # The splits are made, so from here on `attributes` are what the study audits by, and the fingerprint covers that.
    splits = {name: replace(split, attributes=_joined(columns[name])) for name, split in splits.items()}
    groups = Groups.of(columns, labels, source.classes)
    named = settings.positive and class_named(settings.positive, source.classes, "data.positive")
    if positive := positive_class(named, source.classes, splits["train"].counts(len(source.classes))):
        intake().note(f"The positive class is {positive}." + " data.positive names another." * (not named))
    naming.report({name: split.images for name, split in splits.items()})
    return ClassificationData(source.classes, splits, naming=naming, groups=groups, reference=reference)


def _note_contradictions(splits: Iterable[Labelled]) -> None:
    first: dict[bytes, tuple[int, str]] = {}
    rows = (
        (look, label, ref.name)
        for split in splits
        for look, label, ref in zip(split.images.looks, split.labels.tolist(), split.images.refs, strict=True)
    )
    clashes = [
        (first[look][1], name) for look, label, name in rows if first.setdefault(look, (label, name))[0] != label
    ]
    if clashes:
        intake().note(f"Images with a copy under another label: {len(clashes):,}, such as {' and '.join(clashes[0])}.")


def _audited_columns(split: Labelled) -> dict[str, np.ndarray]:
    """Those that the study names where the format has columns, and otherwise the source's own groups."""
    if split.images.refs[0].groups is None and split.attributes is not None:
        return {"group": split.attributes}
    return group_columns(split.images)


def _joined(columns: dict[str, np.ndarray]) -> np.ndarray | None:
    if not any((cells != "").any() for cells in columns.values()):
        return None
    return np.array([" & ".join(row) for row in zip(*columns.values(), strict=True)])


def _with_chosen_classes(source: Source, settings: ClassificationDataSettings) -> Source:
    """Each under one spelling, and only those that `data.classes` lists."""
    sizes = sum(
        (split.counts(len(source.classes)) for split in source.splits.values()), np.zeros(len(source.classes), int)
    )
    counts, chosen = Counter(dict(zip(source.classes, sizes.tolist(), strict=True))), settings.classes
    spellings = one_spelling(counts, "classes", settings, distinct=chosen or ())
    listed = Counter(spellings.get(name) for name in chosen or ())
    for name in chosen or ():
        if name not in spellings or listed[spellings[name]] > 1:
            raise InputError(
                f"data.classes: '{name}' is no class, or is listed twice. {suggestion(name, source.classes)}"
            )
    classes = (
        [spellings[name] for name in chosen] if chosen else [name for name in source.classes if spellings[name] == name]
    )
    if classes == source.classes:
        return source
    positions = {name: number for number, name in enumerate(classes)}
    numbers = np.array([positions.get(spellings[name], -1) for name in source.classes])
    intake().leave_out(sizes[numbers < 0].sum(), "images of classes that data.classes does not list")
    splits = {name: split.renumbered(numbers) for name, split in source.splits.items()}
    return replace(source, classes=classes, splits={name: split for name, split in splits.items() if len(split.labels)})
