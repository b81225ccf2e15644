"""A segmentation study's three splits."""

from dataclasses import dataclass

import numpy as np

from trainables.data.dataset import SplitData, read_source
from trainables.data.images import ImageList
from trainables.data.items import Naming
from trainables.data.segmentation.layouts import Layout, SegmentationDataSettings, read_ade20k, read_folders
from trainables.data.segmentation.masks import MaskDecoder, are_shades, value_counts
from trainables.data.splitting import SPLITS, assign_official, hold_out_covering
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
        return digest([self.masks.digest, self.decoder.class_values])

    def counts(self, classes: int) -> np.ndarray:
        return self.pixels.sum(0, dtype=np.int64)


def load_segmentation(settings: SegmentationDataSettings) -> SplitData[Masked]:
    layout = read_source(settings, READERS, Layout)
    notes = list(layout.notes)
    pairs, missing = assign_official(layout.pairs, notes)
    masks = {split: ImageList.of_files(mask for _, mask in files) for split, files in pairs.items()}
    counts = {split: value_counts(files) for split, files in masks.items()}
    found = np.flatnonzero(counts["train"].any(0)).tolist()
    names = _class_names(settings, layout, found)
    if void := layout.void.intersection(found):
        share = counts["train"][:, list(void)].sum() / counts["train"].sum()
        notes.append(f"{share:.1%} of the training pixels are void ({min(void)}), and count in no loss or score.")
    decoder = MaskDecoder(tuple(names))
    splits = {}
    for split, files in pairs.items():
        images = ImageList.of_files(image for image, _ in files)
        _check_masks(images, masks[split], counts[split], {*names, *layout.void})
        splits[split] = Masked(images, masks[split], decoder, counts[split][:, list(names)])
    train = splits["train"]
    held = hold_out_covering(train.pixels > 0, settings.held_out_counts(missing), settings.seed)
    splits |= {split: train.take(rows) for split, rows in held.items()}
    for split, masked in splits.items():
        if not masked.pixels.any():
            raise InputError(f"data: every pixel of the {split} split is void.")
    return SplitData(
        list(names.values()), {split: splits[split] for split in SPLITS}, notes, "pixel", Naming.of(settings)
    )


def _class_names(settings: SegmentationDataSettings, layout: Layout, found: list[int]) -> dict[int, str]:
    """By mask value. `found` are the values in the training masks."""
    if settings.format == "folder" and are_shades(found):
        if "void" not in settings.model_fields_set:
            raise InputError(
                f"data.void: the masks hold {found}, so 255 may well be a class. If it is, set data.void to null. "
                "If it marks pixels to ignore, set data.void to 255."
            )
        if layout.names and len(layout.names) == len(found) and settings.void is None:
            return dict(zip(found, layout.names.values(), strict=True))
    names = layout.names or {value: str(value) for value in found if value not in layout.void}
    count = len(names) if len(names) > 255 else len(names.keys() & found)
    if not 2 <= count <= 255:
        raise InputError(
            f"data.void: segmentation needs 2 to 255 classes, but found {count} besides the void value "
            f"{settings.void}. If that value is a class, set data.void to null."
        )
    return names


def _check_masks(images: ImageList, masks: ImageList, counts: np.ndarray, known: set[int]) -> None:
    unknown = [value for value in range(256) if value not in known]
    if counts[:, unknown].any():
        row, column = np.argwhere(counts[:, unknown])[0]
        raise InputError(
            f"{masks.refs[row].name} holds the value {unknown[column]}, which is neither a class nor void. "
            "Set data.void, or list every value's name, from 0, in data.classes."
        )
    if (mismatched := (images.sizes != masks.sizes).any(1)).any():
        row = mismatched.argmax()
        image, mask = ("{} by {}".format(*files.sizes[row]) for files in (images, masks))
        raise InputError(f"{masks.refs[row].name} is {mask} pixels, but its image is {image}.")
