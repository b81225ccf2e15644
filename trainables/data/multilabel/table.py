"""Tables with several labels an image."""

from collections import defaultdict
from pathlib import Path

from trainables.data.multilabel.source import Annotation, MultilabelDataSettings, Source
from trainables.data.tables.labelled import labelled_rows, read_label_tables
from trainables.data.tables.parquet import read_parquet_table


def read_multilabel_table(settings: MultilabelDataSettings) -> Source:
    table = read_parquet_table(settings)[0] if settings.format == "parquet" else read_label_tables(settings)
    splits = defaultdict(list)
    for row in labelled_rows(table, settings, several=True)[0]:
        annotation = Annotation(Path(row.image.name), set(row.labels), image=row.image, unknown=set(row.unknown))
        splits[row.split].append(annotation)
    return Source(dict(splits), [])
