"""`fairtrial report`: one study's page, or several studies in one table and one figure."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from study.findings.describing import described
from study.outputs.plotting import rendered, styled
from study.outputs.report.evidence import Evidence
from study.outputs.report.findings_page import comparison_page, studies_page
from study.outputs.report.page import report_page, write_report
from study.outputs.report.result_figures import differences
from study.outputs.tables.files import KINDS, paper_file
from study.record.folder import StudyFolder, claimed, replacing_file, require_free
from study.record.journal import Record, require_journal
from study.record.summary import Results, Summary
from trainables.errors import InputError
from trainables.storage.files import read_json
from trainables.storage.location import Location
from trainables.storage.migration import migrate_summary
from trainables.storage.transfer import on_this_machine
from trainables.tasks import task_named

FIGURE_KINDS = ("pdf", "png", "svg")
# The figure that is written beside each kind of table.
FIGURE_BESIDE = {"tex": "pdf", "md": "png", "csv": "png"}


def report(places: Sequence[Location], to: Path | None, metrics: Sequence[str]) -> str:
    """Returns what was written."""
    if to is None:
        if places[1:] or metrics or claimed(places[0], "export") or claimed(places[0], "comparison"):
            raise InputError("--to: name the file to write, such as table.tex or report.html.")
        return _in_its_folder(_evidence(places[0]))
    if (kind := to.suffix[1:]) not in (kinds := ("html", *KINDS, *FIGURE_KINDS)):
        raise InputError(f"--to: name a file that ends in {', '.join(kinds)}, not {to}.")
    if kind == "html" and not (places[1:] or metrics):
        contents = {to: _page_of(places[0]).encode()}
    else:
        contents = _combined(_named_apart(places), to, metrics)
    for file in contents:
        require_free(file)
    for file, content in contents.items():
        with replacing_file(file) as partial:
            partial.write_bytes(content)
    return f"Wrote {' and '.join(map(str, contents))}."


def _in_its_folder(evidence: Evidence) -> str:
    page = evidence.folder.report
    try:
        write_report(evidence)
    except OSError as error:
        raise InputError(f"Cannot write {page}: {error.strerror or error}. --to writes it elsewhere.") from None
    copy = on_this_machine(page, "the report")
    return f"Wrote {page}." + ("" if copy == page else f" To read it here, open {copy}.")


def _evidence(place: Location) -> Evidence:
    folder = StudyFolder.existing(place)
    require_journal(record := Record.read(folder), folder)
    if not record.trials:
        raise InputError(f"The study in {folder.path} has not started a trial yet.")
    return Evidence(folder, record)


def _page_of(place: Location) -> str:
    if claimed(place, "study"):
        return report_page(_evidence(place), outside=True)
    results = _results_in(place)
    return comparison_page(results, task_named(results.task).breakdowns)


def _results_in(place: Location) -> Results:
    if claimed(place, "export") or claimed(place, "comparison"):
        stored = migrate_summary(read_json(summary := StudyFolder(place).summary), summary)
        results = (Results if stored.get("made_elsewhere") else Summary)(**stored)
        results = results if results.metrics else described(results, task_named(results.task))
    else:
        results = _evidence(place).summary
    if not results.round:
        raise InputError(f"The study in {place} has no verdicts: it has not finished, or it has no confirm round.")
    return results


def _named_apart(places: Sequence[Location]) -> list[Results]:
    """Studies that were made from one file go by their folders."""
    studies = [*map(_results_in, places)]
    names = [study.name for study in studies]
    for endings in ([place.name for place in places], range(1, len(places) + 1)):
        counts, pairs = Counter(names), zip(studies, names, endings, strict=True)
        names = [f"{study.name} ({ending})" if counts[name] > 1 else name for study, name, ending in pairs]
    return [study.model_copy(update={"name": name}) for study, name in zip(studies, names, strict=True)]


def _combined(studies: list[Results], to: Path, metrics: Sequence[str]) -> dict[Path, bytes]:
    if (kind := to.suffix[1:]) == "html":
        return {to: studies_page(studies, metrics).encode()}
    contents = {to: paper_file(studies, kind, metrics).encode()} if kind in KINDS else {}
    file = to.with_name(f"{to.stem}-figure.{FIGURE_BESIDE[kind]}") if contents else to
    with styled():
        if figure := differences(studies):
            content, legible = rendered(figure, file.suffix[1:])
            # No installed font has all the names' characters, and an SVG leaves them to the reader's.
            contents |= {file: content} if legible else {file.with_suffix(".svg"): rendered(figure, "svg")[0]}
    if not contents:
        raise InputError("No arm has a difference from the baseline to draw.")
    return contents
