"""Which runs keep their weights: those that `export` could ask for, or that a correction may still start from."""

from collections import defaultdict

from study.findings.selection import best_trial, first_complete, search_goal
from study.record.folder import StudyFolder
from study.record.journal import Record
from study.record.trial import Trial
from study.spec.plan import Plan
from study.spec.study_file import BASELINE
from trainables.tasks import without_corrections


def awaits_baseline(plan: Plan, record: Record) -> bool:
    """Whether trials cannot be ranked yet, since a constraint is relative to a baseline that is still searching."""
    return (
        plan.goal.is_relative and sum(not trial.running for trial in record.searched(BASELINE)) < plan.budgets[BASELINE]
    )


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

    def drop_unneeded_weights(self, study_ended: bool) -> None:
        """Keep each arm's best search trial, and its first complete run in each confirm round."""
        if awaits_baseline(self.plan, self.record):
            return
        goal = search_goal(self.plan.goal, self.record.searched(BASELINE))
        self.holding += self.record.trials[self.seen :]
        self.seen = len(self.record.trials)
        groups: dict[tuple[str, int | None], list[Trial]] = defaultdict(list)
        for trial in self.holding:
            groups[trial.arm, trial.round].append(trial)
        needed = {key for trial in self.holding if trial.running for key in (trial.key, trial.training_key)}
        if not study_ended:
            needed |= {trial.training_key for trial in self.holding if trial.arm in self.sources}
        for (_, round_number), trials in groups.items():
            if kept := best_trial(trials, goal) if round_number is None else first_complete(trials):
                needed.add(kept.key)
        for key in {key for trial in self.holding for key in (trial.key, trial.training_key)} - needed:
            self.folder.run(key).weights.unlink(missing_ok=True)
            # A worker that died just after its result has left these.
            self.folder.run(key).drop_checkpoints()
        self.holding = [trial for trial in self.holding if {trial.key, trial.training_key} & needed]
