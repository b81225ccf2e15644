"""A table of people's images, or of their folders of frames."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import cast

from trainables.data.intake import intake
from trainables.data.names import one_spelling, unknown_among
from trainables.data.reid.layouts import PARTS, frames_in
from trainables.data.reid.source import ReidDataSettings, Sighting, Source
from trainables.data.tables.discovery import read_tables
from trainables.data.tables.locating import IMAGE_COLUMNS, Finder, image_column, located_images
from trainables.data.tables.rows import matching, split_columns, with_splits, without_excluded
from trainables.data.tables.units import ask_for_unit, lies_within, plain_unit_columns, unit_columns, units_of
from trainables.validation import existing_path

SPLIT_NAMES = {"training": "train"} | {part: part for part in PARTS}


def read_reid_table(settings: ReidDataSettings) -> Source:
    expected = ["identity", *IMAGE_COLUMNS, (settings.image_column or "path").lower()]
    table, finder = read_tables(existing_path(settings.path, "data.path"), expected), Finder(settings, folders_too=True)
    image, identity = image_column(table, settings, finder), table.find("identity", "path")
    table = without_excluded(table, settings)
    unknown = matching(table.columns[identity], unknown_among(set(table.columns[identity]), settings.unknown))
    intake().leave_out(unknown.sum(), "rows whose identity is unknown")
    table = table.take(~unknown)
    table = with_splits(table, split_columns(table, settings, [image, identity], False), settings, SPLIT_NAMES)
    free, people = (
        table.columns.keys() - {image, identity, *unit_columns(table, settings)},
        table.columns[identity].tolist(),
    )
    # Each identity stays whole anyway.
    wider = [
        name
        for name in plain_unit_columns(table, free, settings)
        if not lies_within(table.columns[name].tolist(), people)
    ]
    ask_for_unit(table, wider, settings, makes_splits=True)
    paths = [cast(Path, ref.source) for ref in located_images(table, image, finder)]
    video, units = any(map(Path.is_dir, paths[:20])), units_of(table, settings)
    clothes = next((name for name in ("outfit", "clothes") if name in table.columns), "")
    identities = one_spelling(Counter(table.columns[identity]), "identities", settings)
    cameras: dict[str, int] = {}
    parts: dict[str, list[Sighting]] = defaultdict(list)
    for row, path in enumerate(paths):
        cells = {name: table.columns[name][row] for name in (identity, "camera", clothes) if name in table.columns}
        for name in (name for name, cell in cells.items() if not cell):
            table.fault(row, f"the '{name}' cell is empty.")
        if (part := table.splits[row] or "train") not in PARTS:
            table.fault(row, f"the {part} split must say which rows are query and which gallery.")
        if path.exists() and path.is_dir() != video:
            table.fault(row, "a table lists either image files or folders of frames, not both.")
        camera = cameras.setdefault(cells["camera"], len(cameras)) if "camera" in cells else None
        frames = frames_in(path) if path.is_dir() else [path]
        parts[part].append(Sighting(frames, identities[cells[identity]], camera, cells.get(clothes), units[row]))
    if seen := {each.identity for each in parts["train"]} & {each.identity for each in parts["query"]}:
        intake().note(f"{len(seen)} query identities are also in training.", caveat=True)
    return Source(parts["train"], parts["query"], parts["gallery"], video)
