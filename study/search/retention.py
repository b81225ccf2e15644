"""Which runs keep their weights: those that `export` could ask for, or that a correction may still start from."""

from collections import defaultdict
from collections.abc import Sequence

from study.findings.selection import contenders, first_complete, search_goal
from study.record.folder import StudyFolder
from study.record.journal import Record
from study.record.trial import Trial
from study.search.time_limit import budgets_of
from study.spec.goal import Goal
from study.spec.plan import Plan
from study.spec.study_file import BASELINE
from trainables.tasks import without_corrections

RUNNERS_UP = 5


def awaits_baseline(plan: Plan, record: Record) -> bool:
    """Whether trials cannot be ranked yet, since a constraint is relative to a baseline that is still searching."""
    ended = sum(not trial.running for trial in record.searched(BASELINE))
    return plan.goal.is_relative and ended < budgets_of(plan, record)[BASELINE]


class Retention:
    def __init__(self, plan: Plan, record: Record, folder: StudyFolder) -> None:
        self.plan, self.record, self.folder = plan, record, folder
        trained = {name: list(without_corrections(arm.extremes[0]).regularizers) for name, arm in plan.arms.items()}
        corrected = [trained[name] for name, arm in plan.arms.items() if arm.corrects]
        # The arms that train the same kind of model as one that corrects it afterwards.
        self.sources = {name for name, methods in trained.items() if methods in corrected}
        # The trials that may still have weights, among the first `seen`.
        self.holding: list[Trial] = []
        self.seen = 0
        # By arm: its contenders, after what they were worked out from.
        self.ranked: dict[str, tuple[object, Sequence[Trial]]] = {}

    def drop_unneeded_weights(self, study_ended: bool) -> None:
        """Keep each arm's best search trial, and its first complete run in each confirm round."""
        if awaits_baseline(self.plan, self.record):
            return
        goal = search_goal(self.plan.goal, self.record.searched(BASELINE))
        self.holding += self.record.trials[self.seen :]
        self.seen = len(self.record.trials)
        groups: dict[tuple[str, int | None], list[Trial]] = defaultdict(list)
        for trial in self.record.trials:
            groups[trial.arm, trial.round].append(trial)
        needed = {key for trial in self.record.trials if trial.running for key in (trial.key, trial.training_key)}
        if not study_ended:
            needed |= {trial.training_key for trial in self.holding if trial.arm in self.sources}
        # Later trials may make a runner-up the best, and without a confirm stage it would have to be trained again.
        spared = 1 if study_ended or self.plan.file.confirm.seeds else 1 + RUNNERS_UP
        for (arm, round_number), trials in groups.items():
            kept = self._contenders(arm, trials, goal)[:spared] if round_number is None else [first_complete(trials)]
            needed |= {trial.key for trial in kept if trial}
        for key in {key for trial in self.holding for key in (trial.key, trial.training_key)} - needed:
            self.folder.run(key).weights.unlink(missing_ok=True)
            # A worker that died just after its result has left these.
            self.folder.run(key).drop_checkpoints()
        self.holding = [trial for trial in self.holding if {trial.key, trial.training_key} & needed]

    def _contenders(self, arm: str, trials: list[Trial], goal: Goal) -> Sequence[Trial | None]:
        state = (goal, [trial.ended for trial in trials if not trial.running])
        if arm not in self.ranked or self.ranked[arm][0] != state:
            self.ranked[arm] = state, contenders(trials, goal)
        return self.ranked[arm][1]
