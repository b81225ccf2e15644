"""Live progress: a bar on a terminal, and a line for each trial in a log."""

import time
from collections import Counter, defaultdict
from datetime import timedelta
from statistics import fmean

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from study.console import describe_point, say
from study.findings.selection import best_trial
from study.record.trial import Trial
from study.search.stages import Stages
from study.search.time_limit import budgets_of

SECONDS_BETWEEN_UPDATES = 2


class StudyProgress:
    def __init__(self, stages: Stages, console: Console) -> None:
        self.stages, self.console = stages, console
        self.unannounced = [trial for trial in stages.record.trials if trial.running]
        self.seen, self.next_update = len(stages.record.trials), 0.0
        self.best: Trial | None = None
        self._consider(stages.record.trials)
        self.bar = Progress(
            BarColumn(20),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self.row = self.bar.add_task("starting Ray", total=None)

    def update(self, trial_ended: bool) -> None:
        # The estimate reads each running trial's folder, which may be far away.
        if not trial_ended and (not self.console.is_terminal or time.monotonic() < self.next_update):
            return
        self.next_update = time.monotonic() + SECONDS_BETWEEN_UPDATES
        self.unannounced += self.stages.record.trials[self.seen :]
        self.seen = len(self.stages.record.trials)
        news = [trial for trial in self.unannounced if not trial.running]
        self.unannounced = [trial for trial in self.unannounced if trial.running]
        self._consider(news)
        done, left = self._counts()
        total = done + left.total()
        best = f"best in search {self.best.score:.4f} ({self.best.arm})" if self.best else "no best yet"
        status = f"{done}/{total} trials, {self._time_left(left)}, {best}"
        self.bar.update(self.row, completed=done, total=total, description=status)
        for trial in news:
            if trial.outcome == "failed":
                setting = f" ({describe_point(trial.params)})" if trial.params else ""
                say(self.console, f"{trial.name} failed{setting}: {trial.reason}", "yellow")
                if (traceback := self.stages.folder.run(trial.key).traceback).is_file():
                    say(self.console, f"  See {traceback}", "yellow")
            elif not self.console.is_terminal:
                say(self.console, f"{trial.name} {trial.outcome}, validation {trial.score:.4f} | {status}")

    def _counts(self) -> tuple[int, Counter[str]]:
        """The trials that have ended, and by arm those that are left."""
        plan, current = self.stages.plan, self.stages.round
        left = Counter(budgets_of(plan, self.stages.record))
        for arm in plan.arms:
            if current is None or current.settings[arm] is not None:
                left[arm] += plan.file.confirm.seeds
        rounds = (None, current.number) if current else (None,)
        ended = Counter(
            trial.arm
            for trial in self.stages.record.trials
            if not trial.running and trial.arm in plan.arms and trial.round in rounds
        )
        return ended.total(), left - ended

    def _time_left(self, left: Counter[str]) -> str:
        """From the time that each arm's trials have taken, or before any has ended, from the first epochs."""
        active = [self.stages.folder.run(key).read_history() for key in self.stages.training]
        by_arm = defaultdict(list)
        for trial in self.stages.record.trials:
            if trial.seconds:
                by_arm[trial.arm].append(trial.seconds)
        durations = [*map(fmean, by_arm.values())] or [
            fmean(epoch.seconds for epoch in history) * self.stages.plan.base_config.train.epochs
            for history in active
            if history
        ]
        if not durations:
            return "time left unknown"
        spent = sum(epoch.seconds for history in active for epoch in history)
        work = sum(count * fmean(by_arm[arm] or durations) for arm, count in left.items())
        seconds = max(0, work - spent) / max(1, min(self.stages.slots, left.total()))
        return f"{timedelta(seconds=round(seconds))} left"

    def _consider(self, trials: list[Trial]) -> None:
        searched = (trial for trial in trials if trial.round is None and trial.arm in self.stages.plan.arms)
        self.best = best_trial([*filter(None, [self.best]), *searched], self.stages.goal)
