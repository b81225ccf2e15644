"""Whether a study file may continue the study in a folder, and what each launch notes about itself."""

import platform
import shlex
import sys
from importlib.metadata import version
from typing import TypeVar

from study.record.folder import raise_format
from study.record.journal import Journal, Record
from study.record.notes import Launch
from study.record.second_tries import mended_files
from study.record.servers import split_password
from study.spec.changes import changed_config, changed_inputs, changed_values
from study.spec.inputs import Inputs
from study.spec.plan import Plan
from study.spec.study_file import Search
from trainables.errors import InputError
from trainables.storage.files import write_files
from trainables.training.hardware import Hardware
from trainables.validation import flatten

PACKAGES = ("fairtrial", "torch", "timm", "numpy", "pillow", "ray", "optuna", "mlflow")

Item = TypeVar("Item")


def require_same_study(record: Record, plan: Plan) -> None:
    """Refuse a plan whose trials could not be compared with the recorded ones. Arms may come and go."""
    if not record.trials:
        return
    if changes := _changes(record, plan):
        if any(change.startswith("data.fit_share") for change in changes):
            changes.append("note that an arm with dfr sets data.fit_share to 0.5 unless the file gives it")
        raise InputError(
            f"This folder holds a different study: {'; '.join(dict.fromkeys(changes))}. "
            "Undo that, or give a new --out folder."
        )
    done = max(len(record.searched(name)) for name in plan.arms)
    if done > plan.file.search.trials:
        raise InputError(
            f"search.trials: an arm has had {done} trials already, and all get the same. Use {done} or more."
        )


def note_launch(journal: Journal, plan: Plan, hardware: Hardware) -> None:
    raise_format(journal.folder.path, "study")
    write_files(journal.folder.code, plan.code)
    # From here on the driver runs the copy too, whatever happens to the originals.
    journal.folder.use_stored_code()
    earlier = journal.launch if journal.trials else None
    command = shlex.join(["fairtrial", *(split_password(argument)[0] for argument in sys.argv[1:])])
    versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    before = earlier.inputs if earlier else plan.inputs
    file = plan.file.model_copy(update={"search": _search_of(journal, plan)})
    launch = Launch(
        file=file,
        hardware=hardware,
        inputs=Inputs(
            contents=plan.inputs.contents,
            code=before.code | plan.inputs.code,
            models=before.models | plan.inputs.models,
        ),
        spaces=(earlier.spaces if earlier else {}) | {name: arm.ranges() for name, arm in plan.arms.items()},
        restarts=earlier.restarts if earlier else {},
        code=list(plan.code),
        data=plan.overview,
        commands=_ending_in(earlier.commands if earlier else [], command),
        versions=_ending_in(earlier.versions if earlier else [], versions),
    )
    same_file = earlier and earlier.file.model_dump(mode="json") == file.model_dump(mode="json")
    summary = journal.notes.summary if same_file else None
    journal.note(launch=launch, summary=summary, set_aside=[] if summary else journal.notes.findings)


def _changes(record: Record, plan: Plan) -> list[str]:
    stored, mended = record.launch, mended_files(record, plan)
    others = {name: found for name, found in plan.inputs.code.items() if name not in mended}
    changes = changed_inputs(stored.inputs, plan.inputs.model_copy(update={"code": others}))
    changes += changed_values(_search_settings(stored.file.search), _search_settings(_search_of(record, plan)))
    for name, arm in plan.arms.items():
        if not (trials := record.searched(name)) or any(name in arms for arms in mended.values()):
            continue
        if ranges := changed_values(stored.spaces[name], arm.ranges(), absent="not searched"):
            changes += ranges
            continue
        for trial in trials:
            # An arm's first trial has the study's seed, and the others' seeds follow from it.
            seed = trial.config.seed if trial.index else plan.file.seed
            try:
                changes += changed_config(trial.config, arm.config(trial.params, seed), stored.hardware, f"arms.{name}")
            except InputError as error:
                # Values that are each allowed may clash together. If they did so before too, nothing has changed.
                if trial.outcome in ("complete", "pruned"):
                    changes.append(f"{trial.name} could not be trained now ({str(error).rstrip('.')})")
                    break
    return changes


def _search_of(record: Record, plan: Plan) -> Search:
    """With a named sampler. For `auto`, a study keeps the one that it began with."""
    return plan.search_with(record.launch.file.search.sampler if record.trials else None)


def _search_settings(search: Search) -> dict[str, object]:
    return flatten(search.model_dump(mode="json", exclude={"trials", "hours"}), "search.")


def _ending_in(items: list[Item], last: Item) -> list[Item]:
    return items if items[-1:] == [last] else [*items, last]
