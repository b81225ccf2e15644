"""One image that is not decoded yet."""

import hashlib
import io
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from trainables.data.intake import DataChangedError
from trainables.errors import InputError, UnreachableError

# Above a 200-megapixel camera's. Pillow's own limit is lower, and only warns up to twice its value.
MOST_PIXELS = 250_000_000

register_heif_opener()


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


class Facts(NamedTuple):
    """What a survey has found out about an image, without its tint."""

    # The hash of the file.
    content: bytes
    # Equal for images that show the same pixels, however they are stored.
    look: bytes
    # As shown, so after any rotation.
    height: int
    width: int
    grey: bool
    # What the brightest pixel of a 16-bit image needs. 32 for a 32-bit image, and -1 for any other.
    bits: int


FACTS = np.dtype(list(zip(Facts._fields, ("V32", "V16", "i4", "i4", "?", "i1"), strict=True)))


@dataclass(slots=True, eq=False)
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
    # Its values in all the columns that could be groups. Hold-outs follow their shares, whichever are audited.
    traits: tuple[str, ...] = ()
    # The path that a Parquet file keeps beside the image's bytes.
    stored_path: str | None = None
    facts: Facts | None = None

    @classmethod
    def file(cls, path: Path) -> "ImageRef":
        return cls(path, str(path))

    @contextmanager
    def open(self) -> Iterator[Image.Image]:
        if isinstance(self.source, np.ndarray | Image.Image):
            yield Image.fromarray(self.source) if isinstance(self.source, np.ndarray) else self.source
            return
        content = self._content()
        try:
            with _pixel_limit, Image.open(io.BytesIO(content)) as image:
                if image.width * image.height > MOST_PIXELS:
                    raise Image.DecompressionBombError
                yield image
        except UnidentifiedImageError:
            refuse_lfs_pointer(self.source, self.name)
            advice = " It is DICOM: export it as a 16-bit PNG." if content[128:132] == b"DICM" else ""
            raise InputError(f"{self.name} is not a readable image.{advice}") from None
        except Image.DecompressionBombError:
            raise InputError(f"{self.name} has over {MOST_PIXELS:,} pixels, the limit. Scale it down.") from None
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise InputError(f"{self.name} cannot be read: {error}") from None

    def _content(self) -> bytes | memoryview:
        """Checked against the survey, so that nothing is decoded from other bytes than the fingerprint names."""
        assert isinstance(self.source, Path | memoryview)
        try:
            content = self.source.read_bytes() if isinstance(self.source, Path) else self.source
        except OSError as error:
            raise UnreachableError(self.why_unreachable(error)) from None
        if self.facts and hashlib.sha256(content).digest() != self.facts.content:
            raise DataChangedError.of(self.name)
        return content

    def why_unreachable(self, error: OSError) -> str:
        if not isinstance(error, FileNotFoundError):
            return f"{self.name} cannot be read: {error.strerror}."
        is_link = isinstance(self.source, Path) and self.source.is_symlink()
        return f"{self.name} {'is a link that leads nowhere' if is_link else 'does not exist'}."


def refuse_lfs_pointer(source: object, name: str) -> None:
    if isinstance(source, Path) and source.stat().st_size < 1024 and b"git-lfs" in source.read_bytes():
        raise InputError(f"{name} is a Git LFS pointer, and not the file itself. Run `git lfs pull`.")
