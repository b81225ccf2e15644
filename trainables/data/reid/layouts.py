"""The public re-identification sets as they are distributed."""

import re
from collections.abc import Iterator
from pathlib import Path

from trainables.data.files.listing import image_files, visible
from trainables.data.files.text import read_text
from trainables.data.intake import intake
from trainables.data.reid.source import PROTOCOLS, ReidDataSettings, Sighting, Source
from trainables.errors import InputError
from trainables.metrics.ranking import RetrievalProtocol
from trainables.validation import existing_folder, existing_path

PARTS = ("train", "query", "gallery")
PRCC_CAMERAS = "ABC"


def read_vc_clothes(settings: ReidDataSettings) -> Source:
    root = _root(settings, "VC-Clothes")
    parts = _named(root, PARTS, r"(?P<identity>\d+)-(?P<camera>\d+)-(?P<clothes>\d+)-", "0001-02-01-05.jpg")
    # Its authors score pairs of cameras by the general rule, which differs from masking by outfit.
    by_cameras = {
        "_same_clothes": RetrievalProtocol(cameras=(2, 3)),
        "_clothes_changing": RetrievalProtocol(cameras=(3, 4)),
    }
    return Source(*parts, protocols=PROTOCOLS | by_cameras)


def read_ltcc(settings: ReidDataSettings) -> Source:
    pattern = r"(?P<identity>\d+)_(?P<clothes>\d+)_c(?P<camera>\d+)"
    return Source(*_named(_root(settings, "LTCC_ReID"), ("train", "query", "test"), pattern, "001_1_c5_015841.png"))


def read_celeb_reid(settings: ReidDataSettings) -> Source:
    return Source(*_named(_root(settings, "Celeb-reID"), PARTS, r"(?P<identity>\d+)_\d+_", "1_15_0.jpg"))


def read_market1501(settings: ReidDataSettings) -> Source:
    root, folders = _root(settings, "Market-1501-v15.09.15"), ("bounding_box_train", "query", "bounding_box_test")
    parts = _named(root, folders, r"(?P<identity>-1|\d+)_c(?P<camera>\d)s", "0002_c1s1_000451_03.jpg")
    junk = sum(each.identity == "-1" for part in parts for each in part)
    train, query, gallery = ([each for each in part if each.identity != "-1"] for part in parts)
    intake().leave_out(junk, "junk images, whose identity is -1")
    return Source(train, query, gallery)


def read_prcc(settings: ReidDataSettings) -> Source:
    root = _root(settings, "prcc/rgb", "rgb")

    def sightings(folder: Path, camera: str | None = None) -> Iterator[Sighting]:
        for person in filter(Path.is_dir, visible(existing_folder(folder, "data.path"))):
            for path in image_files(person):
                letter = camera or path.name[0]
                if letter not in PRCC_CAMERAS:
                    raise InputError(f"data.path: the name of {path} does not start with its camera, A, B or C.")
                yield Sighting([path], person.name, PRCC_CAMERAS.index(letter), "changed" if letter == "C" else "first")

    def divide(everyone: list[Sighting]) -> tuple[list[Sighting], list[Sighting]]:
        return [each for each in everyone if each.camera != 0], [each for each in everyone if each.camera == 0]

    query, gallery = divide([each for camera in PRCC_CAMERAS for each in sightings(root / "test" / camera, camera)])
    notes = ["PRCC's val folder shows the training identities, so it is not used."]
    return Source(list(sightings(root / "train")), query, gallery, divide=divide, notes=notes)


def read_ccvid(settings: ReidDataSettings) -> Source:
    root = _root(settings, "CCVID")

    def tracklets(listing: Path) -> Iterator[Sighting]:
        for number, line in enumerate(read_text(existing_path(listing, "data.path")).splitlines(), start=1):
            if not line.strip():
                continue
            if not (found := re.fullmatch(r"(\S+_(\d+))\s+(\S+)\s+(\S+)", line.strip().replace("\\", "/"))):
                raise InputError(f"{listing}, line {number}: expected a folder, an identity and a clothes label.")
            folder, camera, identity, clothes = found.groups()
            # The third session was filmed with other cameras.
            offset = 12 if folder.startswith("session3") else 0
            yield Sighting(
                frames_in(existing_folder(root / folder, "data.path")), identity, int(camera) + offset, clothes
            )

    train, query, gallery = (list(tracklets(root / f"{part}.txt")) for part in PARTS)
    return Source(train, query, gallery, video=True)


def _root(settings: ReidDataSettings, *usual: str) -> Path:
    """The path may name the set's own folder or the one above it."""
    path = existing_folder(settings.path, "data.path")
    return next((path / name for name in usual if (path / name).is_dir()), path)


def _named(
    root: Path, folders: tuple[str, str, str], pattern: str, example: str
) -> tuple[list[Sighting], list[Sighting], list[Sighting]]:
    def sightings(folder: str) -> Iterator[Sighting]:
        for path in frames_in(existing_folder(root / folder, "data.path")):
            if not (found := re.match(pattern, path.name)):
                raise InputError(f"data.path: {path} is not named in the manner of {example}.")
            fields = {name: int(text) for name, text in found.groupdict().items()}
            clothes = str(fields["clothes"]) if "clothes" in fields else None
            yield Sighting([path], str(fields["identity"]), fields.get("camera"), clothes)

    train, query, gallery = (list(sightings(folder)) for folder in folders)
    return train, query, gallery


def frames_in(folder: Path) -> list[Path]:
    """In the order of the numbers in their names, so that frame 10 follows frame 9."""
    if not (paths := image_files(folder)):
        raise InputError(f"data.path: {folder} holds no image.")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(path)))
