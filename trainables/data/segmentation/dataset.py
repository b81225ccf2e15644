"""A segmentation study's three splits."""

from dataclasses import dataclass

import numpy as np

from trainables.data.dataset import SplitData, read_source
from trainables.data.images import ImageList
from trainables.data.intake import intake
from trainables.data.items import Naming
from trainables.data.segmentation.classes import mask_classes
from trainables.data.segmentation.layouts import read_ade20k, read_folders
from trainables.data.segmentation.masks import MaskDecoder
from trainables.data.segmentation.source import Layout, SegmentationDataSettings
from trainables.data.splitting.hold_out import held_out_rows
from trainables.data.splitting.names import SPLITS
from trainables.data.splitting.own import own_splits, readable, require_training
from trainables.errors import InputError
from trainables.storage.files import digest

READERS = {"ade20k": read_ade20k, "folder": read_folders}


@dataclass(frozen=True)
class Masked:
    images: ImageList
    masks: ImageList
    decoder: MaskDecoder
    # For each image, its pixels of each class.
    pixels: np.ndarray

    def take(self, rows: np.ndarray) -> "Masked":
        return Masked(self.images.take(rows), self.masks.take(rows), self.decoder, self.pixels[rows])

    def labels_digest(self) -> str:
        by_index = self.decoder == MaskDecoder(self.decoder.class_values)
        return digest([self.masks.digest, self.decoder.class_values if by_index else repr(self.decoder)])

    def counts(self, classes: int) -> np.ndarray:
        return self.pixels.sum(0, dtype=np.int64)


def load_segmentation(settings: SegmentationDataSettings) -> SplitData[Masked]:
    layout = read_source(settings, READERS, Layout)
    splits = np.array([split for split, pairs in layout.pairs.items() for _ in pairs])
    images, masks = (
        ImageList.of_files(pair[side] for pairs in layout.pairs.values() for pair in pairs) for side in (0, 1)
    )
    rows = np.flatnonzero(readable(images, settings))
    rows = rows[readable(masks.take(rows), settings)]
    splits, images, masks = splits[rows], images.take(rows), masks.take(rows)
    for row in np.flatnonzero((images.sizes != masks.sizes).any(1)):
        image, mask = ("{} by {}".format(*files.sizes[row]) for files in (images, masks))
        intake().fault(
            f"{masks.refs[row].name} is {mask} pixels, but its image is {image}.", "of the masks do not fit:"
        )
    require_training(dict.fromkeys(splits.tolist()))
    classes = mask_classes(masks, (splits == "train") | intake().for_scoring_only, layout, settings)
    # Cityscapes publishes its test images with masks that are all void.
    if not classes.pixels[splits == "test"].any():
        intake().leave_out((splits == "test").sum(), "test images whose masks are all void")
        splits[splits == "test"] = ""
    everything = Masked(images, masks, classes.decoder, classes.pixels)
    own = own_splits(
        {split: everything.take(np.flatnonzero(splits == split)) for split in SPLITS if split in splits}, settings
    )
    train = own.splits["train"]
    held = held_out_rows(train.images, train.pixels > 0, own.usable, own.missing, settings)
    parts = {split: train.take(held[split]) if split in held else own.splits[split] for split in SPLITS}
    for split, masked in parts.items():
        if not masked.pixels.any():
            raise InputError(f"data: every pixel of the {split} split is void.")
    (naming := Naming.of(settings)).report({split: masked.images for split, masked in parts.items()})
    return SplitData(classes.names, parts, "pixel", naming)
