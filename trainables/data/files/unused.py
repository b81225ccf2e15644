"""The files that lie with a data set and were not read. This covers every format, a plug-in's too."""

import os
from collections import defaultdict
from collections.abc import Iterable, Set
from pathlib import Path

from trainables.data.files.listing import entries_below
from trainables.errors import MOST_NAMED


def unused_file_notes(named: Iterable[Path], read: Set[str]) -> list[str]:
    """All of a folder that is `named` counts. Beside a named file, only the folders that something was read from."""
    # A plug-in may read files in its own way.
    if not read:
        return []
    used = {os.path.normpath(path) for path in read}
    roots = [path for path in named if path.is_dir()]
    found = {entry.path for root in roots for entry in entries_below(root)}
    for folder in map(Path, {os.path.dirname(path) for path in used}):  # noqa: PTH120
        if not any(map(folder.is_relative_to, roots)):
            found.update(entry.path for entry in entries_below(folder, descend=False))
    by_kind: dict[str, list[Path]] = defaultdict(list)
    for path in sorted((Path(path) for path in found - used if os.path.normpath(path) not in used), key=str):
        if (kind := _kind(path)) not in (".md files", ".yaml files") and path.name != "fairtrial.schema.json":
            by_kind[kind].append(path)
    kinds = sorted(by_kind, key=lambda kind: -len(by_kind[kind]))
    notes = [_described(kind, by_kind[kind]) for kind in kinds[:MOST_NAMED]]
    others = sum(len(by_kind[kind]) for kind in kinds[MOST_NAMED:])
    return [*notes, f"Not used: {others:,} files of other kinds."] if others else notes


def _kind(path: Path) -> str:
    if not path.exists():
        return "links that lead nowhere"
    return f"{path.suffix.lower()} files" if path.suffix[1:2].isalpha() else "files without an extension"


def _described(kind: str, paths: list[Path]) -> str:
    if len(paths) <= 3:
        return f"Not used: {', '.join(map(str, paths))}{'' if paths[0].exists() else f' ({kind})'}."
    return f"Not used: {len(paths):,} {kind}, from {paths[0]} to {paths[-1]}."
