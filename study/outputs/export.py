"""`fairtrial export`: an arm's best config and model, and the table of all trials."""

from pathlib import Path

import pyarrow.parquet as pq

from study.console import plain
from study.findings.summarise import Summary, label, shown_trial
from study.findings.tables import paper_tables
from study.outputs.trials_table import trials_table
from study.record.folder import StudyFolder, claim
from study.record.record import Record
from study.record.stored_code import use_stored_code
from study.record.trial import Trial
from study.spec.arms import config_in_full
from study.spec.study_file import FILE_FORMAT
from study.spec.yaml_io import dump_yaml
from trainables.errors import InputError, suggestion
from trainables.storage.files import atomic, read_json, write_files, write_json, write_text
from trainables.storage.run_folder import RunFolder
from trainables.storage.transfer import copy_file
from trainables.tasks import parse_config
from trainables.training.hardware import CHOSEN_ONCE, Hardware


def export_study(folder: StudyFolder, to: Path, arm: str | None) -> str:
    """Returns what was exported, with what may be claimed for it."""
    record = Record.read(folder)
    if not (summary := record.notes.get("summary")):
        raise InputError(f"The study in {folder.path} has not finished. The same `fairtrial run` command resumes it.")
    use_stored_code(folder)
    trial = _exported_trial(record, summary, arm or summary["winner"])
    tables, model = paper_tables(summary), RunFolder(to)
    names = [
        "best.yaml",
        "trials.parquet",
        "summary.json",
        *(path.name for path in folder.verdict_tables),
        *record.notes["code"],
    ]
    claim(to, "export", [model.weights, model.card, *(to / name for name in names)])

    copy_model(folder, record, summary, trial, to)
    write_text(to / "best.yaml", best_config(record, summary, trial))
    with atomic(to / "trials.parquet") as partial:
        pq.write_table(trials_table(record.trials), partial)
    write_json(to / "summary.json", summary)
    for stale in folder.verdict_tables:
        (to / stale.name).unlink(missing_ok=True)
    write_files(to, tables)
    return f"{trial.arm} ({label(summary, trial.arm)})"


def _exported_trial(record: Record, summary: Summary, arm: str | None) -> Trial:
    if arm is None:
        raise InputError("This study has no winner: no arm completed its runs and met the constraints. Use --arm.")
    if arm not in summary["arms"]:
        raise InputError(f"--arm: there is no arm '{arm}'. {suggestion(arm, summary['arms'])}")
    if (trial := shown_trial(record, summary, arm)) is None:
        raise InputError(f"--arm: '{arm}' has no complete run to export. It is {label(summary, arm)}.")
    return trial


def copy_model(folder: StudyFolder, record: Record, summary: Summary, trial: Trial, to: Path) -> None:
    source, target = folder.run(trial.key), RunFolder(to)
    if not source.weights.exists():
        raise InputError(f"{source.weights} is missing, so the model of '{trial.arm}' cannot be exported.")
    write_files(to, {name: (folder.code / name).read_bytes() for name in record.notes["code"]})
    copy_file(source.weights, target.weights)
    origin = {"arm": trial.arm, "label": label(summary, trial.arm), "trial": trial.name}
    write_json(
        target.card, read_json(source.card) | {"origin": origin | {"validation": trial.validation, "test": trial.test}}
    )


def best_config(record: Record, summary: Summary, trial: Trial) -> str:
    """A study file with no ranges, for which `fairtrial train` repeats `trial`."""
    file, hardware = record.notes["file"], record.notes["hardware"]
    config, full = trial.located_by(file), config_in_full(parse_config(trial.config))
    content = {
        "format_version": FILE_FORMAT,
        "name": file["name"],
        "task": config["task"],
        "seed": config["seed"],
        "data": config["data"],
        "model": config["model"],
        "train": config["train"] | {setting: getattr(Hardware(**hardware), setting) for setting in CHOSEN_ONCE},
        # In full, because a method with no settings would be searched.
        "arms": {trial.arm: {method: full[method] for method in config["regularizers"]}},
        "search": {"metric": config["metric"]},
        "resources": {"gpus": int(hardware["device"] == "cuda")},
    }
    return "# " + plain(f"The arm '{trial.arm}' is {label(summary, trial.arm)}.", keep="") + "\n" + dump_yaml(content)
