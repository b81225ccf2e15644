"""`search.hours`, and the number of runs that a plan announces."""

import io

import pytest

from study.commands.display import show_plan
from study.console import make_console
from tests.helpers import DIGITS, merged
from tests.studies.in_process import Study
from tests.studies.scripted import Scripted

ARMS = {"quick": {"logit_adjust": {}}, "slow": {"focal": {}}}
LIMITED = merged(DIGITS, {"arms": ARMS, "search": {"trials": 40, "hours": 1}, "confirm": {"seeds": 5}})


def study_in(path, **changes):
    def seconds(trial):
        return 200.0 if trial.arm == "slow" else 50.0

    return Scripted(path, LIMITED, lambda trial: 0.5, seconds, **changes)


def assert_whole(study, seconds):
    assert 1 < study.counts["quick"] == study.counts["slow"] < 40
    assert all(len(study.record.confirmed(1, arm)) == 5 for arm in study.plan.arms)
    assert 0.6 * 3600 < seconds <= 3600


@pytest.mark.parametrize(
    "changes",
    [{}, {"search": {"constraints": {"accuracy": {"max_loss": 0.1}}}, "train": {"lr": {"low": 0.01, "high": 0.1}}}],
    ids=["plain", "arms wait for the baseline"],
)
def test_the_hours_hold_with_equal_trials_and_a_whole_confirm_round(tmp_path, changes):
    study = study_in(tmp_path, **changes).run()
    assert_whole(study, study.now)
    assert study.counts["baseline"] == (study.counts["slow"] if changes else 1)


def test_the_hours_count_all_launches_and_a_finished_study_stays_finished(tmp_path):
    first = study_in(tmp_path).run(stop_after=30)
    resumed = study_in(tmp_path).run()
    assert_whole(resumed, first.now + resumed.now)
    assert study_in(tmp_path).run().trained == []

    added = study_in(tmp_path, arms={"more": {"mixup": {}}}).run()
    assert added.counts["more"] == added.counts["slow"] == resumed.counts["slow"]
    assert study_in(tmp_path, search={"hours": 10}).run().counts == {"baseline": 1, "quick": 40, "slow": 40}


def test_too_few_hours_still_give_each_arm_a_trial_and_its_confirm_runs(tmp_path):
    study = study_in(tmp_path, search={"hours": 0.01}).run()
    assert (set(study.counts.values()), len(study.trained)) == ({1}, 3 + 15)


def test_a_plan_counts_the_runs_and_the_trainings_that_the_study_makes(tmp_path):
    arms = {"posthoc": {"posthoc_adjust": {}}, "focal": {"focal": {"gamma": {"choice": [1, 2]}}}}
    study = Study(tmp_path, DIGITS, arms=arms, search={"trials": 3}, confirm={"seeds": 1}, train={"epochs": 1}).run()
    assert study.plan.runs == len(study.record.trials) == 9
    assert sum(study.plan.trainings.values()) == len({trial.training_key for trial in study.record.trials})
    show_plan(make_console(printed := io.StringIO()), study.plan)
    assert "Runs: 9, of which 6 search and 3 confirm. At most 5 train" in printed.getvalue()
