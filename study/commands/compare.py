"""`fairtrial compare`: verdicts on runs that were made elsewhere."""

from collections.abc import Sequence
from pathlib import Path

from study.commands.study_data import StudyData
from study.findings.outside_runs import Comparing, compare_runs
from study.outputs.tables.files import table_files
from study.record.folder import StudyFolder, replacing
from study.record.summary import Results
from trainables.data.predicted.cells import Source
from trainables.data.predicted.reader import TableOptions, read_runs
from trainables.storage.files import write_files, write_json, write_text
from trainables.tasks import task_named

KIND = "comparison"


def compare_tables(
    tables: Sequence[Source], study: StudyData | None, options: TableOptions, asked: Comparing, name: str | None
) -> tuple[Results, list[str]]:
    """Beside the results, the notes on the table that are no caveats."""
    data = None
    if study:
        config, data = study.load_with_classes()
        options = options.with_settings_of(config)
    table = read_runs(tables, options, data, ("arm", "seed"))
    name = name or (Path(tables[0]).stem if isinstance(tables[0], str | Path) else "comparison")
    results = compare_runs(table, asked, name, [table.intake, *([data.intake] if data else [])])
    return results, [note for note in table.intake.notes if note not in table.intake.caveats]


def write_comparison(results: Results, out: Path) -> None:
    # Matplotlib takes a second to import, which a caller who wants only the verdicts is spared.
    from study.outputs.report.findings_page import comparison_page

    own = StudyFolder(out)
    with replacing(out, KIND, [file.name for file in (own.summary, own.report, *own.tables)]) as staged:
        folder = StudyFolder(staged)
        write_json(folder.summary, results.model_dump(mode="json"))
        write_files(staged, table_files(results))
        write_text(folder.report, comparison_page(results, task_named(results.task).breakdowns))
