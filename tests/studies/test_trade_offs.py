import io

import numpy as np
import optuna
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from study.commands.display import show_findings
from study.console import make_console
from study.findings.selection import best_trial, search_goal
from study.outputs.tables.files import table_files
from study.record.trial import Trial
from study.spec.goal import Goal
from study.spec.study_file import Search
from tests.helpers import DIGITS, merged, plan_of, start_run, write_parquet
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


def test_a_constant_predictor_is_neither_better_nor_the_winner(tmp_path):
    metric = "equalised_odds_gap"
    data = {"classes": [3, 8], "long_tail": {"ratio": 4, "head": 100}, "shortcut": {"strength": 0.9}}
    arms = {"constant": {"posthoc_adjust": {"tau": 50}}, "searched": {"posthoc_adjust": {"tau": {"choice": [0.1, 50]}}}}
    study = Study(
        tmp_path, DIGITS, data=data, arms=arms, search={"metric": metric}, train={"epochs": 10}, confirm={"seeds": 12}
    ).run()
    findings = study.findings
    assert (findings.arms["constant"].test[metric], findings.arms["constant"].verdict) == ([0] * 12, "trade-off")
    assert findings.arms["searched"].params == {"posthoc_adjust.tau": 0.1}
    assert findings.winner != "constant"
    show_findings(make_console(printed := io.StringIO()), findings)
    for shown in (
        printed.getvalue(),
        *(table.decode() for name, table in table_files(findings).items() if "verdicts" in name),
    ):
        assert all(text in shown for text in ("trade-off", "0.5", "class 3"))
    assert all(text in printed.getvalue() for text in ("The baseline had no search", "chance alone gives"))


def test_a_baseline_that_collapses_is_not_the_yardstick_of_a_search_by_a_gap():
    metrics = {"gap": Metric.rate(None, Direction.LOWER, needs_guard=True), "main": Metric.rate()}
    scores = [{"gap": 0, "main": 0.5}, {"gap": 0.2, "main": 0.9}, {"gap": 0.1, "main": 0.89}]
    trials = [Trial.model_construct(outcome="complete", validation=each) for each in scores]
    goal = search_goal(Goal.of(Search(), "gap", metrics, main="main"), trials)
    assert best_trial(trials, goal) is trials[2]
    unguarded = Goal.of(Search(constraints={"main": {"at_least": 0}}), "gap", metrics, main="main")
    assert best_trial(trials, search_goal(unguarded, trials)) is trials[0]


def test_no_group_may_lose_and_the_order_of_endings_changes_nothing(tmp_path):
    data = {"classes": [3, 8], "long_tail": {"ratio": 4, "head": 100}, "shortcut": {"strength": 0.9}}
    search = {"trials": 10, "constraints": {"group_accuracy": {"max_loss": 0.02}}}
    changes = {"data": data, "search": search, "train": {"epochs": 10, "lr": {"low": 0.03, "high": 0.1}}}
    arms = {"posthoc": {"posthoc_adjust": {"tau": {"low": 0, "high": 1.5}}}}
    study, other = (Study(tmp_path / str(order), POSTHOC, arms=arms, **changes).run(order) for order in (0, 1))
    assert study.results == other.results

    def by_group(trial):
        return np.array([*study.folder.run(trial.key).read_result().details["validation"]["group_accuracy"].values()])

    reference = by_group(max(study.record.searched("baseline"), key=lambda trial: trial.score))
    trials = study.record.searched("posthoc")
    feasible = [trial for trial in trials if (reference - by_group(trial)).max() <= 0.02]
    assert 0 < len(feasible) < len(trials)
    assert study.findings.search_of("posthoc").best_validation == max(trial.score for trial in feasible)
    assert "every group_accuracy at most 0.02 worse than the baseline's" in study.findings.goal
    with pytest.raises(InputError, match="this data has no groups"):
        plan_of(search=search)


def test_groups_are_summarised_with_intervals_and_the_small_ones_are_named(tmp_path):
    digits, rows = load_digits(), np.arange(600)
    site = np.where(rows < 6, "tiny", np.array(["north", "south", ""])[rows % 3])
    for split, part in {"test": rows[:300], "train": rows[300:]}.items():
        images = (digits.images[part] * 15).astype(np.uint8)
        write_parquet(tmp_path / f"data/{split}.parquet", images, digits.target[part] % 2, site=site[part])
    data = {"format": "parquet", "path": str(tmp_path / "data"), "long_tail": None, "group_column": "site"}
    study = Study(tmp_path / "out", DIGITS, data=data, arms={"focal": {"focal": {"gamma": 2}}}).run()
    findings = study.findings
    by_group, before = (findings.arms[arm].groups["group_accuracy"] for arm in ("focal", "baseline"))
    assert findings.small_groups == {"tiny": 6}
    assert {name: group.size for name, group in by_group.items()} == {"north": 98, "south": 98, "tiny": 6}
    tables = [
        pandas.read_parquet(study.folder.run(trial.key).predictions) for trial in study.record.confirmed(1, "focal")
    ]
    north = by_group["north"]
    assert north.score.mean == pytest.approx(
        pandas.concat(tables).query("site == 'north'").eval("label == predicted").mean()
    )
    assert north.change.mean == pytest.approx(north.score.mean - before["north"].score.mean)
    assert north.score.low < north.score.mean < north.score.high
    assert (by_group["tiny"].score.low, by_group["tiny"].change.low) == (None, None)
    assert "too few test images or units for an interval: tiny (6)" in table_files(findings)["verdicts.md"].decode()
