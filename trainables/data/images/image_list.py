"""Images in a fixed order, and what holds for all of them."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from trainables.data.images.ref import Facts, ImageRef
from trainables.data.images.survey import survey
from trainables.errors import InputError


class ImageList:
    """Each image is surveyed once, when it is first asked about."""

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
    def facts(self) -> list[Facts]:
        if not all(ref.facts for ref in self.refs) and (problems := survey(self.refs)):
            raise InputError(next(iter(problems.values())))
        return [cast(Facts, ref.facts) for ref in self.refs]

    @property
    def looks(self) -> list[bytes]:
        return [each.look for each in self.facts]

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([(each.height, each.width) for each in self.facts]).reshape(-1, 2)

    @property
    def median_size(self) -> tuple[int, int]:
        height, width = np.median(self.sizes, axis=0)
        return int(height), int(width)

    @cached_property
    def grey(self) -> bool:
        """By what the images show, however they are stored."""
        return all(each.grey for each in self.facts) and not any(ref.tint for ref in self.refs)

    @cached_property
    def bits_used(self) -> int | None:
        """By the brightest pixel of the 16-bit images, if there are any."""
        most = max(each.bits for each in self.facts)
        return None if most < 0 else most

    @cached_property
    def digest(self) -> str:
        parts = (each.content + bytes(ref.tint or ()) for each, ref in zip(self.facts, self.refs, strict=True))
        return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
