"""`search.hours`: ending the search while there is still time for the whole confirm round.

The search goes in turns of one trial for each arm, so all arms end with the same number.
"""

import time
from collections.abc import Callable
from statistics import fmean

import psutil

from study.record.journal import Journal, Record
from study.record.notes import CutShort
from study.record.trial import Trial
from study.spec.plan import Plan

# For runs that turn out slower than those before them, and for the report.
SAFETY_FACTOR = 1.2
SECONDS_BETWEEN_NOTES = 30
# A training step costs about three passes forward.
PASSES_PER_STEP = 3


def process_age() -> float:
    return time.time() - psutil.Process().create_time()


def budgets_of(plan: Plan, record: Record) -> dict[str, int]:
    """The plan's, unless its hours have cut the search short. Then that stands, so that a finished study stays so."""
    cut = record.notes.cut_short
    if cut is None or cut.hours != plan.file.search.hours:
        return plan.budgets
    return {name: min(budget, cut.trials) for name, budget in plan.budgets.items()}


class TimeLimit:
    def __init__(self, plan: Plan, record: Journal, slots: int, clock: Callable[[], float]) -> None:
        """`clock` gives the seconds since this launch began."""
        self.plan, self.record, self.slots, self.clock = plan, record, slots, clock
        self.earlier_launches = record.notes.seconds
        # By trial: when a worker that had already started got it.
        self.dispatched: dict[str, float] = {}
        self.workers_started = False
        # What trials took outside their epochs and corrections.
        self.overheads: list[float] = []
        if record.notes.cut_short and record.notes.cut_short.hours != plan.file.search.hours:
            record.note(cut_short=None)

    @property
    def spent(self) -> float:
        return self.earlier_launches + self.clock()

    def note_time(self, now: bool = False) -> None:
        """For the next launch, which counts on from it."""
        if now or self.spent - self.record.notes.seconds > SECONDS_BETWEEN_NOTES:
            self.record.note(seconds=self.spent)

    def taken(self, trial: Trial) -> None:
        if self.workers_started:
            self.dispatched[trial.name] = self.clock()

    def returned(self, trial: Trial) -> None:
        self.workers_started = True
        if (since := self.dispatched.pop(trial.name, None)) is not None and not trial.running:
            self.overheads.append(max(0.0, self.clock() - since - trial.seconds))

    def allows(self, index: int) -> bool:
        """Whether an arm may have the trial at `index` now. If there is no time for it, that ends the search."""
        if (hours := self.plan.file.search.hours) is None:
            return True
        searched = {name: self.record.searched(name) for name in self.plan.arms}
        budgets = self.plan.budgets
        if not index or any(len(trials) > index for trials in searched.values()):
            return True
        # Turns wait for each other, unless a relative constraint makes the other arms wait for the baseline.
        behind = any(len(trials) < min(index, budgets[name]) for name, trials in searched.items())
        if behind and not self.plan.goal.is_relative:
            return False
        if any(all(trial.running for trial in trials) for trials in searched.values()):
            # Nothing is known of some arm's time, so only trials that delay no other may start.
            return sum(min(index + 1, budget) for budget in budgets.values()) <= self.slots
        ahead = self._wall_time(self._search_work(searched, index)) + self._wall_time(self._confirm_work(searched))
        if self.spent + SAFETY_FACTOR * ahead <= 3600 * hours:
            return True
        self.record.note(cut_short=CutShort(hours=hours, trials=index), seconds=self.spent)
        return False

    def _search_work(self, searched: dict[str, list[Trial]], index: int) -> list[float]:
        """The seconds of each trial that has not ended, up to the turn at `index`."""
        work, overhead = [], fmean(self.overheads or [0.0])
        for name, trials in searched.items():
            ended = [trial.seconds for trial in trials if not trial.running]
            count = min(index + 1, self.plan.budgets[name]) - len(ended)
            # The first may have trained the model that the others only correct.
            work += [fmean(ended[1:] or ended) + overhead] * count
        return work

    def _confirm_work(self, searched: dict[str, list[Trial]]) -> list[float]:
        """The seconds of each confirm run, if each arm's slowest setting should be its best."""
        # Work that trials share is charged to the first of them.
        longest: dict[str, float] = {}
        for trial in self.record.trials:
            longest[trial.training_key] = max(longest.get(trial.training_key, 0.0), trial.seconds)
        sizes, epochs = self.plan.overview.sizes, self.plan.base_config.train.epochs
        passes = epochs * (PASSES_PER_STEP * sizes.get("train", 0) + sizes.get("validation", 0))
        test_share = sizes.get("test", 0) / max(1, passes)
        work, overhead = [], fmean(self.overheads or [0.0])
        trained: set[str] = set()
        for trials in searched.values():
            models = {trial.training_key for trial in trials}
            seconds = training = max(longest[key] for key in models)
            if len(models) == 1 and models <= trained:
                seconds = max(trial.seconds for trial in trials)
            elif len(models) == 1:
                trained |= models
            work.append(seconds + test_share * training + overhead)
        return work * self.plan.file.confirm.seeds

    def _wall_time(self, work: list[float]) -> float:
        """At worst, the longest run starts last."""
        longest = max(work, default=0.0)
        return longest + (sum(work) - longest) / self.slots * (len(work) > self.slots)
