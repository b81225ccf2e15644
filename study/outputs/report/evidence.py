"""All that a report draws on. It comes from the study's folder alone, so it needs no data and works mid-run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from study.findings.summarise import Summary, shown_trial, summarise
from study.record.folder import StudyFolder
from study.record.record import Record
from study.record.stored_code import use_stored_code
from study.record.trial import Trial
from study.spec.arms import build_arms, config_in_full
from study.spec.design import Design
from study.spec.study_file import BASELINE, StudyFile
from trainables.storage.run_folder import RunFolder
from trainables.tasks import parse_config


@dataclass(frozen=True)
class Evidence:
    folder: StudyFolder
    record: Record

    @cached_property
    def design(self) -> Design:
        use_stored_code(self.folder)
        file = StudyFile(**self.record.notes["file"])
        return Design(file, build_arms(file))

    @property
    def finished(self) -> bool:
        return bool(self.record.notes.get("summary"))

    @cached_property
    def summary(self) -> Summary:
        """Mid-run there are no verdicts, since looking at a round before its end invites stopping at a lucky moment."""
        if self.finished:
            return self.record.notes["summary"]
        summary = summarise(self.design, self.record, None)
        ended = [each for each in summary["earlier_rounds"] if self._round_has_ended(each)]
        return summary | {"winner": None, "infeasible": None, "earlier_rounds": ended}

    @cached_property
    def featured(self) -> list[str]:
        """The baseline and the winner, or if the baseline won, the arm that came nearest."""
        arms = [name for name in self.summary["arms"] if self.run_of(name)]
        others = [name for name in arms if name != BASELINE]
        if self.summary["winner"] in others:
            others = [self.summary["winner"]]
        sign = self.design.task.metrics[self.design.search_metric].sign
        others.sort(key=lambda arm: -sign * np.mean([trial.score for trial in self.trials_of(arm)]))
        return [BASELINE] * (BASELINE in arms) + others[:1]

    def trials_of(self, arm: str) -> list[Trial]:
        """Its complete confirm runs, or without those its best search trial."""
        if self.summary["round"]:
            return [trial for trial in self.record.confirmed(self.summary["round"], arm) if trial.complete]
        return [trial] if (trial := shown_trial(self.record, self.summary, arm)) else []

    def run_of(self, arm: str) -> RunFolder | None:
        trial = shown_trial(self.record, self.summary, arm)
        return self.folder.run(trial.key) if trial else None

    def searched(self, arm: str) -> list[Trial]:
        return [trial for trial in self.record.searched(arm) if trial.complete]

    def method_settings(self, trial: Trial, method: str) -> dict[str, Any]:
        return config_in_full(parse_config(trial.config))[method]

    def _round_has_ended(self, findings: Summary) -> bool:
        runs = (
            self.record.confirmed(findings["round"], name)
            for name, arm in findings["arms"].items()
            if arm["params"] is not None
        )
        return all(sum(not trial.running for trial in own) == len(findings["seeds"]) for own in runs)
