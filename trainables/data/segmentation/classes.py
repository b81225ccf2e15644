"""What the values in a set's masks stand for. Where that would be a guess, the user is asked."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from trainables.data.images import ImageList
from trainables.data.intake import DataError, intake
from trainables.data.segmentation.masks import (
    GREY,
    NO_INDEX,
    NO_MASK,
    MaskDecoder,
    as_colour,
    code_of,
    contents,
    raw_values,
)
from trainables.data.segmentation.source import Layout, SegmentationDataSettings, Value, colour_value
from trainables.errors import InputError, first_few
from trainables.pictures import spread

VOID_NAMES = ("void", "unlabelled", "unlabeled", "ignore", "__ignore__")
CITYSCAPES_UNSCORED = {0, 1, 2, 3, 4, 5, 6, 9, 10, 14, 15, 16, 18, 29, 30}
MASKS_TO_LOOK_AT = 8


@dataclass(frozen=True)
class MaskClasses:
    names: list[str]
    decoder: MaskDecoder
    # For each mask, its pixels of each class.
    pixels: np.ndarray


def mask_classes(
    masks: ImageList, training: np.ndarray, layout: Layout, settings: SegmentationDataSettings
) -> MaskClasses:
    """`training` says which of the masks are the training split's."""
    entries = contents(masks)
    _require_masks(masks, entries, layout)
    _require_sharp(masks, entries, settings)
    by_colour = _go_by_colour(entries, layout, settings)
    codes = MaskDecoder((), by_colour, settings.threshold).thresholded(entries["colour" if by_colour else "index"])
    distinct, columns = np.unique(codes, return_inverse=True)
    coloured = by_colour and bool((distinct % GREY).any())
    values: list[Value] = [
        as_colour(code) if coloured else code // GREY if by_colour else code for code in distinct.tolist()
    ]
    found = [values[column] for column in np.unique(columns[training[entries["mask"]]])]

    void = {_stored(value, coloured) for value in _void(layout, coloured)}
    names = _names(layout, found, values, void, coloured, by_colour)
    if settings.format == "folder" and "void" not in settings.model_fields_set:
        _ask_for_void(masks, entries, names, found, values, layout, settings)
    names = {
        value: name for value, name in (names or {value: str(value) for value in found}).items() if value not in void
    }
    for column in (column for column, value in enumerate(values) if value not in names and value not in void):
        holder = masks.refs[entries["mask"][columns == column][0]].name
        intake().fault(
            f"{holder} holds the value {values[column]}",
            "of the masks' values are neither a class nor void. Add each to data.void, or name it in data.classes:",
        )
    intake().settle()
    if not 2 <= (count := len(names) if len(names) > 255 else len(names.keys() & found)) <= 255:
        if not void.intersection(found):
            advice = " Transparency is not read, so save that as grey values." if count < 2 else ""
            raise InputError(f"data.path: segmentation needs 2 to 255 classes, but the masks hold {count}.{advice}")
        raise InputError(
            f"data.void: segmentation needs 2 to 255 classes, but found {count} besides the void value "
            f"{settings.void}. If that value is a class, set data.void to null."
        )

    positions = {value: position for position, value in enumerate(names)}
    pixels = np.zeros((len(masks), len(names) + 1), np.int32)
    np.add.at(
        pixels, (entries["mask"], np.array([positions.get(value, -1) for value in values])[columns]), entries["pixels"]
    )
    if held := sorted(void.intersection(found), key=values.index):
        share = pixels[training, -1].sum(dtype=np.int64) / pixels[training].sum(dtype=np.int64)
        intake().note(f"{share:.1%} of the training pixels are void ({_listed(held)}), and count in no loss or score.")
    return MaskClasses(list(names.values()), MaskDecoder(tuple(names), by_colour, settings.threshold), pixels[:, :-1])


def _require_masks(masks: ImageList, entries: np.ndarray, layout: Layout) -> None:
    for row in entries["mask"][entries["index"] == NO_MASK]:
        intake().fault(masks.refs[row].name, "of the masks have thousands of colours, or values that are no classes:")
    colourful = np.unique(entries["mask"][entries["index"] == NO_INDEX])
    expects_colours = entries["palette"].any() or any(isinstance(value, str) for value in layout.names or ())
    for row in colourful if 2 * len(colourful) < len(masks) and not expects_colours else ():
        intake().fault(masks.refs[row].name, "of the masks are colour images, while the others hold class numbers:")
    intake().settle()


def _go_by_colour(entries: np.ndarray, layout: Layout, settings: SegmentationDataSettings) -> bool:
    pairs = {(index, colour) for index, colour in np.unique(entries[["index", "colour"]]).tolist()}
    indices, colours = ({pair[side] for pair in pairs} for side in (0, 1))
    if NO_INDEX in indices:
        return True
    if settings.palette:
        return settings.palette == "colours"
    mapped = {code_of(value, True): place for place, value in enumerate(layout.names or ()) if isinstance(value, str)}
    if any(mapped.get(colour, index) != index for index, colour in pairs):
        return True
    if len(set(entries["palette"].tolist())) == 1 or len(indices) == len(colours) == len(pairs):
        return False
    if len(colours) < len(pairs) and len(colours) <= 255:
        intake().note("The masks' palettes are in different orders, so their colours are read.")
        return True
    raise InputError(
        "data.palette: one index has different colours in different masks. "
        "Set data.palette to indices or to colours, whichever stands for the class."
    )


def _void(layout: Layout, coloured: bool) -> set[Value]:
    numbers = [value for value in layout.void if isinstance(value, int)]
    # The default, 255, is no colour.
    if coloured and numbers not in ([], [255]):
        raise InputError("data.void: the masks hold colours. Write one as '0,0,0', and several as ['0,0,0', '9,9,9'].")
    return layout.void - set(numbers) if coloured else layout.void


def _stored(value: Value, coloured: bool) -> Value:
    """A grey may be given as a colour, or as a number."""
    code = code_of(value, True)
    if coloured:
        return value if isinstance(value, str) else colour_value(value, value, value)
    return value if code % GREY else code // GREY


def _names(
    layout: Layout, found: list[Value], values: list[Value], void: set[Value], coloured: bool, by_colour: bool
) -> dict[Value, str] | None:
    if not layout.names:
        return None
    names = list(layout.names.values())
    has_colours = all(isinstance(value, str) for value in layout.names)
    if has_colours and not by_colour:
        # The masks number the label map's lines.
        return dict(enumerate(names))
    if not layout.listed and (has_colours or not coloured):
        return {_stored(value, coloured): name for value, name in layout.names.items()}
    if coloured:
        raise InputError(
            f"data.classes: the masks hold the colours {_listed(values)}, and the names do not say which is which. "
            f"Give each its colour, as in {{{names[0]}: '{values[0]}'}}."
        )
    if _are_shades(found) and len(names) == len(shades := [value for value in found if value not in void]):
        return dict(zip(shades, names, strict=True))
    starts_at_one = (0 not in values or 0 in void) and len(names) in values and len(names) not in void
    if starts_at_one:
        intake().note(f"The masks' values start at 1, which is {names[0]}.")
    return dict(enumerate(names, starts_at_one))


def _ask_for_void(
    masks: ImageList,
    entries: np.ndarray,
    names: dict[Value, str] | None,
    found: list[Value],
    values: list[Value],
    layout: Layout,
    settings: SegmentationDataSettings,
) -> None:
    def ask(question: str, surely_none: bool = False) -> None:
        raise DataError(f"data.void: {question}", {"data.void": None} if surely_none else {})

    if _are_shades(found):
        # Black and white are two classes.
        ask(
            f"the masks hold {found}, so 255 may well be a class. If it is, set data.void to null. "
            "If it marks pixels to ignore, set data.void to 255.",
            surely_none=len(found) == len(layout.names or (0, 255)),
        )
    if names is None:
        if masks.refs[0].name.lower().endswith("labelids.png"):
            unscored = [value for value in values if value in CITYSCAPES_UNSCORED or value == 255]
            ask(
                f"the masks hold the raw ids {_listed(values)}, and some may not be meant for scoring. "
                f"For Cityscapes' own rule set data.void to {unscored}, and to score them all set it to null."
            )
        if isinstance(found[0], str) and np.isin(entries["index"], (NO_INDEX, 255)).any():
            ask(
                f"the masks hold the colours {_listed(values)}, and no label map names them. Set data.void to the one "
                f"that marks pixels to ignore, as in '{values[0]}', or to null. data.classes can name the others."
            )
        return
    unnamed = [value for value in values if value not in names and value != 255]
    if layout.listed and unnamed == [len(names)]:
        ask(
            f"the masks hold the values 0 to {len(names)}, one more than there are names. If 0 is {names[0]}, set "
            f"data.void to {len(names)}. If the names start at 1, set data.void to 0."
        )
    called_void = [value for value, name in names.items() if name.lower() in VOID_NAMES and value in values]
    if called_void and not unnamed:
        void = [*called_void, 255] if 255 in values else called_void
        intake().answers["data.void"] = void if void[1:] else void[0]
        intake().note(
            f"{names[called_void[0]]} is scored as a class. If it is none, set data.void to {called_void[0]!r}."
        )


def _require_sharp(masks: ImageList, entries: np.ndarray, settings: SegmentationDataSettings) -> None:
    if settings.threshold:
        if (entries["index"] == NO_INDEX).any():
            raise InputError("data.threshold: the masks hold colours, and only grey ones can have a threshold.")
        return
    greys, pixels = entries["index"], entries["pixels"]
    between = (greys > 0) & (greys < 255)
    if jpeg := next((ref.name for ref in masks.refs if ref.name.lower().endswith((".jpg", ".jpeg"))), None):
        soft = pixels[(greys > 16) & (greys < 240)].sum() < 0.05 * pixels.sum() and greys.max() >= 240
        if not soft:
            raise InputError(
                f"data.path: {jpeg} is a JPEG, whose compression changes class numbers. Save masks as PNG."
            )
    else:
        soft = greys.max() == 255 and len(set(greys[between].tolist())) > 1 and greys[between].max() > 127
        holders = np.unique(entries["mask"][between])
        soft = soft and _only_at_edges(masks.take(holders[spread(len(holders), MASKS_TO_LOOK_AT)]))
    if soft and settings.format == "folder" and (jpeg or not settings.classes):
        raise DataError(
            "data.threshold: the masks look black and white with soft edges. Set data.threshold to 128 and data.void "
            "to null. If each shade is a class, list them in data.classes.",
            {"data.threshold": 128, "data.void": None},
        )


def _only_at_edges(masks: ImageList) -> bool:
    """Whether hardly any pixel between black and white lies inside an area of its own shade."""
    inside = total = 0
    for values in map(raw_values, masks.refs):
        between = (values > 0) & (values < 255)
        flat = ndimage.maximum_filter(values, 3) == ndimage.minimum_filter(values, 3)
        inside, total = inside + (between & flat).sum(), total + between.sum()
    return inside < 0.05 * total


def _are_shades(values: list[Value]) -> bool:
    """Whether the values are spread out to be seen, as 0, 128 and 255 are, and do not count classes."""
    return len(values) > 1 and values[-1] == 255 and bool(np.diff(np.array(values)).min() >= 16)


def _listed(values: list[Value]) -> str:
    return first_few(map(repr, values))
