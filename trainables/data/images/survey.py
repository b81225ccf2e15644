"""Reading every image once: to hash it, to find its copies, and to know that it decodes."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ImageOps

from trainables.data.files.cache import cached_array, is_cached
from trainables.data.files.threads import in_threads
from trainables.data.images.ref import FACTS, Facts, ImageRef
from trainables.data.intake import DataChangedError, intake
from trainables.errors import InputError
from trainables.storage.files import cache_folder

# Raise this when the facts change their meaning.
SURVEY_VERSION = 2

Shown = tuple[bytes, int, int, bool, int]
UNREADABLE: Shown = (bytes(16), 0, 0, False, -1)


def survey(refs: Sequence[ImageRef]) -> dict[int, str]:
    """Give each image its `facts`. Returns what is wrong with those that get none, by their positions."""
    problems, encoded = {}, {}
    waiting = [row for row, ref in enumerate(refs) if not ref.facts]
    files = [row for row in waiting if isinstance(refs[row].source, Path)]
    for row, found in zip(files, intake().hashes([str(refs[row].source) for row in files]), strict=True):
        if isinstance(found, OSError):
            problems[row] = refs[row].why_unreachable(found)
        else:
            encoded[row] = found
    for row in waiting:
        if isinstance(source := refs[row].source, memoryview):
            encoded[row] = hashlib.sha256(source).digest()
        elif not isinstance(source, Path):
            refs[row].facts = _facts_of_pixels(refs[row])
    stored = _surveyed([refs[row] for row in encoded], list(encoded.values())).tolist() if encoded else []
    for row, facts in zip(encoded, map(Facts._make, stored), strict=True):
        refs[row].facts = facts
        if not facts.height:
            try:
                # An image that failed is tried again, for its message.
                refs[row].facts = Facts(facts.content, *_decoded(refs[row]))
                intake().watched = None
            except InputError as error:
                refs[row].facts, problems[row] = None, str(error)
    return dict(sorted(problems.items()))


def _surveyed(refs: list[ImageRef], contents: list[bytes]) -> np.ndarray:
    """Only images that no earlier survey of this data set has seen are decoded."""
    log, name = intake(), f"surveys/{SURVEY_VERSION}-{hashlib.sha256(b''.join(contents)).hexdigest()[:32]}"

    def decode_new() -> np.ndarray:
        earlier = (each for each in log.surveys if each.startswith(f"surveys/{SURVEY_VERSION}-"))
        arrays = (np.load(cache_folder() / f"{each}.npy") for each in earlier if is_cached(f"{each}.npy"))
        known = {facts[0]: facts for array in arrays for facts in array.tolist()}
        new = {content: ref for content, ref in zip(contents, refs, strict=True) if content not in known}
        # With facts, opening an image checks its bytes.
        checked = [ImageRef(ref.source, ref.name, facts=Facts(content, *UNREADABLE)) for content, ref in new.items()]
        for content, shown in zip(new, in_threads(_decoded_or_unreadable, checked, "Checking"), strict=True):
            known[content] = (content, *shown)
        return np.array([known[content] for content in contents], FACTS)

    found = cached_array(name, decode_new)
    if name not in log.surveys:
        log.surveys.append(name)
    return found


def _facts_of_pixels(ref: ImageRef) -> Facts:
    pixels = np.ascontiguousarray(ref.source)
    content = hashlib.sha256(pixels.data)
    shown = _shown(pixels, hashed=content) if isinstance(ref.source, np.ndarray) else _decoded(ref)
    return Facts(content.digest(), *shown)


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


def _shown(pixels: np.ndarray, bits: int = -1, hashed: "hashlib._Hash | None" = None) -> Shown:
    """`hashed` is the hash of these pixels, if it is at hand."""
    (height, width), size = pixels.shape[:2], pixels.size
    if pixels.ndim == 3 and pixels.shape[2] == 4 and (pixels[..., 3] == 255).all():
        pixels = pixels[..., :3]
    # The middle row settles most colour images.
    grey = pixels.ndim == 2 or all((part[..., :3] == part[..., :1]).all() for part in (pixels[height // 2], pixels))
    if grey and pixels.ndim == 3 and pixels.shape[2] < 4:
        pixels = pixels[..., 0]
    look = hashed.copy() if hashed and pixels.size == size else hashlib.sha256(np.ascontiguousarray(pixels).data)
    look.update(width.to_bytes(4))
    return look.digest()[:16], height, width, grey, bits
