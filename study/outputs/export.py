"""`fairtrial export`: an arm's best config and model, and the table of all trials."""

import logging
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq

from study.console import plain
from study.findings.summarise import shown_trial
from study.outputs.report.evidence import Evidence
from study.outputs.tables.files import table_files
from study.outputs.trials_table import trials_table
from study.record.folder import StudyFolder, replacing
from study.record.journal import Record, require_journal
from study.record.privacy import Audience
from study.record.summary import Summary
from study.record.trial import Trial
from study.spec.yaml_io import dump_yaml
from trainables.errors import InputError, suggestion
from trainables.models.weights import encode_weights
from trainables.storage.files import atomic, read_json, write_bytes, write_files, write_json, write_text
from trainables.storage.migration import FORMAT, migrate_card
from trainables.storage.run_folder import RunFolder
from trainables.storage.transfer import copy_file


def export_study(folder: StudyFolder, to: Path, arm: str | None) -> str:
    """Returns what was exported, with what may be claimed for it."""
    require_journal(record := Record.read(folder), folder)
    if not record.notes.summary:
        raise InputError(f"The study in {folder.path} has not finished. The same `fairtrial run` command resumes it.")
    summary = Evidence(folder, record).summary
    trial = _exported_trial(record, summary, arm or summary.winner)
    model = RunFolder(to)
    files = [model.weights, model.card, model.seen, model.predictions, folder.summary, *folder.tables]
    names = ["best.yaml", "trials.parquet", *(file.name for file in files), *record.launch.code]
    with replacing(to, "export", names) as staged:
        _write_export(folder, record, summary, trial, staged)
        earlier = _arm_in(model)
    for notice in record.notes.notices:
        logging.getLogger(__name__).warning(notice)
    replaced = f", in place of {earlier}," if earlier not in (None, trial.arm) else ""
    return f"{trial.arm} ({summary.label(trial.arm)}){replaced}"


def _arm_in(export: RunFolder) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return read_json(export.card)["origin"]["arm"]
    return None


def _write_export(folder: StudyFolder, record: Record, summary: Summary, trial: Trial, to: Path) -> None:
    copy_model(folder, record, summary, trial, to)
    run, export = folder.run(trial.key), RunFolder(to)
    seen = run.shared_seen(read_json(run.card).get("seen", ""))
    for source, target in ((run.predictions, export.predictions), (seen, export.seen)):
        if source.exists():
            copy_file(source, target)
    write_text(to / "best.yaml", best_config(record, summary, trial))
    with atomic(to / "trials.parquet") as partial:
        pq.write_table(trials_table(record.trials), partial)
    write_json(to / "summary.json", summary.model_dump(mode="json"))
    write_files(to, table_files(summary))


def _exported_trial(record: Record, summary: Summary, arm: str | None) -> Trial:
    if arm is None:
        raise InputError("This study has no winner: no arm completed its runs and met the constraints. Use --arm.")
    if arm not in summary.arms:
        raise InputError(f"--arm: there is no arm '{arm}'. {suggestion(arm, summary.arms)}")
    if (trial := shown_trial(record, summary, arm)) is None:
        raise InputError(f"--arm: '{arm}' has no complete run to export. It is {summary.label(arm)}.")
    return trial


def copy_model(folder: StudyFolder, record: Record, summary: Summary, trial: Trial, to: Path) -> None:
    source, target = folder.run(trial.key), RunFolder(to)
    if not source.weights.exists():
        raise InputError(f"{source.weights} is missing, so the model of '{trial.arm}' cannot be exported.")
    write_files(to, {name: (folder.code / name).read_bytes() for name in record.launch.code})
    write_bytes(target.weights, encode_weights(source.read_weights()))
    origin = {"arm": trial.arm, "label": summary.label(trial.arm), "trial": trial.name}
    write_json(
        target.card,
        migrate_card(read_json(source.card), source.card)
        | {"origin": origin | {"validation": trial.validation, "test": trial.test}},
    )


def best_config(record: Record, summary: Summary, trial: Trial, audience: Audience | None = None) -> str:
    """A study file with no ranges, for which `fairtrial train` repeats `trial`."""
    file = record.launch.file
    config = trial.config.located_by(file.data, file.section("model", trial.arm))
    content = {
        "format_version": FORMAT,
        "name": file.name,
        **config.model_dump(include={"task", "seed", "data", "model", "train"}),
        "data": audience.data(config.data) if audience else config.data,
        "arms": {trial.arm: config.regularizers},
        "search": {"metric": config.metric},
        "resources": {"gpus": trial.workers * (record.launch.hardware.device == "cuda")}
        | ({"workers": trial.workers} if trial.workers > 1 else {}),
    }
    comments = [f"The arm '{trial.arm}' is {summary.label(trial.arm)}.", *record.notes.notices]
    return "".join(f"# {plain(comment, keep='')}\n" for comment in comments) + dump_yaml(content)
