"""Where images, masks and class names lie: in ADE20K, and in any folder of images and masks."""

import re
from collections import Counter
from pathlib import Path

from trainables.data.files.listing import composed, visible
from trainables.data.files.text import read_lines
from trainables.data.segmentation.pairing import paired
from trainables.data.segmentation.source import Layout, SegmentationDataSettings, Value, colour_value
from trainables.data.splitting.names import split_named
from trainables.data.tables.formats import read_table
from trainables.errors import InputError
from trainables.validation import existing_folder

__all__ = ["Layout", "read_ade20k", "read_folders"]

NAME_FILES = ("classes.txt", "labelmap.txt", "label_map.txt", "class_dict.csv", "label_colors.txt", "class_names.txt")
COLOUR = re.compile(r"(?<![\w.])(\d{1,3})[,;\s]+(\d{1,3})[,;\s]+(\d{1,3})(?![,;\s]*\d)|#([0-9a-fA-F]{6})\b")


def read_folders(settings: SegmentationDataSettings) -> Layout:
    root = existing_folder(settings.path, "data.path")
    if isinstance(settings.classes, dict):
        named: list[tuple[Value | None, str]] = [(value, name) for name, value in settings.classes.items()]
    else:
        named = [(None, name) for name in settings.classes] if settings.classes else _named_in_file(root)
    for what, values in zip(("value", "class"), zip(*named, strict=True), strict=False):
        if repeated := [each for each, count in Counter(values).items() if count > 1 and each is not None]:
            raise InputError(f"data.classes: the {what} '{repeated[0]}' is listed twice.")
    names = {position if value is None else value: name for position, (value, name) in enumerate(named)}
    pairs = paired(root, settings.mask_suffix, settings.mask_folder, _split_lists(root))
    return Layout(pairs, names or None, settings.void_values, [], listed=any(value is None for value, _ in named))


def read_ade20k(settings: SegmentationDataSettings) -> Layout:
    root = existing_folder(settings.path, "data.path")
    if (root / "ADEChallengeData2016").is_dir():
        root /= "ADEChallengeData2016"
    names: dict[Value, str] = {value: str(value) for value in range(1, 151)}
    for path in sorted(root.glob("objectInfo150.*"))[-1:]:
        table = read_table(path, ["idx", "name"])
        for row, (number, name) in enumerate(table.rows("idx", "name")):
            if not number.isdecimal():
                raise InputError(f"{table.where(row)}: '{number}' is no class number.")
            # Names keep their number, since some classes share their first synonym.
            names[int(number)] = f"{number} {re.split('[,;]', name)[0]}"
    return Layout(paired(root), names, {0, 255}, [])


def _named_in_file(root: Path) -> list[tuple[Value | None, str]]:
    """A name on each line: alone, with a colour before or after it, or after a number."""
    files = {entry.name.lower(): entry for entry in visible(root)}
    if not (path := next((files[name] for name in NAME_FILES if name in files), None)):
        return []
    lines = [composed(line) for line in read_lines(path) if not re.match(r"#(?![0-9a-fA-F]{6}\b)", line)]
    colours = [COLOUR.search(line) for line in lines]
    # The first line may be a header.
    if colours[1:] and all(colours[1:]):
        return [_with_colour(found) for found in colours if found]
    numbered = [re.fullmatch(r"(\d+)\s*[:,=\s]\s*(\S.*)", line) for line in lines]
    if all(numbered):
        return [(int(found[1]), found[2]) for found in numbered if found]
    return [(None, line) for line in lines]


def _with_colour(found: re.Match[str]) -> tuple[Value, str]:
    before, after = (part.strip(' \t,;:()[]"') for part in (found.string[: found.start()], found.string[found.end() :]))
    name = re.sub(r"^\d+[,;:\s]+(?=\S)", "", after if before.isdecimal() and after else before or after)
    return colour_value(*(bytes.fromhex(found[4]) if found[4] else map(int, found.groups()[:3]))), name


def _split_lists(root: Path) -> dict[str, str] | None:
    """VOC's lists, as each listed stem with its split."""
    folder = root / "ImageSets" / "Segmentation"
    lists = {path: split for path in visible(folder) if (split := split_named(path.stem))} if folder.is_dir() else {}
    listed: dict[str, str] = {}
    for path, split in lists.items():
        for name in map(composed, read_lines(path)):
            if listed.setdefault(name, split) != split:
                raise InputError(f"data.path: '{name}' is listed for both {listed[name]} and {split} in {folder}.")
    return listed or None
