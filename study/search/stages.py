"""Which trial comes next. Starting, resuming and extending a study all read the answer from the record."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from search_spaces.optuna_form import stored_form
from search_spaces.space import Point
from study.findings.selection import chosen_trial, search_goal, trials_to_confirm
from study.record.journal import Journal
from study.record.trial import Ending, Round, Suggestion, Trial
from study.search.pruning import FEWEST_PEERS, pruning_thresholds
from study.search.retention import awaits_baseline
from study.search.rounds import current_round
from study.search.sampling import Sampler
from study.search.time_limit import TimeLimit, budgets_of, process_age
from study.spec.arms import Arm
from study.spec.goal import Goal
from study.spec.plan import Plan
from study.spec.study_file import BASELINE
from trainables.config import RunConfig
from trainables.errors import InputError
from trainables.run.reports import LOST, Death
from trainables.run.resolved import ResolvedConfig
from trainables.storage.files import digest, write_text
from trainables.storage.run_folder import write_failure
from trainables.tasks import without_corrections


class Stages:
    def __init__(self, plan: Plan, record: Journal, slots: int, clock: Callable[[], float] = process_age) -> None:
        """`slots` is the number of trials that run at once, and `clock` gives the seconds since the launch."""
        self.plan, self.record, self.folder, self.slots = plan, record, record.folder, slots
        self.hardware, self.lag = record.launch.hardware, _lag(plan, slots)
        self.samplers = {name: Sampler(arm, record.launch.file.search, plan.goal) for name, arm in plan.arms.items()}
        self.time_limit = TimeLimit(plan, record, slots, clock)
        self.round: Round | None = None
        # The trials that workers have, by key.
        self.active: dict[str, Trial] = {}
        # Those of them that train their model, by training key. Once it is trained, any number may correct it.
        self.training: dict[str, Trial] = {}
        self.waiting = deque(trial for trial in record.trials if trial.running and trial.arm in plan.arms)
        # Whether `propose` has found nothing, and no trial has returned since.
        self.exhausted = False
        # By run, the epochs that it had and the kind of death, so that only deaths without progress add up.
        self.deaths: Counter[tuple[str, int, bool, int]] = Counter()
        self.reopened: set[str] = set()
        # The runs whose time a trial has been charged with.
        self.charged = {key for trial in record.trials if not trial.running for key in (trial.key, trial.training_key)}

    @property
    def finished(self) -> bool:
        return self.exhausted and not self.active

    @property
    def all_taken(self) -> bool:
        """Whether no further trial will come, unless a worker dies."""
        if self.propose() or self.waiting:
            return False
        if self.plan.file.confirm.seeds or not self.active:
            return self.round is not None or not self.active
        return all(len(self.record.searched(name)) >= most for name, most in budgets_of(self.plan, self.record).items())

    @property
    def goal(self) -> Goal:
        """With the baseline's scores so far."""
        return search_goal(self.plan.goal, self.record.searched(BASELINE))

    def propose(self) -> bool:
        """Record new trials, and end those whose runs exist, until `take` has one to give. Returns whether it has."""
        while not self.exhausted:
            for trial in list(self.waiting):
                if self._is_taken(trial):
                    continue
                if not self._collect(trial):
                    return True
                self.waiting.remove(trial)
            if proposed := self._next_search_trial() or self._next_confirm_trial():
                self.waiting.append(proposed)
            elif not self._reopen_exported_trials():
                self.exhausted = True
        return False

    def take(self) -> Trial | None:
        if not self.propose():
            return None
        trial = next(trial for trial in self.waiting if not self._is_taken(trial))
        self.waiting.remove(trial)
        self.active[trial.key] = trial
        model = self.folder.run(trial.training_key)
        if not (model.result.is_file() and model.weights.is_file()):
            self.training[trial.training_key] = trial
        self.time_limit.taken(trial)
        return trial

    def returned(self, trial: Trial, death: Death = LOST) -> None:
        """The trial's worker has ended it, or has died."""
        del self.active[trial.key]
        if self.trains(trial):
            del self.training[trial.training_key]
        self.exhausted = False
        ended = self._collect(trial)
        self.time_limit.returned(trial)
        if ended:
            return
        run, training = self.folder.run(trial.key), self.folder.run(trial.training_key)
        place = (trial.key, len(training.read_history()), death.of_machine, death.attempts)
        self.deaths[place] += 1
        if self.deaths[place] == death.attempts:
            if death.of_machine:
                raise OSError(f"for {trial.name}, {death.reason}")
            if death.stack:
                write_text(run.traceback, death.stack)
            write_failure(death.reason, run, training)
        self.waiting.appendleft(trial)

    def trains(self, trial: Trial) -> bool:
        """Whether an active trial trains its model, and does not only correct one."""
        return self.training.get(trial.training_key) is trial

    def _is_taken(self, trial: Trial) -> bool:
        return trial.key in self.active or trial.training_key in self.training

    def _collect(self, trial: Trial) -> bool:
        """Record the trial's ending, if its folder has one."""
        run = self.folder.run(trial.key)
        if (result := run.read_result()) is None:
            return False
        history = run.read_history() or self.folder.run(trial.training_key).read_history()
        training = 0.0 if trial.training_key in self.charged else sum(epoch.seconds for epoch in history)
        correcting = 0.0 if trial.key in self.charged else result.correction_seconds
        self.charged |= {trial.key, trial.training_key}
        ending = Ending(
            outcome=result.outcome,
            reason=result.reason,
            epoch=result.epoch,
            validation=result.validation,
            test=result.test,
            parts={
                f"{key}/{name}": score
                for key in self.plan.goal.breakdowns & self.plan.goal.constraints.keys()
                for name, score in result.details.get("validation", {}).get(key, {}).items()
            },
            doubts=result.doubts,
            curve=[score for epoch in history if (score := epoch.validation.get(trial.config.metric)) is not None],
            seconds=trial.seconds + training + correcting,
            ended=time.time(),
            workers=result.workers,
        )
        self.record.end(trial, ending)
        return True

    def _reopen_exported_trials(self) -> bool:
        """Without a confirm stage, each arm's best search trial is exported. Its weights may have been dropped while
        it was behind, or behind in another arm. Returns whether any must be trained again.
        """
        if self.plan.file.confirm.seeds or self.active or self.waiting:
            return False
        goal = self.goal
        for trial in filter(None, [chosen_trial(self.record.searched(name), goal) for name in self.plan.arms]):
            if not (run := self.folder.run(trial.key)).weights.is_file() and trial.name not in self.reopened:
                self.reopened.add(trial.name)
                run.result.unlink(missing_ok=True)
                self.record.end(trial, Ending(seconds=trial.seconds))
                self.waiting.append(trial)
        return bool(self.waiting)

    def _next_search_trial(self) -> Trial | None:
        # The arms take turns, so that one seldom has to wait for its own earlier trials.
        searched = {name: self.record.searched(name) for name in self.plan.arms}
        budgets = budgets_of(self.plan, self.record)
        for name, earlier in sorted(searched.items(), key=lambda entry: len(entry[1])):
            index, sampler = len(earlier), self.samplers[name]
            if index >= budgets[name]:
                continue
            known = earlier[: max(0, index - self.lag + 1)]
            # Pruning goes by one metric, and by a gap it would keep the useless models that the guard rules out.
            prunes = self.plan.file.search.prune and not self.plan.goal.guarded
            prunable = prunes and not self.plan.arms[name].corrects and len(known) >= FEWEST_PEERS
            if (prunable or sampler.learns_at(index)) and any(trial.running for trial in known):
                continue
            # The baseline's scores must not depend on which of its trials happen to have ended.
            baseline = known if name == BASELINE else searched[BASELINE]
            if sampler.learns_at(index) and name != BASELINE and awaits_baseline(self.plan, self.record):
                continue
            if not self.time_limit.allows(index):
                continue
            point = sampler.next_point(earlier, len(known), search_goal(self.plan.goal, baseline))
            return self._start(sampler.arm, index, None, point, sampler.seed_at(index), known if prunable else ())
        # If time has just run out, arms that were waiting for the baseline's search still get their share.
        return None if budgets == budgets_of(self.plan, self.record) else self._next_search_trial()

    def _next_confirm_trial(self) -> Trial | None:
        if not self.plan.file.confirm.seeds:
            return None
        if self.round is None:
            searched = {name: self.record.searched(name) for name in self.plan.arms}
            if any(trial.running for trials in searched.values() for trial in trials):
                return None
            best = trials_to_confirm(searched, self.goal)
            if not any(best.values()):
                return None
            self.round = current_round(self.record, self.plan, best)
        for index, seed in enumerate(self.round.seeds):
            for name, point in self.round.settings.items():
                if point is not None and len(self.record.confirmed(self.round.number, name)) == index:
                    return self._start(self.plan.arms[name], index, self.round.number, point, seed)
        return None

    def _start(
        self, arm: Arm, index: int, round_number: int | None, point: Point, seed: int, peers: Sequence[Trial] = ()
    ) -> Trial:
        try:
            config = arm.config(point, seed)
        except InputError:
            # Values that are each allowed may clash together. The worker fails such a trial with the reason.
            resolved, thresholds = ResolvedConfig(**arm.values(point, seed)), {}
            key = training_key = digest(resolved.model_dump())
        else:
            resolved = ResolvedConfig.of(config, self.hardware)
            thresholds = pruning_thresholds(
                peers, config.train.validated_epochs, self.plan.task.metrics[config.metric].direction
            )
            key, training_key = (self._recorded_keys.get(each, each) for each in self._keys(config, thresholds))
        trial = Trial(
            stage="search" if round_number is None else "confirm",
            arm=arm.name,
            index=index,
            round=round_number,
            params=point,
            suggestion=Suggestion(**stored_form(arm.space, point)),
            config=resolved,
            key=key,
            training_key=training_key,
            started=time.time(),
            prune_below=thresholds,
            position=arm.space.position(point) if self.samplers[arm.name].smooths and round_number is None else {},
        )
        self.record.start(trial)
        return trial

    def _keys(self, config: RunConfig, thresholds: dict[str, float]) -> list[str]:
        """Of the run, and of its training alone."""
        runs = (ResolvedConfig.of(run, self.hardware) for run in (config, without_corrections(config)))
        return [self.plan.key_of(run, self.hardware, thresholds) for run in runs]

    @cached_property
    def _recorded_keys(self) -> dict[str, str]:
        """The keys of the recorded runs, by the keys that they would get now.

        The two differ after an upgrade has added a setting, or an arm a plug-in. The runs are still the same ones.
        """
        recorded: dict[str, str] = {}
        for trial in self.record.trials:
            if arm := self.plan.arms.get(trial.arm):
                with suppress(InputError):
                    keys = self._keys(arm.config(trial.params, trial.config.seed), trial.prune_below)
                    recorded |= zip(keys, (trial.key, trial.training_key), strict=True)
        return recorded


def _lag(plan: Plan, slots: int) -> int:
    """How many of an arm's trials may run without each other's results."""
    searching_arms = sum(budget > 1 for budget in plan.budgets.values()) or 1
    share_of_slots = math.ceil(slots / searching_arms)
    # With more than a third of its trials running blind, a search would be little better than a random one.
    lag = min(share_of_slots, plan.file.search.trials // 3)
    return 1 if slots == 1 else max(2, lag)
