import io

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

from study.commands.display import show_findings
from study.console import make_console
from study.spec.goal import Goal
from study.spec.study_file import Search
from tests.helpers import DIGITS, merged, plan_of, start_run
from tests.studies.in_process import Study
from trainables.errors import InputError
from trainables.metrics import Direction, Metric
from trainables.run.loop import Run
from trainables.testing import finish
from trainables.validation import validate

METRICS = {"a": Metric(Direction.HIGHER), "b": Metric(Direction.LOWER), "c": Metric(Direction.HIGHER)}
TENTHS = st.integers(0, 10).map(lambda tenths: tenths / 10)
POSTHOC = merged(
    DIGITS, {"arms": {"posthoc": {"posthoc_adjust": {}}}, "search": {"trials": 3}, "confirm": {"seeds": 2}}
)


@given(
    st.lists(st.fixed_dictionaries(dict.fromkeys("abc", TENTHS)), min_size=1),
    st.sampled_from(["a", "b", {"a": 1, "b": 2}]),
)
def test_the_front_agrees_with_optuna_and_holds_the_pick(candidates, pick):
    goal = Goal.of(Search(objectives=("a", "b"), pick=pick, constraints={"c": {"at_least": 0.5}}), "a", METRICS)
    study = optuna.create_study(directions=["maximize", "minimize"])
    for each in candidates:
        study.add_trial(optuna.trial.create_trial(values=[each["a"], each["b"]], constraints={"c": 0.5 - each["c"]}))
    front, best = goal.front(candidates), max(candidates, key=goal.rank)
    assert front == [trial.number for trial in study.best_trials]
    assert candidates.index(best) in front if front else best["c"] == max(each["c"] for each in candidates)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"objectives": ["a", "b"]}, "need a rule to pick"),
        ({"objectives": ["a", "b"], "pick": "c"}, "search.pick: 'c' is not among the objectives"),
        ({"constraints": {"d": {"at_least": 1}}}, "search.constraints: this task has no metric 'd'"),
        ({"constraints": {"a": {"atleast": 1}}}, "Did you mean 'at_least'"),
        ({"constraints": {"a": {"at_least": 1}}, "prune": True}, "pruning goes by one metric"),
    ],
)
def test_a_wrong_goal_is_refused(search, message):
    with pytest.raises(InputError, match=message):
        Goal.of(validate(Search, search, "search"), "a", METRICS)


def test_a_search_with_two_objectives_and_a_constraint(tmp_path):
    objectives = ["few_shot_accuracy", "medium_shot_accuracy"]
    search = {
        "trials": 11,
        "objectives": objectives,
        "pick": objectives[0],
        "constraints": {objectives[1]: {"at_least": 0.5}},
    }
    arms = {"posthoc": {"posthoc_adjust": {"tau": {"low": 0, "high": 4}}}}
    study = Study(tmp_path, POSTHOC, search=search, arms=arms, train={"epochs": 6}).run()
    trials = study.record.searched("posthoc")
    feasible = [trial for trial in trials if trial.validation[objectives[1]] >= 0.5]
    assert 0 < len(feasible) < len(trials)
    assert study.summary["arms"]["posthoc"]["search"]["best_validation"] == max(trial.score for trial in feasible)
    stored = study.in_optuna("search/posthoc")
    on_front = {each["trial"] for each in study.summary["pareto_front"]} - {"baseline/search/0"}
    assert (
        set()
        < on_front
        <= {f"posthoc/search/{trial.number}" for trial in stored.best_trials}
        <= {trial.name for trial in feasible}
    )


def test_if_nothing_is_feasible_the_nearest_trial_is_shown_and_nothing_wins(tmp_path):
    study = Study(
        tmp_path,
        POSTHOC,
        search={"constraints": {"worst_class_accuracy": {"at_least": 1}, "accuracy": {"at_least": 1}}},
    ).run()
    nearest = max(
        study.record.trials, key=lambda trial: trial.validation["accuracy"] + trial.validation["worst_class_accuracy"]
    )
    assert (study.summary["winner"], study.summary["round"]) == (None, None)
    show_findings(make_console(printed := io.StringIO()), study.findings)
    assert "No winner: no arm met the constraints" in printed.getvalue()
    assert nearest.name in printed.getvalue()


@pytest.mark.parametrize("select", ["last", "best"])
def test_corrections_are_searched_without_retraining_and_equal_a_run_of_their_own(tmp_path, monkeypatch, select):
    epochs, train_epoch = [], Run.train_epoch
    monkeypatch.setattr(Run, "train_epoch", lambda run: epochs.append(run.config.seed) or train_epoch(run))
    study = Study(tmp_path / "study", POSTHOC, arms={"retrained": {"retrain_head": {}}}, train={"select": select}).run()
    assert len(study.record.trials) == 7 + 6
    # Two epochs for the search's seed and for each confirm seed.
    assert len(epochs) == 2 * len(set(epochs)) == 6
    for trial in study.record.trials[-2:]:
        alone = finish(start_run(tmp_path / trial.arm, trial.config.model_dump()))
        assert (alone.epoch, alone.validation, alone.test) == (trial.epoch, trial.validation, trial.test)


def test_a_method_that_fits_on_held_out_images_halves_validation_for_every_arm():
    plan = plan_of(arms={"dfr": {"dfr": {}}})
    assert [len(plan.data.splits[split].labels) for split in ("validation", "fit")] == [90, 90]
    assert plan.base_config.data.fit_share == 0.5
