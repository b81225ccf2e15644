"""The record as its driver keeps it, in Optuna's storage."""

import re
from dataclasses import asdict
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.study import StudyDirection
from optuna.trial import BaseTrial, FrozenTrial, TrialState

from study.record.journal import Entry, Journal
from study.record.record import Record
from study.record.trial import Trial
from study.spec.goal import Goal
from trainables.metrics import Direction

NOTES_STUDY = "fairtrial"
DIRECTIONS = {Direction.HIGHER: "MAXIMIZE", Direction.LOWER: "MINIMIZE"}
STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class LiveRecord(Record):
    """One Optuna study for each arm's search and each confirm round, and one without trials for notes."""

    def __init__(self, url: str, journal: Journal, prefix: str = "") -> None:
        """`prefix` starts the names of the Optuna studies, in a database that others share."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.journal, self.prefix = journal, prefix
        self.storage = _connect(url)
        studies = [study for study in self.storage.get_all_studies() if study.study_name.startswith(prefix)]
        self._study_ids = {study.study_name: self.storage.get_study_id_from_name(study.study_name) for study in studies}
        self._notes_id = self._study_id(NOTES_STUDY, ["MAXIMIZE"])
        entries = {}
        for study in studies:
            study_id = self._study_ids[study.study_name]
            for stored in self.storage.get_all_trials(study_id, deepcopy=False):
                trial_id = self.storage.get_trial_id_from_study_id_trial_number(study_id, stored.number)
                entries[trial_id] = _entry_of(stored, [each.name for each in study.directions])
        self._trial_ids = sorted(entries)
        self._entries: list[Entry] = [entries[trial_id] for trial_id in self._trial_ids]
        super().__init__(
            self.storage.get_study_user_attrs(self._notes_id), [Trial(**entry["trial"]) for entry in self._entries]
        )
        self._reconcile()

    def note(self, key: str, value: Any) -> None:
        if key not in self.notes or self.notes[key] != value:
            self.journal.write_notes(self.notes | {key: value})
            self._store_note(key, value)

    def start(self, trial: Trial, suggested: BaseTrial, goal: Goal) -> None:
        """Store the trial with all its parameters, before it is dispatched."""
        entry = _entry(asdict(trial), suggested, [DIRECTIONS[each] for each in goal.objectives.values()])
        self.journal.write_entry(len(self.trials), entry)
        self._store_start(trial, entry)

    def end(self, trial: Trial, goal: Goal, **ending: Any) -> None:
        position = next(place for place in reversed(range(len(self.trials))) if self.trials[place] is trial)
        ended = Trial(**vars(trial) | ending)
        entry = self._entries[position] | {
            "trial": asdict(ended),
            "values": [ended.validation[name] or 0.0 for name in goal.objectives] if ended.validation else None,
            "constraints": goal.excesses(ended.validation) if ended.complete else {},
        }
        self.journal.write_entry(position, entry)
        self._store_end(position, entry)

    def _reconcile(self) -> None:
        """Give the database and the journal each what only the other has."""
        written, notes = self.journal.positions(), self.journal.read_notes()
        for key, value in notes.items():
            if key not in self.notes or self.notes[key] != value:
                self._store_note(key, value)
        if self.notes != notes:
            self.journal.write_notes(self.notes)
        for position in set(range(len(self.trials))) - written:
            self.journal.write_entry(position, self._entries[position])
        news = [position for position, trial in enumerate(self.trials) if trial.running]
        news += range(len(self.trials), max(written, default=-1) + 1)
        for position, entry in zip(news, self.journal.read_entries(news), strict=True):
            if position == len(self.trials):
                self._store_start(Trial(**entry["trial"] | {"outcome": "running"}), entry)
            if entry["trial"]["outcome"] != "running":
                self._store_end(position, entry)

    def _store_note(self, key: str, value: Any) -> None:
        self.storage.set_study_user_attr(self._notes_id, key, value)
        self.notes[key] = value

    def _store_start(self, trial: Trial, entry: Entry) -> None:
        name = f"search/{trial.arm}" if trial.round is None else f"confirm/{trial.round}/{trial.arm}"
        template = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=entry["params"],
            distributions={key: json_to_distribution(own) for key, own in entry["distributions"].items()},
            user_attrs={"start": asdict(trial)},
        )
        self._trial_ids.append(self.storage.create_new_trial(self._study_id(name, entry["directions"]), template))
        self._entries.append(entry)
        self.trials.append(trial)

    def _store_end(self, position: int, entry: Entry) -> None:
        trial, trial_id = self.trials[position], self._trial_ids[position]
        ending = {key: value for key, value in entry["trial"].items() if value != getattr(trial, key)}
        self.storage.set_trial_user_attr(trial_id, "ending", ending)
        # Optuna keeps constraints among a trial's system attributes, under names of its own.
        for key, excess in optuna.trial.create_trial(value=0, constraints=entry["constraints"]).system_attrs.items():
            self.storage.set_trial_system_attr(trial_id, key, excess)
        self.storage.set_trial_state_values(trial_id, STATES[ending["outcome"]], entry["values"])
        self._entries[position] = entry
        # In one step, because the MLflow mirror reads trials from its own thread.
        vars(trial).update(ending)

    def _study_id(self, name: str, directions: list[str]) -> int:
        if (name := self.prefix + name) not in self._study_ids:
            self._study_ids[name] = self.storage.create_new_study([StudyDirection[each] for each in directions], name)
        return self._study_ids[name]


def _connect(url: str) -> optuna.storages.RDBStorage:
    if url.startswith("sqlite"):
        return optuna.storages.RDBStorage(url, engine_kwargs={"connect_args": {"timeout": 60}})
    # Servers drop connections that stay idle while trials train.
    options = {"pool_pre_ping": True, "connect_args": {"connect_timeout": 10}}
    return optuna.storages.RDBStorage(re.sub(r"^[^:]+", "postgresql+psycopg", url), engine_kwargs=options)


def _entry(trial: dict[str, Any], suggested: BaseTrial, directions: list[str]) -> Entry:
    distributions = {name: distribution_to_json(own) for name, own in suggested.distributions.items()}
    return {"trial": trial, "params": suggested.params, "distributions": distributions, "directions": directions}


def _entry_of(stored: FrozenTrial, directions: list[str]) -> Entry:
    # An ending counts only once the state says so, since the two are written one after the other.
    ending = stored.user_attrs["ending"] if stored.state.is_finished() else {}
    entry = _entry(stored.user_attrs["start"] | ending, stored, directions)
    return entry | {"values": stored.values, "constraints": dict(stored.constraints)}
