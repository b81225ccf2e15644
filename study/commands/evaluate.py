"""`fairtrial evaluate`: the scores of one model, or of its table of predictions."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from rich.console import Console

from study.commands.named_model import NamedModel
from study.commands.study_data import StudyData
from study.console import describe_point, make_table, say
from study.findings.model_audit import ModelAudit, Subject, audit_of
from study.outputs.report import audit_page
from study.outputs.tables.breakdowns import GAP_HEADINGS, extremes_table, gap_rows
from study.outputs.tables.formats import Row, Table
from study.record.folder import claim, replacing
from trainables.data.dataset import SplitData
from trainables.data.names import plain_name
from trainables.data.overview import Overview
from trainables.data.predicted.cells import SUFFIXES
from trainables.data.predicted.reader import TableOptions, read_runs
from trainables.data.predicted.runs import describe_run
from trainables.data.seen import decode_seen
from trainables.data.splitting.own import HELD_OUT
from trainables.errors import InputError, first_few
from trainables.evaluation import Evaluation, evaluate
from trainables.storage.files import read_json_if_present, write_bytes, write_json, write_text
from trainables.storage.location import read_if_present
from trainables.storage.run_folder import Result, RunFolder
from trainables.tasks import task_named

KIND = "evaluation"
FILES = ("metrics.json", "predictions.parquet", "audit.json", "audit.html")
UNKNOWN_TRAINING = "What this model was trained on is unknown. Its scores hold only if the test images are new to it."


def evaluate_named(
    model: NamedModel, data: StudyData | None, options: TableOptions, device: str, out: Path, console: Console
) -> None:
    if Path(model.name).suffix.lower() in SUFFIXES:
        subject, evaluation, left_out = _of_table(model, data, options, console)
    elif options.unit or options.groups or options.task:
        raise InputError("--unit, --group and --task are for a table. For a model, use --set data.group_column=NAME.")
    elif data is None:
        raise InputError("--data: name a study file, whose data the model is scored on.")
    else:
        given = {"positive": options.positive, "specificity": options.specificity}
        settings = (f"data.{key}={json.dumps(value)}" for key, value in given.items() if value is not None)
        data = replace(data, overrides=[*data.overrides, *settings])
        subject, evaluation, left_out = _of_model(model, data, options.subset, device, out, console)
    task, scores = task_named(subject.task), evaluation.scores
    audit = audit_of(subject, task, scores["test"], evaluation.caveats, left_out)
    result = Result(
        "complete",
        validation=scores["validation"].metrics if "validation" in scores else {},
        test=scores["test"].metrics,
        details={split: each.details for split, each in scores.items()},
        doubts=scores["test"].doubts,
    )
    with replacing(out, KIND, FILES) as staged:
        write_json(RunFolder(staged).result, asdict(result))
        if predictions := scores["test"].predictions:
            write_bytes(RunFolder(staged).predictions, predictions.to_parquet())
        write_json(staged / "audit.json", audit.model_dump(mode="json"))
        write_text(staged / "audit.html", audit_page.audit_page(audit, task))
    _show(console, audit)
    say(console, f"Wrote {out / 'audit.html'}, with metrics.json and predictions.parquet beside it.")


def _of_model(
    model: NamedModel, study: StudyData, subset: bool, device: str, out: Path, console: Console
) -> tuple[Subject, Evaluation, Mapping[str, int]]:
    folder = model.folder
    config, data = study.load(read_json_if_present(folder.card) if folder else None)
    model.require_description(config)
    overview = _show_data(console, data.describe(), data.intake.for_scoring_only)
    predictor = model.load(device, data if isinstance(data, SplitData) else None, config, config.task)
    assumed: list[str] = []
    if not folder:
        assumed = [f"The images were prepared with {describe_point(predictor.preprocessing.model_dump())}."]
        if isinstance(data, SplitData) and model.weights and not data.intake.for_scoring_only:
            # They say which classes are many-shot, and which few-shot.
            counts = dict(zip(map(plain_name, data.classes), data.counts("train").tolist(), strict=True))
            predictor.card["train_counts"] = [counts.get(plain_name(name), 0) for name in predictor.classes]
    # Before the slow part, in case the folder is someone else's.
    claim(out, KIND, [out / name for name in FILES])
    seen = folder and read_if_present(folder.seen)
    found = evaluate(predictor, config, data, decode_seen(seen) if seen else None, subset)
    caveats = [*found.caveats, *[UNKNOWN_TRAINING] * (not seen), *assumed, *overview.caveats]
    main = task_named(config.task).main_metric(config.data.format)
    subject = Subject(model=model.weights or model.name, data=str(study.file), task=config.task, main_metric=main)
    return subject, replace(found, caveats=caveats), overview.left_out


def _of_table(
    model: NamedModel, study: StudyData | None, options: TableOptions, console: Console
) -> tuple[Subject, Evaluation, Mapping[str, int]]:
    if model.describes_weights:
        raise InputError("--weights, --classes, --size, --input and --option are for a model, and not for a table.")
    data, overview = None, Overview("", {}, {})
    if study:
        config, data = study.load_with_classes()
        options, overview = (
            options.with_settings_of(config),
            _show_data(console, data.describe(), data.intake.for_scoring_only),
        )
    table = read_runs([model.name], options, data)
    if len(table.runs) > 1:
        named = first_few(f"({describe_run(run)})" for run in table.runs)
        raise InputError(f"{model.name} holds {len(table.runs)} runs: {named}. Keep one, or use `fairtrial compare`.")
    for note in (note for note in table.intake.notes if note not in table.intake.caveats):
        say(console, note)
    [predictions], task = table.runs.values(), task_named(table.task)
    scores = replace(task.scores_from(predictions), details=task.details_of(predictions, "test"))
    source = str(study.file) if study else "its own labels"
    subject = Subject(model=model.name, data=source, task=table.task, main_metric=task.main_metric(None))
    caveats = [UNKNOWN_TRAINING, *table.intake.caveats, *overview.caveats]
    return subject, Evaluation({"test": scores}, caveats), overview.left_out | table.intake.left_out


def _show_data(console: Console, overview: Overview, everything: bool) -> Overview:
    if everything:
        say(console, "Every image is scored as test.")
    elif HELD_OUT.format("test") in overview.notes:
        say(
            console,
            "The data has no test split, so the one that a study holds out is scored. --all scores every image.",
        )
    return overview


def _show(console: Console, audit: ModelAudit) -> None:
    task = task_named(audit.task)
    tables = [audit_page.overall_table(audit, task)]
    for title, _, breakdown, scores in reversed(audit_page.parts(audit, task)):
        table = extremes_table(scores, breakdown)
        tables.append(replace(table, headings=[title, *table.headings[1:]]))
    for table in [*tables, Table(GAP_HEADINGS, [*map(Row, gap_rows(audit.gaps, audit.positive_class))])]:
        printed = make_table(*table.headings)
        for row in table.rows:
            printed.add_row(*row.cells)
        if table.rows:
            console.print(printed)
    say(console, audit_page.headline(audit, task), "bold")
    for sentence in audit_page.findings(audit, task):
        say(console, sentence)
    for caveat in audit.caveats:
        say(console, caveat, "yellow")
