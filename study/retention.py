"""Which runs keep their weights: those that `export` could ask for, or that a correction may still start from."""

from collections import defaultdict

from study.folders import StudyFolder
from study.goal import Goal
from study.record import Record
from study.selection import best_trial
from study.summary import Summary
from study.trial import Trial


def drop_unneeded_weights(record: Record, folder: StudyFolder, goal: Goal, corrections_to_come: bool) -> None:
    """Keep each arm's best search trial, and its first complete run in each confirm round."""
    groups: dict[tuple[str, int | None], list[Trial]] = defaultdict(list)
    for trial in record.trials:
        groups[trial.arm, trial.round].append(trial)
    needed = {key for trial in record.trials if trial.running for key in (trial.key, trial.training_key)}
    if corrections_to_come:
        needed |= {trial.training_key for trial in record.trials}
    for (_, round_number), trials in groups.items():
        if kept := best_trial(trials, goal) if round_number is None else first_complete(trials):
            needed.add(kept.key)
    for key in {key for trial in record.trials for key in (trial.key, trial.training_key)} - needed:
        folder.run(key).weights.unlink(missing_ok=True)


def first_complete(trials: list[Trial]) -> Trial | None:
    return next((trial for trial in trials if trial.complete), None)


def shown_trial(record: Record, summary: Summary, arm: str) -> Trial | None:
    """The run that stands for an arm in exports, in the report and in MLflow."""
    if summary["round"]:
        return first_complete(record.confirmed(summary["round"], arm))
    best = summary["arms"][arm]["search"]["best_trial"]
    return next((trial for trial in record.searched(arm) if trial.name == best), None)
