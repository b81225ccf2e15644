"""Images that are not decoded yet."""

import hashlib
import io
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from trainables.errors import InputError, UnreachableError
from trainables.pictures import spread
from trainables.storage.files import cache_folder, write_text

IMAGES_FOR_DEPTH = 100
QUARTER_TURNS = (5, 6, 7, 8)
# Above a 200-megapixel camera's. Pillow's own limit is lower, and only warns up to twice its value.
MOST_PIXELS = 250_000_000


class _PixelLimit:
    """Pillow's limit is a global. It is ours while any thread has one of our images open, and the user's otherwise."""

    def __init__(self) -> None:
        self.lock, self.open_images = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.open_images:
                self.users_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS
            self.open_images += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.open_images -= 1
            if not self.open_images:
                Image.MAX_IMAGE_PIXELS = self.users_limit


_pixel_limit = _PixelLimit()


@dataclass(frozen=True, slots=True)
class ImageRef:
    """A file, a file's bytes, an array of 8-bit pixels or an open image. Messages call it `name`."""

    source: Path | memoryview | np.ndarray | Image.Image
    name: str
    # A colour that the image's brightness is shown in.
    tint: tuple[int, int, int] | None = None
    # What a table of predictions calls it, where that is not its file's path: a table's cell, or a row's number.
    item: str | int | None = None
    # From the columns that `data.unit` and `data.group_column` name. "" is unknown.
    unit: str | None = None
    groups: Mapping[str, str] | None = None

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
                with file, _pixel_limit, Image.open(file) as image:
                    if image.width * image.height > MOST_PIXELS:
                        raise Image.DecompressionBombError
                    yield image
        except UnidentifiedImageError:
            refuse_lfs_pointer(self.source, self.name)
            raise InputError(f"{self.name} is not a readable image.") from None
        except Image.DecompressionBombError:
            raise InputError(f"{self.name} has over {MOST_PIXELS:,} pixels, the limit. Scale it down.") from None
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            # Pillow's own complaints about a file's content have no error number.
            fault = UnreachableError if getattr(error, "errno", None) else InputError
            raise fault(f"{self.name} cannot be read: {error}") from None

    def inspect(self) -> tuple[bytes, tuple[int, int], str]:
        """The content's hash, the height and width as shown, and Pillow's mode. All without the tint."""
        if isinstance(self.source, np.ndarray | Image.Image):
            pixels = np.asarray(self.source)
            return (
                hashlib.sha256(pixels.tobytes()).digest(),
                (pixels.shape[0], pixels.shape[1]),
                "L" if pixels.ndim == 2 else "RGB",
            )
        with self.open() as image:
            content = self.source.read_bytes() if isinstance(self.source, Path) else self.source
            size = (image.height, image.width)
            if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS:
                size = (image.width, image.height)
            return hashlib.sha256(content).digest(), size, image.mode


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
    def _inspected(self) -> list[tuple[bytes, tuple[int, int], str]]:
        return [ref.inspect() for ref in self.refs]

    @property
    def hashes(self) -> list[bytes]:
        return [content_hash for content_hash, _, _ in self._inspected]

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([size for _, size, _ in self._inspected]).reshape(-1, 2)

    @property
    def median_size(self) -> tuple[int, int]:
        height, width = np.median(self.sizes, axis=0)
        return int(height), int(width)

    @cached_property
    def grey(self) -> bool:
        """By what the images show, however they are stored. Remembered, since it may take decoding them all."""
        known = cache_folder() / "grey" / self.digest
        coloured = self._with_mode(lambda mode: mode == "P" or Image.getmodebase(mode) != "L")
        if not known.exists() and not any(ref.tint for ref in self.refs) and all(map(_looks_grey, coloured)):
            write_text(known, "")
        return known.exists()

    @cached_property
    def bits_used(self) -> int | None:
        """By the brightest pixel in a sample of the 16-bit images, if there are any."""
        deep, brightest = self._with_mode(lambda mode: mode.startswith("I;16")), 0
        for row in spread(len(deep), IMAGES_FOR_DEPTH):
            with deep[row].open() as image:
                brightest = max(brightest, int(np.asarray(image).max()))
        return brightest.bit_length() if deep else None

    def _with_mode(self, wanted: Callable[[str], bool]) -> list[ImageRef]:
        return [ref for ref, (_, _, mode) in zip(self.refs, self._inspected, strict=True) if wanted(mode)]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(
            b"".join(
                content_hash + bytes(ref.tint or ()) for content_hash, ref in zip(self.hashes, self.refs, strict=True)
            )
        ).hexdigest()[:16]


def _looks_grey(ref: ImageRef) -> bool:
    with ref.open() as image:
        pixels = np.asarray(image.convert("RGB"))
    return bool((pixels == pixels[..., :1]).all())


def refuse_lfs_pointer(source: object, name: str) -> None:
    if isinstance(source, Path) and source.stat().st_size < 1024 and b"git-lfs" in source.read_bytes():
        raise InputError(f"{name} is a Git LFS pointer, and not the file itself. Run `git lfs pull`.")
