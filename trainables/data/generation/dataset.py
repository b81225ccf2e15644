"""A generation study's images: two sets to train on, and held-out reference images to be scored against."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trainables.config import HoldOutSettings
from trainables.data.classification.dataset import load_classification
from trainables.data.classification.source import ClassificationDataSettings, Labelled
from trainables.data.classification.unlabelled import read_unlabelled
from trainables.data.dataset import SplitData, TaskData, refuse_unread
from trainables.data.generation.bias import CELEBA_SETTINGS, Bias, as_in_the_paper, by_shares, chosen_classes
from trainables.data.images import ImageList
from trainables.data.intake import intake
from trainables.data.items import Naming
from trainables.data.overview import Overview
from trainables.data.splitting.hold_out import held_out_rows
from trainables.data.splitting.own import apart_from, readable
from trainables.data.splitting.pools import ClassPools
from trainables.errors import InputError, suggestion
from trainables.storage.files import digest

HELD_OUT = ("validation", "test")
PLAIN_FORMATS = ("folder", "parquet")


class GenerationDataSettings(ClassificationDataSettings):
    bias: Bias | None = None
    # With plain sets: labelled images, in the same format, for the attribute classifier that scores fairness.
    labelled: Path | None = None

    @property
    def equal_hold_outs(self) -> bool:
        """The reference that they stand for is balanced."""
        return self.hold_out == "equal" if self.hold_out else bool(self.bias) or super().equal_hold_outs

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
    naming: Naming = field(default_factory=Naming)

    @cached_property
    def train(self) -> ImageList:
        return ImageList(self.sets["biased"].refs + self.sets["reference"].refs)

    def images_by_split(self) -> dict[str, ImageList]:
        return {"train": self.train, "validation": self.sets["validation"], "test": self.sets["test"]}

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
        return Overview("group", counts, sizes, classes=self.attributes.classes if self.attributes else [])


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
    refuse_unread(settings, [] if settings.labelled else ["exclude"])
    reference = reference.take(np.flatnonzero(readable(reference, settings)))
    intake().settle()
    by_size = HoldOutSettings(format=settings.format, path=settings.reference, seed=settings.seed, unit=settings.unit)
    no_classes, everything = np.zeros((len(reference), 0), bool), np.ones(len(reference), bool)
    rows = held_out_rows(reference, no_classes, everything, HELD_OUT[::-1], by_size)
    held_out = {split: reference.take(rows[split]) for split in HELD_OUT}
    sets = {"biased": apart_from(biased, "biased", held_out, settings), "reference": reference.take(rows["train"])}
    intake().note("The validation and test images are held out of the reference set.")
    Naming.of(settings).report({"train": ImageList(sets["biased"].refs + sets["reference"].refs)} | held_out)
    if settings.labelled is None:
        intake().note("Without data.labelled, fairness discrepancy cannot be scored.")
        return GenerationData(sets | held_out, None, None)
    intake().note("What follows is about data.labelled.")
    attributes = load_classification(settings.model_copy(update={"path": settings.labelled, "reference": None}))
    return GenerationData(sets | held_out, None, attributes)


def _built(settings: GenerationDataSettings, bias: Bias) -> GenerationData:
    if bias.celeba:
        if settings.format != "celeba":
            raise InputError("data.bias.celeba: this needs data.format to be celeba. Use data.bias.shares.")
        settings = settings.model_copy(update={"attributes": CELEBA_SETTINGS[bias.celeba][0]})
    source = load_classification(settings)
    kept = chosen_classes(bias, source.classes)
    names = [source.classes[number] for number in kept]
    labelled = SplitData(names, {name: split.of_classes(kept) for name, split in source.splits.items()})
    pools = {
        name: ClassPools.shuffled(split.labels, len(kept), settings.seed).pools
        for name, split in labelled.splits.items()
    }
    if bias.celeba:
        biased, reference = as_in_the_paper(bias, [np.sort(pool) for pool in pools["train"]])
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
    unused = sum(len(split.images) for split in source.splits.values()) - sum(map(len, sets.values()))
    intake().leave_out(unused, "images that data.bias has no place for")
    return GenerationData(sets, groups, labelled)
