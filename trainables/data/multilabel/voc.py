"""PASCAL VOC, and other sets in its layout with their own classes."""

from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

from trainables.data.files.listing import by_stem, composed, image_files, visible
from trainables.data.files.text import read_bytes, read_lines
from trainables.data.intake import intake
from trainables.data.multilabel.source import Annotation, MultilabelDataSettings, Source
from trainables.data.splitting.own import skip_or_refuse
from trainables.errors import InputError
from trainables.validation import existing_folder, existing_path


def read_voc(settings: MultilabelDataSettings) -> Source:
    root = _find_root(existing_folder(settings.path, "data.path"), settings.year)
    images = by_stem(image_files(existing_folder(root / "JPEGImages", "data.path")), root / "JPEGImages")
    lists = _split_lists(root, settings.train_list)
    if "test" in lists and not any(_xml(root, name).exists() for name in lists["test"]):
        intake().leave_out(len(lists.pop("test")), "test images that have no annotations")
    listed = Counter(name for names in lists.values() for name in names)
    for name, count in listed.items():
        if count > 1:
            intake().fault(f"'{name}' is listed {count} times.", f"of the images in {root / 'ImageSets/Main'} repeat:")
        images.setdefault(composed(name), root / "JPEGImages" / f"{name}.jpg")
    splits, problems = defaultdict(list), []
    for split, name in ((split, name) for split, names in lists.items() for name in names):
        try:
            splits[split].append(_annotation(_xml(root, name), images[composed(name)]))
        except InputError as error:
            problems.append(str(error))
    skip_or_refuse(problems, "annotations", settings.skip_unreadable)
    return Source(dict(splits), [])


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
        objects = ElementTree.fromstring(read_bytes(path)).findall("object")
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from None
    clear: set[str] = set()
    difficult: set[str] = set()
    for each in objects:
        name, mark = composed(each.findtext("name", "").strip()), each.findtext("difficult", "").strip().lower()
        if not name:
            raise InputError(f"{path} has an object without a name.")
        (difficult if mark in ("1", "true") else clear).add(name)
    return Annotation(image, clear, difficult - clear)
