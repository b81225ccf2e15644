"""A generation study's images: two sets to train on, and held-out reference images to be scored against."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trainables.data.classification.dataset import load_classification
from trainables.data.classification.source import ClassificationDataSettings, Labelled
from trainables.data.classification.unlabelled import read_unlabelled
from trainables.data.dataset import Overview, SplitData, TaskData, overlap_notes
from trainables.data.generation.bias import CELEBA_SETTINGS, Bias, as_in_the_paper, by_shares, chosen_classes
from trainables.data.images import ImageList
from trainables.data.items import Naming
from trainables.data.splitting import ClassPools, hold_out_covering
from trainables.errors import InputError, suggestion
from trainables.storage.files import digest

HELD_OUT = ("validation", "test")
PLAIN_FORMATS = ("folder", "parquet")


class GenerationDataSettings(ClassificationDataSettings):
    bias: Bias | None = None
    # With plain sets: labelled images, in the same format, for the attribute classifier that scores fairness.
    labelled: Path | None = None

    def unused_settings(self) -> set[str]:
        chosen_by_the_paper = {"attributes"} if self.bias and self.bias.celeba else set()
        refused = {"long_tail", "reference_per_class", "shortcut", "fit_share", "mean", "std"}
        return super().unused_settings() | chosen_by_the_paper | refused


@dataclass(frozen=True)
class GenerationData(TaskData):
    # `biased`, `reference`, and the held-out reference images `validation` and `test`.
    sets: dict[str, ImageList]
    # The true group of each image in `sets`, where they were built from labels.
    groups: dict[str, np.ndarray] | None
    # For the attribute classifier, which serves evaluation only.
    attributes: SplitData[Labelled] | None
    notes: list[str]
    naming: Naming = field(default_factory=Naming)

    @cached_property
    def train(self) -> ImageList:
        return ImageList(self.sets["biased"].refs + self.sets["reference"].refs)

    def fingerprint(self) -> dict[str, str]:
        hashes = {f"{name} images": images.digest for name, images in self.sets.items()}
        if self.groups:
            hashes["groups"] = digest([members.tolist() for members in self.groups.values()])
        if self.attributes:
            hashes["labelled images"] = digest(self.attributes.fingerprint())
        return hashes | self.naming.fingerprint(self.sets["test"])

    def overview(self) -> Overview:
        sizes = {name: len(images) for name, images in self.sets.items()}
        counts = {name: {"all": size} for name, size in sizes.items()}
        if self.groups and self.attributes:
            names = self.attributes.classes
            counts = {
                name: dict(zip(names, np.bincount(members).tolist(), strict=True))
                for name, members in self.groups.items()
            }
        notes = self.notes + self.naming.notes(self.train, self.sets["test"])
        return Overview(
            "group", counts, sizes, notes + overlap_notes(self.train, {name: self.sets[name] for name in HELD_OUT})
        )


def load_generation(settings: GenerationDataSettings) -> GenerationData:
    if settings.long_tail or settings.reference_per_class or settings.shortcut or settings.fit_share:
        raise InputError("data: generation takes no long_tail, shortcut, fit_share or reference_per_class.")
    if (settings.bias is None) == (settings.reference is None) or (settings.bias and settings.labelled):
        raise InputError("data: give either `reference`, a second set of images, or `bias`, to build both from labels.")
    data = _built(settings, settings.bias) if settings.bias else _plain(settings)
    for name, images in data.sets.items():
        if len(images) < 2:
            raise InputError(f"data: there are too few images, which leaves {len(images)} for the {name} set.")
    return replace(data, naming=Naming.of(settings))


def _plain(settings: GenerationDataSettings) -> GenerationData:
    if settings.format not in PLAIN_FORMATS:
        raise InputError(
            f"data.format: plain sets cannot be '{settings.format}'. {suggestion(settings.format, PLAIN_FORMATS)}"
        )
    biased = read_unlabelled(settings.path, "data.path", settings.image_column)
    reference = read_unlabelled(settings.reference, "data.reference", settings.image_column)
    if {ref.name for ref in biased.refs} & {ref.name for ref in reference.refs}:
        raise InputError("data.reference: its images are also under data.path. Keep the two sets in separate folders.")
    rows = hold_out_covering(np.zeros((len(reference), 0), bool), dict.fromkeys(HELD_OUT[::-1]), settings.seed)
    sets = {"biased": biased, "reference": reference.take(rows["train"])}
    sets |= {split: reference.take(rows[split]) for split in HELD_OUT}
    notes = ["The validation and test images are held out of the reference set."]
    if settings.labelled is None:
        return GenerationData(
            sets, None, None, [*notes, "Without data.labelled, fairness discrepancy cannot be scored."]
        )
    attributes = load_classification(settings.model_copy(update={"path": settings.labelled, "reference": None}))
    return GenerationData(sets, None, attributes, notes)


def _built(settings: GenerationDataSettings, bias: Bias) -> GenerationData:
    if bias.celeba:
        if settings.format != "celeba":
            raise InputError("data.bias.celeba: this needs data.format to be celeba. Use data.bias.shares.")
        settings = settings.model_copy(update={"attributes": CELEBA_SETTINGS[bias.celeba][0]})
    source = load_classification(settings)
    kept, notes = chosen_classes(bias, source.classes), list(source.notes)
    names = [source.classes[number] for number in kept]
    labelled = SplitData(names, {name: split.of_classes(kept) for name, split in source.splits.items()}, [])
    pools = {
        name: ClassPools.shuffled(split.labels, len(kept), settings.seed).pools
        for name, split in labelled.splits.items()
    }
    if bias.celeba:
        biased, reference = as_in_the_paper(bias, [np.sort(pool) for pool in pools["train"]], notes)
    else:
        biased, reference = by_shares(bias, names, pools["train"])
    chosen = {"biased": ("train", biased), "reference": ("train", reference)}
    for split in HELD_OUT:
        chosen[split] = (split, [pool[: min(map(len, pools[split]))] for pool in pools[split]])
    parts = {}
    for name, (split, rows) in chosen.items():
        if empty := [group for group, members in zip(names, rows, strict=True) if not len(members)]:
            raise InputError(f"data.bias: the {name} set would have no image of '{empty[0]}'.")
        parts[name] = labelled.splits[split].take(np.sort(np.concatenate(rows)))
    sets, groups = ({name: getattr(part, key) for name, part in parts.items()} for key in ("images", "labels"))
    return GenerationData(sets, groups, labelled, notes)
