"""Images that are not decoded yet."""

import hashlib
import io
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from trainables.errors import InputError
from trainables.files import cache_folder, write_text

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2", ".tga"),
    *(".ppm", ".pgm", ".pnm", ".pbm"),
}
# Pillow reads these only with further packages. As images, they give an error and are not passed over.
IMAGE_SUFFIXES |= {".heic", ".heif", ".jxl", ".dcm"}
QUARTER_TURNS = (5, 6, 7, 8)
# What macOS, Windows and Synology's servers leave behind without a dot in front.
LITTER = {"__macosx", "icon\r", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "@eadir"}
# Above a 200-megapixel camera's. Pillow's own limit is lower, and only warns up to twice its value.
MOST_PIXELS = Image.MAX_IMAGE_PIXELS = 250_000_000


@dataclass(frozen=True, slots=True)
class ImageRef:
    """A file, a file's bytes, an array of 8-bit pixels or an open image. Messages call it `name`."""

    source: Path | memoryview | np.ndarray | Image.Image
    name: str
    # A colour that the image's brightness is shown in.
    tint: tuple[int, int, int] | None = None

    @classmethod
    def file(cls, path: Path) -> "ImageRef":
        return cls(path, str(path))

    @contextmanager
    def open(self) -> Iterator[Image.Image]:
        try:
            if isinstance(self.source, np.ndarray):
                yield Image.fromarray(self.source)
            elif isinstance(self.source, Image.Image):
                yield self.source
            else:
                # Given a file's name, Pillow maps an uncompressed TIFF into memory, and scrambles it if it is turned.
                file = self.source.open("rb") if isinstance(self.source, Path) else io.BytesIO(self.source)
                with file, Image.open(file) as image:
                    if image.width * image.height > MOST_PIXELS:
                        raise Image.DecompressionBombError
                    yield image
        except UnidentifiedImageError:
            refuse_lfs_pointer(self.source, self.name)
            raise InputError(f"{self.name} is not a readable image.") from None
        except Image.DecompressionBombError:
            raise InputError(f"{self.name} has over {MOST_PIXELS:,} pixels, the limit. Scale it down.") from None
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise InputError(f"{self.name} cannot be read: {error}") from None

    def inspect(self) -> tuple[bytes, tuple[int, int], bool]:
        """The content's hash, the height and width as shown, and whether the image is grey. All without the tint."""
        if isinstance(self.source, np.ndarray | Image.Image):
            pixels = np.asarray(self.source)
            return hashlib.sha256(pixels.tobytes()).digest(), (pixels.shape[0], pixels.shape[1]), pixels.ndim == 2
        with self.open() as image:
            content = self.source.read_bytes() if isinstance(self.source, Path) else self.source
            size = (image.height, image.width)
            if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS:
                size = (image.width, image.height)
            grey = image.mode != "P" and Image.getmodebase(image.mode) == "L"
            return hashlib.sha256(content).digest(), size, grey


class ImageList:
    """Images in a fixed order. Their content is read once, when first asked about."""

    def __init__(self, refs: Iterable[ImageRef]) -> None:
        self.refs = list(refs)

    @classmethod
    def of_files(cls, paths: Iterable[Path]) -> "ImageList":
        return cls(map(ImageRef.file, paths))

    def __len__(self) -> int:
        return len(self.refs)

    def take(self, rows: Sequence[int] | np.ndarray) -> "ImageList":
        return ImageList(self.refs[row] for row in rows)

    @cached_property
    def _inspected(self) -> list[tuple[bytes, tuple[int, int], bool]]:
        return [ref.inspect() for ref in self.refs]

    @property
    def hashes(self) -> list[bytes]:
        return [content_hash for content_hash, _, _ in self._inspected]

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([size for _, size, _ in self._inspected]).reshape(-1, 2)

    @cached_property
    def grey(self) -> bool:
        """By what the images show, however they are stored. Remembered, since it may take decoding them all."""
        known = cache_folder() / "grey" / self.digest
        coloured = (ref for ref, (_, _, grey) in zip(self.refs, self._inspected, strict=True) if not grey)
        if not known.exists() and not any(ref.tint for ref in self.refs) and all(map(_looks_grey, coloured)):
            write_text(known, "")
        return known.exists()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(
            b"".join(own + bytes(ref.tint or ()) for own, ref in zip(self.hashes, self.refs, strict=True))
        ).hexdigest()[:16]


def _looks_grey(ref: ImageRef) -> bool:
    with ref.open() as image:
        pixels = np.asarray(image.convert("RGB"))
    return bool((pixels == pixels[..., :1]).all())


def refuse_lfs_pointer(source: object, name: str) -> None:
    if isinstance(source, Path) and source.stat().st_size < 1024 and b"git-lfs" in source.read_bytes():
        raise InputError(f"{name} is a Git LFS pointer, and not the file itself. Run `git lfs pull`.")


def composed(name: str) -> str:
    """macOS stores accents as separate characters, which would make two classes of one name."""
    return unicodedata.normalize("NFC", name)


def visible(folder: Path) -> list[Path]:
    """A folder's entries in a fixed order, without what operating systems and notebooks leave behind."""
    entries = (entry for entry in folder.iterdir() if entry.name[0] != "." and entry.name.lower() not in LITTER)
    return sorted(entries, key=lambda entry: composed(entry.name))


def image_files(folder: Path) -> list[Path]:
    """The images in `folder` and below it."""
    found = []
    for entry in visible(folder):
        if entry.is_dir():
            found += image_files(entry)
        elif entry.suffix.lower() in IMAGE_SUFFIXES:
            found.append(entry)
    return found


def by_stem(paths: Iterable[Path], root: Path) -> dict[str, Path]:
    """By their path from `root`, without the extension."""
    found: dict[str, Path] = {}
    for path in paths:
        if (other := found.setdefault(composed(path.relative_to(root).with_suffix("").as_posix()), path)) != path:
            raise InputError(f"data.path: {other} and {path.name} differ only in their extension. Remove one.")
    return found
