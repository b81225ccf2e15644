"""What a launch does again: arms whose code was mended, and trials that lacked what they now get."""

from collections.abc import Callable

from study.record.journal import Journal, Record
from study.record.trial import Ending, Round
from study.spec.plan import Plan
from study.spec.study_file import BASELINE
from trainables.storage.run_folder import DIED, NO_PROGRESS, OUT_OF_MEMORY


def prepare_second_tries(journal: Journal, plan: Plan, tell: Callable[[str], None]) -> None:
    """Call before the launch is noted, and before a view reads the record."""
    if journal.trials:
        _restart_mended_arms(journal, plan, tell)
        _reopen_starved_trials(journal, plan, tell)


def mended_files(record: Record, plan: Plan) -> dict[str, set[str]]:
    """The changed files that only arms use, each with those arms. Every arm builds on the baseline's."""
    before = record.launch.inputs.code
    changed = [name for name, now in plan.inputs.code.items() if before.get(name, now) != now]
    users = {name: {arm for arm, files in plan.code_by_arm.items() if name in files} for name in changed}
    return {name: arms for name, arms in users.items() if arms and BASELINE not in arms}


def _restart_mended_arms(journal: Journal, plan: Plan, tell: Callable[[str], None]) -> None:
    """Their trials stay in the record under another name, as those of a removed arm do."""
    if not (files := mended_files(journal, plan)):
        return
    launch = journal.launch
    # What a removed arm imports cannot be known, and the arm may return.
    removed = {trial.arm for trial in journal.trials if trial.config.plugins} & launch.spaces.keys()
    arms = set[str]().union(*files.values()) & launch.spaces.keys() | removed - plan.arms.keys()
    restarts = {arm: launch.restarts.get(arm, 0) + 1 for arm in sorted(arms)}
    names = {arm: f"{arm} (code {number})" for arm, number in restarts.items()}
    # From the last, so that what a crash leaves of an arm is its first trials.
    for trial in reversed(journal.trials):
        if trial.arm in names:
            journal.change(trial, arm=names[trial.arm])
    code = launch.inputs.code | {name: plan.inputs.code[name] for name in files}
    changes = {"inputs": launch.inputs.model_copy(update={"code": code}), "restarts": launch.restarts | restarts}
    rounds = [_renamed(each, names) for each in journal.notes.rounds]
    journal.note(
        launch=launch.model_copy(update=changes), rounds=rounds, summary=None, set_aside=journal.notes.findings
    )
    for arm in names.keys() & plan.arms.keys():
        tell(f"The code of {arm} has changed, so that arm starts again. Its earlier trials are now '{names[arm]}'.")


def _renamed(confirmed: Round, names: dict[str, str]) -> Round:
    settings = {names.get(arm, arm): point for arm, point in confirmed.settings.items()}
    compare = [[names.get(arm, arm) for arm in pair] for pair in confirmed.compare]
    return confirmed.model_copy(update={"settings": settings, "compare": compare})


def _reopen_starved_trials(journal: Journal, plan: Plan, tell: Callable[[str], None]) -> None:
    if journal.launch.file.resources == plan.file.resources:
        return
    starved = [
        trial
        for trial in journal.trials
        if (trial.reason or "").startswith((OUT_OF_MEMORY, NO_PROGRESS, DIED))
        and trial.arm in plan.arms
        and trial.round in (None, len(journal.notes.rounds))
    ]
    for trial in starved:
        for key in {trial.key, trial.training_key}:
            journal.folder.run(key).forget_failure()
        journal.end(trial, Ending(seconds=trial.seconds))
    if starved:
        tell(f"`resources` has changed, so trials that lacked memory, hung or crashed are tried again: {len(starved)}.")
