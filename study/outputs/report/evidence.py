"""All that a report draws on. It comes from the study's folder alone, so it needs no data and works mid-run."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.findings.differences import mean_score
from study.findings.summarise import shown_trial, summarise, with_descriptions
from study.record.folder import StudyFolder
from study.record.journal import Record
from study.record.summary import Difference, Findings, GroupScore, Summary
from study.record.trial import Trial
from study.spec.design import Design
from study.spec.study_file import BASELINE
from trainables.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Evidence:
    folder: StudyFolder
    record: Record

    @cached_property
    def design(self) -> Design:
        self.folder.use_stored_code()
        return Design(self.record.launch.file)

    @property
    def finished(self) -> bool:
        return bool(self.record.notes.summary)

    @cached_property
    def summary(self) -> Summary:
        """Mid-run there are no verdicts, since looking at a round before its end invites stopping at a lucky moment."""
        if stored := self.record.notes.summary:
            return stored if stored.metrics else with_descriptions(stored, self.design, self.record)
        summary = summarise(self.design, self.record, self.folder, None)
        ended = [each for each in summary.earlier_rounds if self._round_has_ended(each)]
        return summary.model_copy(update={"winner": None, "infeasible": None, "earlier_rounds": ended})

    @cached_property
    def featured(self) -> list[str]:
        """The baseline and the winner, or if the baseline won, the arm that came nearest."""
        arms = [name for name in self.summary.arms if self.run_of(name)]
        others = [name for name in arms if name != BASELINE]
        if self.summary.winner and self.summary.winner in others:
            others = [self.summary.winner]
        sign = self.design.task.metrics[self.design.search_metric].sign
        others.sort(key=lambda arm: -sign * np.mean([trial.score for trial in self.trials_of(arm)]))
        return [BASELINE, *others[:1]] if BASELINE in arms else others[:1]

    def trials_of(self, arm: str) -> list[Trial]:
        """Its complete confirm runs, or without those its best search trial."""
        if self.summary.round:
            return [trial for trial in self.record.confirmed(self.summary.round, arm) if trial.complete]
        return [trial] if (trial := shown_trial(self.record, self.summary, arm)) else []

    def run_of(self, arm: str) -> RunFolder | None:
        trial = shown_trial(self.record, self.summary, arm)
        return self.folder.run(trial.key) if trial else None

    def searched(self, arm: str) -> list[Trial]:
        return [trial for trial in self.record.searched(arm) if trial.complete]

    def scores_by_name(self, arm: str, key: str) -> dict[str, GroupScore]:
        """In the breakdown `key`. A round without predictions has only its runs' means, and no sizes."""
        found = self.summary.arms[arm]
        if scores := (found.classes | found.groups).get(key):
            return scores
        before, after = (self._mean_scores(name, key) for name in (BASELINE, arm))
        return {
            name: GroupScore(
                size=0,
                score=Difference(mean=score, low=None, high=None),
                change=Difference(mean=score - before[name], low=None, high=None)
                if name in before and arm != BASELINE
                else None,
            )
            for name, score in after.items()
        }

    def _mean_scores(self, arm: str, key: str) -> dict[str, float]:
        results = (self.folder.run(trial.key).read_result() for trial in self.trials_of(arm))
        runs = [result.details.get("test", {}).get(key, {}) for result in results if result]
        if not runs or len(runs) != len(self.summary.seeds):
            return {}
        means = {name: mean_score([run.get(name) for run in runs]) for name in runs[0]}
        return {name: mean for name, mean in means.items() if mean is not None}

    def _round_has_ended(self, findings: Findings) -> bool:
        runs = (
            self.record.confirmed(findings.round or 0, name)
            for name, arm in findings.arms.items()
            if arm.params is not None
        )
        return all(sum(not trial.running for trial in trials) == len(findings.seeds) for trials in runs)
