"""A list of images in columns, which is quick to store and to load. References are made when they are asked for."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod
from pathlib import Path
from pickle import PicklingError
from typing import Any

import numpy as np

from trainables.data.files.cache import mapped
from trainables.data.images.image_list import ImageList
from trainables.data.images.ref import FACTS, Facts, ImageRef

# The fields of an `ImageRef` between its source and its facts.
DETAILS = ImageRef.__match_args__[1:-1]
SUMMARIES = ("digest", "sizes", "grey", "bits_used")

# A file's path. Or else a file of the cache, the place in it, and the shape of the pixels or of the encoded bytes.
Place = str | tuple[str, int, tuple[int, ...]]


class PackedImages(ImageList):
    def __init__(self, images: ImageList, in_cache: Mapping[str, np.ndarray]) -> None:
        """Images that are no files must lie in one of the memory-mapped files `in_cache`."""
        if not all(ref.facts for ref in images.refs):
            raise PicklingError("Some images have not been surveyed.")
        self._places = _places([ref.source for ref in images.refs], in_cache)
        self._details = [[getattr(ref, field) for ref in images.refs] for field in DETAILS]
        self._facts = np.array(images.facts, FACTS)
        self._in_cache: dict[str, np.ndarray] = {}
        vars(self).update({name: getattr(images, name) for name in SUMMARIES if images})

    def __len__(self) -> int:
        return len(self._places)

    def take(self, rows: Sequence[int] | np.ndarray) -> ImageList:
        return super().take(rows) if "refs" in vars(self) else ImageList(map(self._ref, rows))

    @cached_property
    def refs(self) -> list[ImageRef]:  # type: ignore[override]
        return list(map(self._ref, range(len(self))))

    @cached_property
    def facts(self) -> list[Facts]:
        return list(map(Facts._make, self._facts.tolist()))

    def _ref(self, row: int) -> ImageRef:
        fields: list[Any] = [column[row] for column in self._details]
        return ImageRef(self._source(self._places[row]), *fields, facts=Facts._make(self._facts[row].item()))  # type: ignore[misc]

    def _source(self, place: Place) -> Path | memoryview | np.ndarray:
        if isinstance(place, str):
            return Path(place)
        name, start, shape = place
        if name not in self._in_cache:
            self._in_cache[name] = mapped(name)
        content = self._in_cache[name][start : start + prod(shape)]
        return content.reshape(shape) if shape[1:] else content.data


def _places(sources: Sequence[object], in_cache: Mapping[str, np.ndarray]) -> list[Place]:
    spans = sorted((_address(content), len(content), name) for name, content in in_cache.items())
    starts = [start for start, _, _ in spans]

    def place(source: object) -> Place:
        if isinstance(source, Path):
            return str(source)
        content = np.frombuffer(source, np.uint8) if isinstance(source, memoryview) else source
        if spans and isinstance(content, np.ndarray) and content.dtype == np.uint8 and content.flags.c_contiguous:
            start, size, name = spans[bisect_right(starts, address := _address(content)) - 1]
            if start <= address <= start + size - content.size:
                return name, address - start, content.shape
        raise PicklingError("An image lies only in memory.")

    return list(map(place, sources))


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
