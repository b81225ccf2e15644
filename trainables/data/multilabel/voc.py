"""PASCAL VOC, and other sets in its layout with their own classes."""

from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from trainables.data.listing import by_stem, composed, image_files, visible
from trainables.data.multilabel.source import Annotation, MultilabelDataSettings, Source
from trainables.data.tables import read_lines
from trainables.errors import InputError
from trainables.validation import existing_folder, existing_path


def read_voc(settings: MultilabelDataSettings) -> Source:
    root = _find_root(existing_folder(settings.path, "data.path"), settings.year)
    images = by_stem(image_files(existing_folder(root / "JPEGImages", "data.path")), root / "JPEGImages")
    lists, notes = _split_lists(root, settings.train_list), []
    if "test" in lists and not any(_xml(root, name).exists() for name in lists["test"]):
        notes.append(f"The {len(lists.pop('test'))} test images have no annotations, so they are not used.")
    listed = Counter(name for names in lists.values() for name in names)
    for name, count in listed.items():
        if count > 1:
            raise InputError(f"data.path: the image '{name}' is listed {count} times in {root / 'ImageSets/Main'}.")
        if composed(name) not in images:
            raise InputError(f"data.path: {root / 'JPEGImages'} has no image called '{name}'.")
    return Source(
        {
            split: [_annotation(_xml(root, name), images[composed(name)]) for name in names]
            for split, names in lists.items()
        },
        notes,
    )


def _find_root(path: Path, year: int | None) -> Path:
    folders = [path, *sorted(path.glob("VOC*")), *sorted(path.glob("VOCdevkit/VOC*"))]
    roots = [folder for folder in folders if (folder / "Annotations").is_dir()]
    roots = [root for root in roots if year is None or root == path or root.name == f"VOC{year}"]
    if not roots:
        raise InputError(f"data.path: found no VOC{year or ''} folder with Annotations and JPEGImages in {path}.")
    if len(roots) > 1:
        raise InputError(f"data.year: {path} holds {' and '.join(root.name for root in roots)}. Say which year to use.")
    return roots[0]


def _split_lists(root: Path, train_list: str) -> dict[str, list[str]]:
    folder = root / "ImageSets" / "Main"
    if not folder.is_dir():
        return {"train": [path.stem for path in visible(root / "Annotations") if path.suffix == ".xml"]}
    files = {"train": "train", "validation": "val", "test": "test"}
    if train_list == "trainval" or not (folder / "train.txt").exists():
        files = {"train": "trainval", "test": "test"}
    existing_path(folder / f"{files['train']}.txt", "data.path")
    lists = {}
    for split, name in files.items():
        if (folder / f"{name}.txt").exists() and (names := read_lines(folder / f"{name}.txt")):
            lists[split] = names
    return lists


def _xml(root: Path, name: str) -> Path:
    return root / "Annotations" / f"{name}.xml"


def _annotation(path: Path, image: Path) -> Annotation:
    try:
        objects = ElementTree.parse(path).getroot().findall("object")
    except (ElementTree.ParseError, OSError, ValueError) as error:
        raise InputError(f"data.path: {path} cannot be read: {error}") from None
    clear: set[str] = set()
    difficult: set[str] = set()
    for each in objects:
        name, mark = composed(each.findtext("name", "").strip()), each.findtext("difficult", "").strip().lower()
        if not name:
            raise InputError(f"data.path: {path} has an object without a name.")
        (difficult if mark in ("1", "true") else clear).add(name)
    return Annotation(image, clear, difficult - clear)
