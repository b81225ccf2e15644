"""A multi-label study's three splits."""

from dataclasses import dataclass

import numpy as np

from trainables.conventions import sorted_names
from trainables.data.dataset import SplitData, read_source
from trainables.data.images import ImageList, ImageRef
from trainables.data.items import Groups, Naming, group_columns
from trainables.data.multilabel.source import Annotation, MultilabelDataSettings, Source
from trainables.data.multilabel.table import read_multilabel_table
from trainables.data.multilabel.voc import read_voc
from trainables.data.splitting import SPLITS, assign_official, hold_out_covering
from trainables.errors import InputError
from trainables.storage.files import digest

READERS = {"voc": read_voc, "table": read_multilabel_table}


@dataclass(frozen=True)
class Tagged:
    images: ImageList
    positive: np.ndarray
    # Negative in training, and left out of that class's scores.
    difficult: np.ndarray

    @classmethod
    def of(cls, annotations: list[Annotation], classes: list[str]) -> "Tagged":
        return cls(
            ImageList(each.image or ImageRef.file(each.path) for each in annotations),
            np.array([[name in each.labels for name in classes] for each in annotations]),
            np.array([[name in each.difficult for name in classes] for each in annotations]),
        )

    def take(self, rows: np.ndarray) -> "Tagged":
        return Tagged(self.images.take(rows), self.positive[rows], self.difficult[rows])

    def labels_digest(self) -> str:
        groups = [cells.tolist() for cells in group_columns(self.images).values()]
        return digest([self.positive.tolist(), self.difficult.tolist(), *groups])

    def counts(self, classes: int) -> np.ndarray:
        return self.positive.sum(0)


def load_multilabel(settings: MultilabelDataSettings) -> SplitData[Tagged]:
    if settings.format == "voc" and settings.group_column not in (None, "group"):
        raise InputError("data.group_column: the format voc does not read this.")
    official, notes = read_source(settings, READERS, Source)
    annotations, missing = assign_official(official, notes)
    classes = sorted_names(name for each in annotations["train"] for name in each.labels)
    for each in (each for split in annotations.values() for each in split):
        if unseen := sorted(each.labels.difference(classes)):
            raise InputError(f"data: the class '{unseen[0]}', which {each.path} shows, has no training image.")
    if len(classes) < 2:
        raise InputError(f"data: multilabel needs at least 2 classes, but found {len(classes)}.")
    splits = {split: Tagged.of(members, classes) for split, members in annotations.items()}
    train = splits["train"]
    held = hold_out_covering(train.positive, settings.held_out_counts(missing), settings.seed)
    splits |= {split: train.take(rows) for split, rows in held.items()}
    for split, tagged in splits.items():
        if not tagged.positive.any():
            raise InputError(f"data: no image of the {split} split has a label, so it cannot be scored.")
    groups = Groups.of({split: group_columns(splits[split].images) for split in SPLITS})
    splits = {split: splits[split] for split in SPLITS}
    return SplitData(classes, splits, notes, naming=Naming.of(settings), groups=groups)
