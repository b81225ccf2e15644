"""Images labelled by a table."""

from dataclasses import replace

from trainables.data.classification.source import ClassificationDataSettings, Sample, Source
from trainables.data.splitting.names import SPLITS
from trainables.data.tables.formats import read_table
from trainables.data.tables.labelled import labelled_rows, read_label_tables
from trainables.data.tables.labels import label_column
from trainables.data.tables.locating import Finder, located_images
from trainables.data.tables.parquet import read_parquet_table
from trainables.data.tables.table import Table
from trainables.errors import InputError
from trainables.validation import existing_path


def read_label_table(settings: ClassificationDataSettings) -> Source:
    return _source(read_label_tables(settings), settings, None)


def read_parquet(settings: ClassificationDataSettings) -> Source:
    table, names = read_parquet_table(settings)
    classes = names.get(label_column(table, settings, several=False) or "")
    if classes and len(set(classes)) < len(classes):
        raise InputError("data.path: two classes in the Parquet files' metadata have the same name.")
    # Where the metadata names the classes, each is one, whatever it looks like.
    return _source(table, settings.model_copy(update={"label_separators": ""}) if classes else settings, classes)


def read_waterbirds(settings: ClassificationDataSettings) -> Source:
    """Its `metadata.csv` gives each image's split, the kind of bird and the kind of background."""
    path = existing_path(settings.path, "data.path")
    if not path.is_file():
        path = existing_path(next(path.glob("*/metadata.csv"), path / "metadata.csv"), "data.path")
    table, birds = read_table(path, ["img_filename", "y", "split", "place"]), ["landbird", "waterbird"]

    def decoded(column: str, meanings: list[str]) -> list[str]:
        names = {str(code): meaning for code, meaning in enumerate(meanings)}
        for row, (cell,) in enumerate(table.rows(column)):
            if cell not in names:
                table.fault(row, f"'{column}' should be 0 to {len(meanings) - 1}, got '{cell}'.")
        return [names.get(cell, meanings[0]) for cell in table.columns[column]]

    images = located_images(table, table.find("img_filename", "path"), Finder(settings))
    samples = map(Sample, decoded("split", [*SPLITS]), images, decoded("y", birds), decoded("place", ["land", "water"]))
    return replace(Source.of(samples, classes=birds), groups_by_class=True)


def _source(table: Table, settings: ClassificationDataSettings, listed: list[str] | None) -> Source:
    rows, marked = labelled_rows(table, settings, several=False)
    if listed:
        present = {row.labels[0] for row in rows}
        if unlisted := sorted(present.difference(listed)):
            raise InputError(f"data.path: the label '{unlisted[0]}' is none of the classes that the metadata lists.")
        listed = [name for name in listed if name in present or not settings.exclude]
    return Source.of((Sample(row.split, row.image, row.labels[0], row.group) for row in rows), classes=listed or marked)
