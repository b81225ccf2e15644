"""`check --time`. What is timed is checked by `benchmarks/estimating.py`."""

import pytest

from study.commands import rehearsal
from study.commands.estimate import ArmCost, Schedule, duration, estimate
from study.commands.rehearsal import Cost
from tests.helpers import DIGITS, plan_of, small_run
from trainables.tasks.classification import Classification
from trainables.training.helper_models import HelperModels


def cost(seconds, test=0, by_seed=None, fits=None):
    return Cost(seconds, test, by_seed or {}, fits or {})


def test_runs_fill_the_slots_and_only_confirm_runs_score_test():
    schedule, arm = Schedule(slots=2, overhead=1), ArmCost(cost(9, test=5), None, None)
    assert schedule.stage([(arm, 0)] * 3, confirms=False) == 20
    assert schedule.stage([(arm, seed) for seed in range(4)], confirms=True) == 30


def test_corrections_share_their_training():
    schedule = Schedule(slots=1, overhead=0)
    baseline, corrected = ArmCost(cost(100), None, "plain"), ArmCost(cost(100), cost(1), "plain")
    assert schedule.stage([(baseline, 0), *[(corrected, 0)] * 12], confirms=False) == 112
    assert schedule.stage([(arm, seed) for seed in range(2) for arm in (baseline, corrected)], confirms=True) == 202


def test_helper_models_are_fitted_once_or_for_each_seed_while_others_wait():
    schedule, arm = Schedule(2, 0), ArmCost(cost(1, by_seed={"ratio": 10}, fits={"scorer": 100}), None, None)
    assert schedule.stage([(arm, 0)] * 2, confirms=False) == 111
    assert schedule.stage([(arm, 0), (arm, 1)], confirms=False) == 11
    assert schedule.stage([(arm, 0), (arm, 1)], confirms=True) == 11


def test_durations():
    assert list(map(duration, (0.2, 119, 150, 7000, 40_000, 10**6))) == [
        *("1 s", "119 s", "2.5 minutes", "117 minutes", "11 hours", "12 days")
    ]


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(rehearsal, "SECONDS_OF_STEPS", 0)
    monkeypatch.setattr(rehearsal, "SECONDS_OF_SCORING", 0)


def test_a_study_of_years_is_estimated_from_a_few_steps(tmp_path, monkeypatch, brief):
    monkeypatch.chdir(tmp_path)
    data = DIGITS["data"] | {"reference_per_class": 10}
    arms = {
        "twice": {"jtt": {"first_epochs": 2, "upweight": 5}},
        "weighted": {"importance_weight": {"epochs": 10**6, "folds": 2}},
        "shifted": {"posthoc_adjust": {}, "train": {"batch_size": {"choice": [4, 8]}}},
    }
    train = {"epochs": 10**5, "steps_per_epoch": 1000, "batch_size": 4}
    plan, before = plan_of(data=data, train=train, arms=arms), (dict(vars(Classification)), HelperModels.get)
    found = estimate(plan, import_seconds=1)
    assert min(found.search, found.confirm, found.fixed) > 0
    assert (dict(vars(Classification)), HelperModels.get) == before
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("task", ["multilabel", "segmentation", "reid"])
def test_other_tasks(tmp_path, brief, task):
    found = estimate(plan_of(small_run(task, tmp_path), confirm={"seeds": 0}), import_seconds=1)
    assert found.search > found.confirm == 0
