"""A study whose trials run in this process and end in a seeded random order, in place of Ray's."""

import random

import optuna

from study.execution.dispatch import make_job
from study.findings.summarise import summarise
from study.record.folder import StudyFolder, sqlite_url
from study.record.journal import Journal
from study.record.launch import note_launch, require_same_study
from study.record.privacy import Audience
from study.record.second_tries import prepare_second_tries
from study.search.retention import Retention
from study.search.stages import Stages
from study.tracking.optuna_view import OptunaView
from tests.helpers import CPU, DIGITS, merged, plan_of
from trainables.run.faults import report_of
from trainables.run.reports import KILLED
from trainables.run.worker import Worker

ARMS = {"zut": {"zero_input": {}}, "adjusted": {"logit_adjust": {"tau": 1}}}
SMALL = merged(DIGITS, {"arms": ARMS, "search": {"trials": 2}, "confirm": {"seeds": 2}})


class Study:
    def __init__(self, path, base=SMALL, clock=lambda: 0.0, **changes):
        self.plan, self.folder = plan_of(base, **changes), StudyFolder.create(path)
        self.record = Journal(self.folder)
        require_same_study(self.record, self.plan)
        self.told = []
        prepare_second_tries(self.record, self.plan, self.told.append)
        note_launch(self.record, self.plan, CPU)
        self.stages = Stages(self.plan, self.record, slots=3, clock=clock)
        self.trained = []

    def run(self, order=0, stop_after=None, loses_worker=lambda trial: False):
        chance, worker, retention = random.Random(order), Worker(), Retention(self.plan, self.record, self.folder)
        while len(self.trained) != stop_after:
            while len(self.stages.active) < 3 and self.stages.take():
                pass
            if self.stages.finished:
                break
            trial = chance.choice(list(self.stages.active.values()))
            death = KILLED
            if not loses_worker(trial):
                worker.start(make_job(self.stages, 0, trial))
                report = report_of(lambda: list(iter(worker.advance, True)))
                assert report.sound or not report.death.of_machine, report.message
                death = report.death
                self.trained.append(trial.key)
            if len(self.trained) != stop_after:
                self.stages.returned(trial, death)
                retention.drop_unneeded_weights(study_ended=False)
        retention.drop_unneeded_weights(study_ended=self.stages.finished)
        return self

    def in_optuna(self, name):
        url = sqlite_url(self.folder.path / "optuna.db")
        list(OptunaView(self.record, self.plan.goal, url, Audience(self.plan.file, False)).sync())
        return optuna.load_study(study_name=name, storage=url)

    @property
    def findings(self):
        return summarise(self.plan, self.record, self.folder, self.stages.round)

    @property
    def summary(self):
        """As `summary.json` has it."""
        return self.findings.model_dump(mode="json")

    @property
    def results(self):
        return {trial.name: (trial.params, trial.outcome, trial.validation, trial.test) for trial in self.record.trials}
