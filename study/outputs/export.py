"""`fairtrial export`: an arm's best config and model, and the table of all trials."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq

from study.console import plain
from study.findings.summarise import shown_trial
from study.findings.tables import paper_tables
from study.outputs.trials_table import trials_table
from study.record.folder import StudyFolder, claim, replace_unedited
from study.record.journal import Record, require_journal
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
    if not (summary := record.notes.summary):
        raise InputError(f"The study in {folder.path} has not finished. The same `fairtrial run` command resumes it.")
    trial = _exported_trial(record, summary, arm or summary.winner)
    model = RunFolder(to)
    names = [
        "best.yaml",
        "trials.parquet",
        "summary.json",
        *(path.name for path in folder.verdict_tables),
        *record.launch.code,
    ]
    claim(to, "export", [model.weights, model.card, model.predictions, *(to / name for name in names)])
    earlier = read_json(model.card).get("origin", {}).get("arm") if model.card.exists() else None
    with TemporaryDirectory(prefix=".", dir=to) as staged:
        _write_export(folder, record, summary, trial, Path(staged))
        replace_unedited(to, "export", Path(staged))
    for notice in record.notes.notices:
        logging.getLogger(__name__).warning(notice)
    replaced = f", in place of {earlier}," if earlier not in (None, trial.arm) else ""
    return f"{trial.arm} ({summary.label(trial.arm)}){replaced}"


def _write_export(folder: StudyFolder, record: Record, summary: Summary, trial: Trial, to: Path) -> None:
    copy_model(folder, record, summary, trial, to)
    if (predictions := folder.run(trial.key).predictions).exists():
        copy_file(predictions, RunFolder(to).predictions)
    write_text(to / "best.yaml", best_config(record, summary, trial))
    with atomic(to / "trials.parquet") as partial:
        pq.write_table(trials_table(record.trials), partial)
    write_json(to / "summary.json", summary.model_dump(mode="json"))
    write_files(to, paper_tables(summary))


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


def best_config(record: Record, summary: Summary, trial: Trial) -> str:
    """A study file with no ranges, for which `fairtrial train` repeats `trial`."""
    file = record.launch.file
    config = trial.config.located_by(file.data, file.section("model", trial.arm))
    content = {
        "format_version": FORMAT,
        "name": file.name,
        **config.model_dump(include={"task", "seed", "data", "model", "train"}),
        "arms": {trial.arm: config.regularizers},
        "search": {"metric": config.metric},
        "resources": {"gpus": trial.workers * (record.launch.hardware.device == "cuda")}
        | ({"workers": trial.workers} if trial.workers > 1 else {}),
    }
    comments = [f"The arm '{trial.arm}' is {summary.label(trial.arm)}.", *record.notes.notices]
    return "".join(f"# {plain(comment, keep='')}\n" for comment in comments) + dump_yaml(content)
