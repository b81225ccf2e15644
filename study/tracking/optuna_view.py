"""Copying the record to Optuna's storage, which is only a view: it can lag behind, or be deleted and rebuilt."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import json_to_distribution
from optuna.exceptions import StorageInternalError
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import DBAPIError

from study.log import root_cause
from study.record.journal import Record
from study.record.privacy import Audience
from study.record.trial import Ending, Trial
from study.spec.goal import Goal
from trainables.errors import InputError
from trainables.metrics import Direction

DIRECTIONS = {Direction.HIGHER: StudyDirection.MAXIMIZE, Direction.LOWER: StudyDirection.MINIMIZE}
STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class OptunaView:
    """An Optuna study for each arm's search, and for each arm in each confirm round."""

    def __init__(self, record: Record, goal: Goal, url: str, audience: Audience, prefix: str = "") -> None:
        """`prefix` starts the studies' names, in a database that others share."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.record, self.goal, self.audience, self.prefix = record, goal, audience, prefix
        self.study_ids: dict[str, int] = {}
        # By the trial's name: Optuna's id of those that it holds as running, and those that need no more writes.
        self.running_ids: dict[str, int] = {}
        self.settled: set[str] = set()
        with _explained():
            self.storage = _connect(url)
            self._read_storage()

    def sync(self) -> Iterator[None]:
        for trial in list(self.record.trials):
            if trial.name not in self.settled:
                with _explained():
                    self._sync_trial(self.audience.trial(trial))
                yield

    def _sync_trial(self, trial: Trial) -> None:
        if trial.name not in self.running_ids:
            self.running_ids[trial.name] = self.storage.create_new_trial(self._study_id(trial), self._frozen(trial))
        elif not trial.running:
            frozen, trial_id = self._frozen(trial), self.running_ids[trial.name]
            self.storage.set_trial_user_attr(trial_id, "ending", frozen.user_attrs["ending"])
            # Optuna keeps constraints among a trial's system attributes.
            for key, value in frozen.system_attrs.items():
                self.storage.set_trial_system_attr(trial_id, key, value)
            self.storage.set_trial_state_values(trial_id, frozen.state, frozen.values)
        if not trial.running:
            self.settled.add(trial.name)

    def _frozen(self, trial: Trial) -> FrozenTrial:
        start = trial.model_dump(mode="json", exclude={"suggestion", *Ending.model_fields})
        ending = {} if trial.running else {"ending": trial.model_dump(mode="json", include=set(Ending.model_fields))}
        return optuna.trial.create_trial(
            state=STATES[trial.outcome],
            params=trial.suggestion.params,
            distributions={name: json_to_distribution(text) for name, text in trial.suggestion.distributions.items()},
            values=[trial.validation[name] or 0.0 for name in self.goal.objectives] if trial.validation else None,
            constraints=self.goal.excesses(trial.scores) if trial.complete else {},
            user_attrs={"start": start, **ending},
        )

    def _study_name(self, trial: Trial) -> str:
        return self.prefix + (f"search/{trial.arm}" if trial.round is None else f"confirm/{trial.round}/{trial.arm}")

    def _study_id(self, trial: Trial) -> int:
        if (name := self._study_name(trial)) not in self.study_ids:
            directions = [DIRECTIONS[direction] for direction in self.goal.objectives.values()]
            self.study_ids[name] = self.storage.create_new_study(directions, name)
        return self.study_ids[name]

    def _read_storage(self) -> None:
        recorded = defaultdict(list)
        for trial in list(self.record.trials):
            recorded[self._study_name(trial)].append(trial)
        for name in (study.study_name for study in self.storage.get_all_studies()):
            if not name.startswith((f"{self.prefix}search/", f"{self.prefix}confirm/")):
                continue
            study_id = self.storage.get_study_id_from_name(name)
            stored = self.storage.get_all_trials(study_id, deepcopy=False)
            if not 0 < len(stored) <= len(recorded[name]) or not all(map(_shows, stored, recorded[name])):
                # It shows another record, such as one whose journal was deleted.
                self.storage.delete_study(study_id)
                continue
            self.study_ids[name] = study_id
            for frozen, trial in zip(stored, recorded[name], strict=False):
                if frozen.state.is_finished():
                    self.settled.add(trial.name)
                else:
                    trial_id = self.storage.get_trial_id_from_study_id_trial_number(study_id, frozen.number)
                    self.running_ids[trial.name] = trial_id


def _shows(frozen: FrozenTrial, trial: Trial) -> bool:
    same_trial = frozen.user_attrs.get("start", {}).get("started") == trial.started
    return same_trial and frozen.state in (TrialState.RUNNING, STATES[trial.outcome])


def _connect(url: str) -> optuna.storages.RDBStorage:
    if url.startswith("sqlite"):
        return optuna.storages.RDBStorage(url, engine_kwargs={"connect_args": {"timeout": 60}})
    # Servers drop connections that stay idle while trials train.
    options: dict[str, Any] = {"pool_pre_ping": True, "connect_args": {"connect_timeout": 10}}
    return optuna.storages.RDBStorage(re.sub(r"^[^:]+", "postgresql+psycopg", url), engine_kwargs=options)


@contextmanager
def _explained() -> Iterator[None]:
    """The database driver's own message says what is wrong, and never holds the password."""
    try:
        yield
    except (DBAPIError, StorageInternalError) as error:
        raise InputError(" ".join(str(root_cause(error)).split()).rstrip(".?") + ".") from error
