"""Units that a part of each image's path names, and blocks of a video's frames."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import PurePosixPath

from trainables.config import UnitInPath
from trainables.data.names import PEOPLE
from trainables.errors import InputError

# A few stray images may come before the first whose path names a unit.
PATHS_TRIED = 100
NAME_THE_FRAME = r"Give a pattern whose second group is the frame number, such as '([^/]+)/frame_(\d+)'."


def units_in(paths: Sequence[str], unit: UnitInPath, setting: str = "data.unit") -> list[str]:
    parts = [_named_part(path, unit, setting) for path in paths]
    if unit.frames is None:
        return parts
    frames = zip(parts, _frame_numbers(paths, parts, unit.pattern), strict=True)
    return [f"{video} from frame {frame // unit.frames * unit.frames}" for video, frame in frames]


def pattern_of_units(paths: Iterable[str]) -> str | None:
    """Where most paths have a part such as `patient0042`, and several images share one."""
    remaining = iter(paths)
    start = list(islice(remaining, PATHS_TRIED))
    named = re.compile(rf"(?<![a-z])({PEOPLE}|sub|case|lesion|video)[ _-]?\d", re.IGNORECASE)
    if not (first := next(filter(None, map(named.search, start)), None)):
        return None
    pattern = rf"{first[1]}[ _-]?\d+"
    matches = [re.search(pattern, path) for path in (*start, *remaining)]
    units = [found[0] for found in matches if found]
    if not 2 < len(set(units)) < len(units) or 2 * len(units) < len(matches):
        return None
    # A path without such a part is a unit of its own.
    return pattern if all(matches) else rf"{pattern}|^(?!.*{pattern}).*"


def _named_part(path: str, unit: UnitInPath, setting: str) -> str:
    if unit.pattern:
        if (found := unit.pattern.search(path)) and (part := found[min(1, found.re.groups)]):
            return part
        raise InputError(f"{setting}: the image {path} does not match the pattern.")
    folders = path.split("/")[:-1]
    if not unit.folder or abs(unit.folder) > len(folders):
        raise InputError(f"{setting}: the image {path} has no folder at level {unit.folder}.")
    return folders[unit.folder - (unit.folder > 0)]


def _frame_numbers(paths: Sequence[str], videos: Sequence[str], pattern: re.Pattern[str] | None) -> list[int]:
    """The last number counts frames only if a video's names agree in all their other numbers."""
    firsts: dict[str, tuple[str, list[str]]] = {}
    frames = []
    for path, video in zip(paths, videos, strict=True):
        found = pattern.search(path) if pattern and pattern.groups > 1 else None
        if not (numbers := re.findall(r"\d+", (found[2] or "") if found else PurePosixPath(path).stem)):
            raise InputError(f"data.unit.frames: the image {path} has no frame number in its name.")
        first, others = firsts.setdefault(video, (path, numbers[:-1]))
        if others != numbers[:-1]:
            raise InputError(
                f"data.unit.frames: it is unclear which number counts the frames in {first} and {path}. "
                + NAME_THE_FRAME
            )
        frames.append(int(numbers[-1]))
    return frames
