"""The record of a study, in Optuna's storage. Everything else can be rebuilt from it and the runs' folders."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import optuna
from optuna.study import StudyDirection
from optuna.trial import BaseTrial, TrialState

from study.folders import StudyFolder, sqlite_url
from study.goal import Goal
from study.trial import Trial
from trainables.metrics import Direction

NOTES_STUDY = "fairtrial"
STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class Record:
    """One Optuna study for each arm's search and each confirm round, and one without trials for notes."""

    def __init__(self, folder: StudyFolder) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.storage = optuna.storages.RDBStorage(
            sqlite_url(folder.record), engine_kwargs={"connect_args": {"timeout": 60}}
        )
        self._study_ids = {
            study.study_name: self.storage.get_study_id_from_name(study.study_name)
            for study in self.storage.get_all_studies()
        }
        self._notes_id = self._study_id(NOTES_STUDY, [Direction.HIGHER])
        self.notes: dict[str, Any] = self.storage.get_study_user_attrs(self._notes_id)
        self.trials: list[Trial] = []
        self._trial_ids: dict[str, int] = {}
        for study_id in self._study_ids.values():
            for stored in self.storage.get_all_trials(study_id, deepcopy=False):
                # An ending counts only once the state says so, since the two are written one after the other.
                ending = stored.user_attrs["ending"] if stored.state.is_finished() else {}
                trial = Trial(**stored.user_attrs["start"] | ending)
                self.trials.append(trial)
                self._trial_ids[trial.name] = self.storage.get_trial_id_from_study_id_trial_number(
                    study_id, stored.number
                )
        self.trials.sort(key=lambda trial: self._trial_ids[trial.name])

    def note(self, key: str, value: Any) -> None:
        self.storage.set_study_user_attr(self._notes_id, key, value)
        self.notes[key] = value

    def start(self, trial: Trial, suggested: BaseTrial, goal: Goal) -> None:
        """Store the trial with all its parameters in one transaction, before it is dispatched."""
        name = f"search/{trial.arm}" if trial.round is None else f"confirm/{trial.round}/{trial.arm}"
        template = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=suggested.params,
            distributions=suggested.distributions,
            user_attrs={"start": asdict(trial)},
        )
        self._trial_ids[trial.name] = self.storage.create_new_trial(
            self._study_id(name, goal.objectives.values()), template
        )
        self.trials.append(trial)

    def end(self, trial: Trial, goal: Goal, **ending: Any) -> None:
        trial_id = self._trial_ids[trial.name]
        ended = Trial(**asdict(trial) | ending)
        self.storage.set_trial_user_attr(trial_id, "ending", ending)
        if ended.complete:
            # Optuna keeps constraints among a trial's system attributes, under names of its own.
            like = optuna.trial.create_trial(value=0, constraints=goal.excesses(ended.validation))
            for key, excess in like.system_attrs.items():
                self.storage.set_trial_system_attr(trial_id, key, excess)
        values = [ended.validation[name] or 0.0 for name in goal.objectives] if ended.validation else None
        self.storage.set_trial_state_values(trial_id, STATES[ended.outcome], values)
        # In one step, because the MLflow mirror reads trials from its own thread.
        vars(trial).update(ending)

    def searched(self, arm: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.round is None and trial.arm == arm]

    def confirmed(self, round_number: int, arm: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.round == round_number and trial.arm == arm]

    def _study_id(self, name: str, directions: Iterable[Direction]) -> int:
        if name not in self._study_ids:
            own = [
                StudyDirection.MAXIMIZE if each is Direction.HIGHER else StudyDirection.MINIMIZE for each in directions
            ]
            self._study_ids[name] = self.storage.create_new_study(own, name)
        return self._study_ids[name]
