"""Looking at the data, and writing the study file once it has passed every check."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from search_spaces.presets import overlay
from study.commands.display import show_data
from study.commands.init.layouts import recognise
from study.commands.init.recipe import first_search, imbalance, rates_around
from study.console import describe_point, plain, say
from study.spec.design import make_design
from study.spec.paths import PATH_SETTINGS, resolve_paths
from study.spec.plan import make_plan
from study.spec.schema import TITLE, study_schema
from study.spec.study_file import apply_override, study_from
from trainables.data.intake import DataError
from trainables.errors import InputError
from trainables.storage.files import atomic, write_json
from trainables.storage.migration import FORMAT
from trainables.tasks import TASKS, TaskData, load_data, parse_config
from trainables.tasks.recipe import HasRecipe
from trainables.validation import existing_path

SCHEMA_FILE = "fairtrial.schema.json"
COMMENTS = {
    "data": "Paths are relative to this file. `fairtrial check` shows the splits.",
    "model": "Use the model that you care about: a timm name, one such as facebook/dinov2-small, or file.py:factory.\n"
    "A verdict holds for this one only. `freeze: backbone` trains only its head, and `freeze: []` all of it.",
    "train": "The rate is searched in every arm, the baseline too, so that no method gains by tuning alone.\n"
    "Mind `augment`: a flip or a crop can change a label, as of text or of left and right.",
    "arms": "Each arm is compared with a baseline that has no method. `{}` searches the method's default ranges.\n"
    "`fairtrial list` shows all methods.",
    "search": "Trials for each arm, scored on validation. Raise this later, and the study goes on from where it is.",
    "confirm": "Each arm's best setting is retrained on this many fresh seeds. A verdict needs 5.",
}


def init_study(path: Path, to: Path, overrides: Sequence[str], console: Console) -> None:
    if to.exists():
        raise InputError(f"{to} exists already. Name another file with --to.")
    given: dict[str, Any] = {}
    for override in overrides:
        apply_override(given, override)
    resolve_paths(given, Path.cwd())
    path = existing_path(path, "PATH")
    task, data, loaded = _load(*_finding(path, given), given)
    if not isinstance(task_class := TASKS.get(task), HasRecipe):
        raise InputError(f"task: init has no recipe for {task}. Start from one of the examples or presets.")
    say(console, f"Found {task} data: {describe_point(data)}.")
    balance, recipe = imbalance(loaded), task_class.recipe(loaded)
    suggested = overlay(dict.fromkeys(COMMENTS) | first_search(loaded), recipe)
    content = {"format_version": FORMAT, "name": path.stem or "study", "task": task, **suggested}
    content = overlay(content | {"data": data | suggested["data"]}, given)
    if "lr" not in (given.get("train") or {}):
        content["train"]["lr"] = rates_around(make_design(study_from(content, to)).base_config.train.peak_lr)
    show_data(console, make_plan(study_from(content, to), fetch_weights=False), each_class=True)
    if balance:
        say(console, balance)
    _write(content, to, balance)
    command = shlex.join(["fairtrial", "run", os.path.relpath(to), "--out", f"runs/{path.stem}"])
    say(console, f"\nWrote {os.path.relpath(to)}. Read it, then:\n  {command}")


def _finding(path: Path, given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """What the user has said comes first."""
    given_data = given.get("data") or {}
    if "format" in given_data and ("task" in given or given_data["format"] in ("folder", "parquet")):
        return given.get("task", "classification"), {"format": None, "path": str(path)} | given_data
    task, data = recognise(path, given_data, given.get("task"))
    return given.get("task", task), data | given_data


def _load(task: str, data: dict[str, Any], given: dict[str, Any]) -> tuple[str, dict[str, Any], TaskData]:
    """Reads the data again for as long as its reader has plain answers to what the user has left open."""
    while True:
        failure = None
        try:
            loaded = load_data(parse_config({"task": task, "data": data}))
            answers = loaded.intake.answers
        except DataError as error:
            failure, answers = error, error.answers
        answered = given.get("task", answers.get("task", task))
        settings = {key.removeprefix("data."): value for key, value in answers.items() if key != "task"}
        if answered == task and settings.keys() <= data.keys():
            if failure:
                raise failure
            return task, data, loaded
        task, data = answered, data | (settings | data)


def _write(content: dict[str, Any], to: Path, balance: str | None) -> None:
    for section, key in PATH_SETTINGS:
        if isinstance(written := content[section].get(key), str) and Path(written).is_relative_to(to.parent):
            content[section][key] = Path(written).relative_to(to.parent).as_posix()
    commented = CommentedMap(content)
    for key, comment in COMMENTS.items():
        found = f"\n{plain(balance, keep='')}" if key == "data" and balance and balance.isprintable() else ""
        commented.yaml_set_comment_before_after_key(key, before=f"\n{comment}{found}")
    schema = to.parent / SCHEMA_FILE
    if not schema.exists() or json.dumps(TITLE).encode() in schema.read_bytes():
        write_json(schema, study_schema())
        commented.yaml_set_start_comment(f"yaml-language-server: $schema={SCHEMA_FILE}")
    yaml = YAML()
    yaml.width = 10_000
    with atomic(to) as partial:
        yaml.dump(commented, partial)
