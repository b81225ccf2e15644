"""Which runs keep their weights: those that `export` could ask for."""

from collections import defaultdict

from study.folders import StudyFolder
from study.record import Record
from study.selection import best_trial
from study.trial import Trial
from trainables.metrics import Direction


def drop_unneeded_weights(record: Record, folder: StudyFolder, direction: Direction) -> None:
    """Keep each arm's best search trial, and its first complete run in each confirm round."""
    groups: dict[tuple[str, int | None], list[Trial]] = defaultdict(list)
    for trial in record.trials:
        groups[trial.arm, trial.round].append(trial)
    needed = {trial.key for trial in record.trials if trial.running}
    for (_, round_number), trials in groups.items():
        kept = best_trial(trials, direction) if round_number is None else first_complete(trials)
        if kept:
            needed.add(kept.key)
    for key in {trial.key for trial in record.trials} - needed:
        folder.run(key).weights.unlink(missing_ok=True)


def first_complete(trials: list[Trial]) -> Trial | None:
    return next((trial for trial in trials if trial.complete), None)
