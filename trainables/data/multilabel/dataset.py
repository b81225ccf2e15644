"""A multi-label study's three splits."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress

import numpy as np

from trainables.conventions import sorted_names
from trainables.data.dataset import SplitData, read_source, refuse_unread
from trainables.data.images import ImageList, ImageRef
from trainables.data.intake import intake
from trainables.data.items import Groups, Naming, group_columns
from trainables.data.multilabel.source import Annotation, MultilabelDataSettings, Source
from trainables.data.multilabel.table import read_multilabel_table
from trainables.data.multilabel.voc import read_voc
from trainables.data.names import one_spelling
from trainables.data.splitting.hold_out import held_out_rows
from trainables.data.splitting.names import SPLITS
from trainables.data.splitting.own import own_splits
from trainables.errors import InputError, first_few
from trainables.storage.files import digest

READERS = {"voc": read_voc, "table": read_multilabel_table, "parquet": read_multilabel_table}


@dataclass(frozen=True)
class Tagged:
    images: ImageList
    positive: np.ndarray
    # Negative in training, and left out of that class's scores.
    difficult: np.ndarray
    # Left out of the loss too.
    unknown: np.ndarray

    @classmethod
    def of(cls, annotations: list[Annotation], numbers: Mapping[str, int]) -> "Tagged":
        """`numbers` has a position for each spelling of each class."""
        marks = np.zeros((3, len(annotations), max(numbers.values(), default=-1) + 1), bool)
        for row, each in enumerate(annotations):
            for kind, names in enumerate((each.labels, each.difficult, each.unknown)):
                if names:
                    marks[kind, row, [numbers[name] for name in names if name in numbers]] = True
        return cls(ImageList(each.image or ImageRef.file(each.path) for each in annotations), *marks)

    @property
    def counted(self) -> np.ndarray:
        return ~(self.difficult | self.unknown)

    def take(self, rows: np.ndarray) -> "Tagged":
        return Tagged(self.images.take(rows), self.positive[rows], self.difficult[rows], self.unknown[rows])

    def labels_digest(self) -> str:
        groups = [cells.tolist() for cells in group_columns(self.images).values()]
        unknown = [np.argwhere(self.unknown).tolist()] if self.unknown.any() else []
        return digest([self.positive.tolist(), self.difficult.tolist(), *groups, *unknown])

    def counts(self, classes: int) -> np.ndarray:
        return self.positive.sum(0)


def load_multilabel(settings: MultilabelDataSettings) -> SplitData[Tagged]:
    refuse_unread(settings, ["group_column", "exclude"])
    annotations = read_source(settings, READERS, Source).splits
    counts = Counter(name for split in annotations.values() for each in split for name in each.labels)
    spellings = one_spelling(counts, "classes", settings)
    classes = sorted_names(spellings.values())
    positions = {name: number for number, name in enumerate(classes)}
    numbers = {name: positions[spelling] for name, spelling in spellings.items()}
    own = own_splits({split: Tagged.of(members, numbers) for split, members in annotations.items()}, settings)
    train = own.splits["train"]
    if lacking := list(compress(classes, ~train.positive[own.usable].any(0))):
        raise InputError(f"data: the class {first_few(map(repr, lacking))} has no training image.")
    if len(classes) < 2:
        raise InputError(f"data: multilabel needs at least 2 classes, but found {len(classes)}.")
    held = held_out_rows(train.images, train.positive, own.usable, own.missing, settings)
    splits = {split: train.take(held[split]) if split in held else own.splits[split] for split in SPLITS}
    for split, tagged in splits.items():
        if not tagged.positive.any():
            raise InputError(f"data: no image of the {split} split has a label, so it cannot be scored.")
    if unknown := sum(tagged.unknown.sum() for tagged in splits.values()):
        intake().note(f"{unknown:,} labels are unknown, and count in neither the loss nor the scores.", caveat=True)
    (naming := Naming.of(settings)).report({split: tagged.images for split, tagged in splits.items()})
    groups = Groups.of({split: group_columns(tagged.images) for split, tagged in splits.items()})
    return SplitData(classes, splits, naming=naming, groups=groups)
