"""Reading every image once: to hash it, to find its copies, and to know that it decodes."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image, ImageOps

from trainables.data.files.cache import cached_array
from trainables.data.files.progress import with_progress
from trainables.data.images.ref import Facts, ImageRef
from trainables.data.intake import DataChangedError, intake
from trainables.errors import InputError

# Raise this when the facts change their meaning.
SURVEY_VERSION = 1
STORED = np.dtype([("look", "V16"), ("height", "i4"), ("width", "i4"), ("grey", "?"), ("bits", "i1")])
IMAGES_PER_TASK = 32
# On smaller files, threads spend more time waiting for each other than decoding.
BYTES_WORTH_THREADS = 4096

Result = TypeVar("Result")
Shown = tuple[bytes, int, int, bool, int]
UNREADABLE: Shown = (bytes(16), 0, 0, False, -1)


def survey(refs: Sequence[ImageRef]) -> dict[int, str]:
    """Give each image its `facts`. Returns what is wrong with those that get none, by their positions."""
    log, problems = intake(), {}
    encoded: dict[int, bytes] = {}
    total_bytes = 0
    for row, ref in enumerate(with_progress(refs, len(refs), "Reading")):
        if ref.facts:
            continue
        if isinstance(ref.source, np.ndarray | Image.Image):
            pixels = np.asarray(ref.source)
            shown = _shown(pixels) if isinstance(ref.source, np.ndarray) else _decoded(ref)
            ref.facts = Facts(hashlib.sha256(pixels.tobytes()).digest(), *shown)
        elif isinstance(ref.source, Path):
            try:
                total_bytes += len(log.read(ref.source))
                encoded[row] = log.files[str(ref.source)][1]
            except OSError as error:
                problems[row] = ref.why_unreachable(error)
        else:
            total_bytes += len(ref.source)
            encoded[row] = hashlib.sha256(ref.source).digest()
    if not encoded:
        return problems
    for row, content in encoded.items():
        # From here on, opening it checks its bytes.
        refs[row].facts = Facts(content, *UNREADABLE)

    def decode_all() -> np.ndarray:
        threads = torch.get_num_threads() if total_bytes > BYTES_WORTH_THREADS * len(encoded) else 1
        found = in_threads(_decoded_or_unreadable, [refs[row] for row in encoded], threads, "Checking")
        return np.array(list(found), STORED)

    key = hashlib.sha256(b"".join(encoded.values())).hexdigest()[:32]
    stored = cached_array(f"surveys/{SURVEY_VERSION}-{key}", decode_all).tolist()
    for (row, content), shown in zip(encoded.items(), stored, strict=True):
        try:
            # An image that failed is tried again, for its message.
            refs[row].facts = Facts(content, *(_decoded(refs[row]) if shown == UNREADABLE else shown))
        except InputError as error:
            refs[row].facts, problems[row] = None, str(error)
    return dict(sorted(problems.items()))


def in_threads(
    work: Callable[[ImageRef], Result], refs: Sequence[ImageRef], threads: int, doing: str
) -> Iterator[Result]:
    chunks = (refs[start : start + IMAGES_PER_TASK] for start in range(0, len(refs), IMAGES_PER_TASK))
    with ThreadPoolExecutor(threads) as pool:
        results = chain.from_iterable(pool.map(lambda chunk: list(map(work, chunk)), chunks))
        yield from with_progress(results, len(refs), doing)


def _decoded_or_unreadable(ref: ImageRef) -> Shown:
    try:
        return _decoded(ref)
    except DataChangedError:
        raise
    except InputError:
        return UNREADABLE


def _decoded(ref: ImageRef) -> Shown:
    with ref.open() as stored:
        # Rotation happens in place, so a Pillow image that belongs to the caller is copied first.
        image = stored.copy() if stored is ref.source else stored
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            pixels = np.asarray(image)
            if image.mode.startswith("I;16"):
                return _shown(pixels, int(pixels.max()).bit_length())
            return _shown(pixels, -1 if stored.format == "PPM" else 32)
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB"
        return _shown(np.asarray(image if image.mode == mode else image.convert(mode)))


def _shown(pixels: np.ndarray, bits: int = -1) -> Shown:
    height, width = pixels.shape[:2]
    if pixels.ndim == 3 and pixels.shape[2] == 4 and (pixels[..., 3] == 255).all():
        pixels = pixels[..., :3]
    # The middle row settles most colour images.
    grey = pixels.ndim == 2 or all((part[..., :3] == part[..., :1]).all() for part in (pixels[height // 2], pixels))
    if grey and pixels.ndim == 3 and pixels.shape[2] < 4:
        pixels = pixels[..., 0]
    look = hashlib.sha256(np.ascontiguousarray(pixels).data)
    look.update(width.to_bytes(4))
    return look.digest()[:16], height, width, grey, bits
