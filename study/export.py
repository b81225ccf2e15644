"""`fairtrial export`: an arm's best config and model, and the table of all trials."""

import json
import shutil
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from study.arms import config_in_full, flatten
from study.folders import StudyFolder, claim
from study.record import Record
from study.retention import first_complete
from study.summary import Summary, label
from study.trial import Trial
from study.yaml_io import dump_yaml
from trainables import plugins
from trainables.errors import InputError, suggestion
from trainables.files import atomic, read_json, write_files, write_json, write_text
from trainables.results import RunFolder
from trainables.tasks import parse_config


def export_study(folder: StudyFolder, to: Path, arm: str | None) -> str:
    """Returns what was exported, with what may be claimed for it."""
    record = Record(folder)
    if not (conclusion := record.notes.get("conclusion")):
        raise InputError(f"The study in {folder.path} has not finished. The same `fairtrial run` command resumes it.")
    summary = conclusion["summary"]
    code = {name: (folder.code / name).read_bytes() for name in conclusion["code"]}
    plugins.search_in([folder.code])
    trial = _exported_trial(record, summary, arm or summary["winner"])
    source, target = folder.run(trial.key), RunFolder(to)
    if not source.weights.exists():
        raise InputError(f"{source.weights} is missing, so the model of '{trial.arm}' cannot be exported.")
    config, table, findings = to / "best.yaml", to / "trials.parquet", to / "summary.json"
    claim(to, "export", [config, table, findings, target.weights, target.card, *(to / name for name in code)])
    write_files(to, code)

    claimed = label(summary, trial.arm)
    heading = f"# The arm {json.dumps(trial.arm, ensure_ascii=False)} is {' '.join(claimed.split())}.\n"
    write_text(config, heading + dump_yaml(_best_config(trial, conclusion["file"], record.notes["hardware"])))
    with atomic(table) as partial:
        pq.write_table(trials_table(record.trials), partial)
    write_json(findings, summary)
    with atomic(target.weights) as partial:
        shutil.copyfile(source.weights, partial)
    origin = {
        "arm": trial.arm,
        "label": claimed,
        "trial": trial.name,
        "validation": trial.validation,
        "test": trial.test,
    }
    write_json(target.card, read_json(source.card) | {"origin": origin})
    return f"{trial.arm} ({claimed})"


def _exported_trial(record: Record, summary: Summary, arm: str | None) -> Trial:
    if arm is None:
        raise InputError(
            "This study has no winner: no arm completed its runs and met the constraints. --arm picks one."
        )
    if arm not in summary["arms"]:
        raise InputError(f"--arm: there is no arm '{arm}'. {suggestion(arm, summary['arms'])}")
    if summary["round"]:
        trial = first_complete(record.confirmed(summary["round"], arm))
    else:
        trial = next(
            (each for each in record.trials if each.name == summary["arms"][arm]["search"]["best_trial"]), None
        )
    if trial is None:
        raise InputError(f"--arm: no run of '{arm}' completed.")
    return trial


def _best_config(trial: Trial, file: dict[str, Any], hardware: dict[str, Any]) -> dict[str, Any]:
    """A study file with no ranges, for which `fairtrial train` repeats `trial`."""
    config, full = trial.config, config_in_full(parse_config(trial.config))
    return {
        "name": file["name"],
        "task": config["task"],
        "seed": config["seed"],
        "data": file["data"],
        "model": config["model"],
        "train": config["train"] | {"precision": hardware["precision"], "threads": hardware["threads"]},
        # In full, because a method with no settings would be searched.
        "arms": {trial.arm: {method: full[method] for method in config["regularizers"]}},
        "search": {"metric": config["metric"]},
        "resources": {"gpus": int(hardware["device"] == "cuda")},
    }


def trials_table(trials: list[Trial]) -> pa.Table:
    rows = []
    for trial in trials:
        plain = ("name", "stage", "arm", "round", "index", "outcome", "reason", "epoch", "seconds", "key")
        rows.append(
            {field: getattr(trial, field) for field in plain}
            | {"seed": trial.config["seed"]}
            | flatten(trial.config["regularizers"], "params.")
            | {f"params.{name}": value for name, value in trial.params.items()}
            | flatten({"validation": trial.validation, "test": trial.test})
            | {"config": json.dumps(trial.config)}
        )
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: _column([row.get(name) for row in rows]) for name in names})


def _column(values: list[Any]) -> pa.Array:
    """A choice may mix types, which one column cannot hold."""
    kinds = {type(value) for value in values if value is not None}
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        return pa.array(values)
    return pa.array([None if value is None else json.dumps(value) for value in values])
