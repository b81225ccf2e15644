"""A study whose runs' scores and times come from the test, so that a search of any size takes no training."""

import heapq

from study.search.retention import Retention
from tests.studies.in_process import Study
from trainables.storage.run_folder import Epoch, Result


class Scripted(Study):
    """Three trials run at a time, on a clock that only their `seconds` move. A `score` of None fails the trial."""

    def __init__(self, path, base, score, seconds=lambda trial: 1.0, **changes):
        self.now, self.score, self.seconds = 0.0, score, seconds
        super().__init__(path, base, lambda: self.now, **changes)

    def run(self, stop_after=None):
        retention, running = Retention(self.plan, self.record, self.folder), []
        while len(self.trained) != stop_after:
            while len(running) < 3 and (trial := self.stages.take()):
                heapq.heappush(running, (self.now + self.seconds(trial), trial.name, trial))
            if not running:
                break
            self.now, _, trial = heapq.heappop(running)
            run, score = self.folder.run(trial.key), self.score(trial)
            scores = dict.fromkeys(self.plan.task.metrics, score)
            run.write_history([Epoch(1, self.now, self.seconds(trial), {}, scores)])
            run.weights.write_bytes(b"")
            run.write_result(Result("failed", "scripted") if score is None else Result("complete", None, 1, scores))
            self.trained.append(trial.name)
            self.stages.returned(trial)
            self.stages.time_limit.note_time()
            retention.drop_unneeded_weights(study_ended=False)
        retention.drop_unneeded_weights(study_ended=self.stages.finished)
        return self

    @property
    def counts(self):
        return {arm: len(self.record.searched(arm)) for arm in self.plan.arms}
