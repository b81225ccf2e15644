"""Tables with several labels an image: listed in one cell, or as a 0/1 column for each class."""

import re
from collections import defaultdict
from pathlib import Path

from trainables.data.items import Columns
from trainables.data.multilabel.source import Annotation, MultilabelDataSettings, Source
from trainables.data.tables import Row, read_table, refuse_repeated_files
from trainables.validation import existing_path

LIST_COLUMNS = ("labels", "label")
MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "-1": False, "false": False}


def read_multilabel_table(settings: MultilabelDataSettings) -> Source:
    image = settings.image_column.lower()
    named = [name.lower() for name in settings.label_columns or ()]
    rows = read_table(existing_path(settings.path, "data.path"), [image, *named])
    refuse_repeated_files(rows, image)
    header = [name for name in rows[0].cells if name]
    listing = None if named else next((name for name in LIST_COLUMNS if name in header), None)
    # Beside a column for each class, one called `group` that holds 0 and 1 is a class too.
    is_class = not listing and settings.group_column == "group" and (not named or "group" in named)
    if is_class and all(row.cells.get("group", "0").lower() in MARKS for row in rows):
        settings = settings.model_copy(update={"group_column": None})
    described = Columns.of(settings, header, rows[0].table)
    others = [name for name in header if name not in (image, "split", *described.names)]
    columns = [listing] if listing else named or others

    by_split: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_split[row.split()].append(row)
    notes = []
    if "test" in by_split and not any(row.cells.get(column) for row in by_split["test"] for column in columns):
        notes.append(f"The {len(by_split.pop('test'))} test rows have no labels, so they are not used.")

    def labels(row: Row) -> set[str]:
        if listing:
            return {
                name.strip() for name in re.split(f"[{re.escape(settings.label_separators)}]", row.cells[listing])
            } - {""}
        return {column for column in columns if _marked(row, column)}

    def annotation(row: Row) -> Annotation:
        ref = row.image(image, described)
        return Annotation(Path(ref.name), labels(row), image=ref)

    return Source({split: [*map(annotation, members)] for split, members in by_split.items()}, notes)


def _marked(row: Row, column: str) -> bool:
    if (mark := row.cells[column].lower()) not in MARKS:
        raise row.problem(
            f"the column '{column}' holds '{row.cells[column]}', not 0 or 1. "
            "If it is no class, list the classes in data.label_columns."
        )
    return MARKS[mark]
