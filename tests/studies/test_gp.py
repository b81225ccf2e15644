"""The default search: where it starts, and which setting it names as an arm's best."""

import random

import pytest

from study.findings.summarise import shown_trial
from tests.helpers import DIGITS, merged, plan_of
from tests.studies.scripted import Scripted
from trainables.errors import InputError

TAU = merged(DIGITS, {"arms": {"a": {"logit_adjust": {"tau": {"low": 0, "high": 4}}}}, "confirm": {"seeds": 0}})


def tau_of(trial):
    return trial.params.get("logit_adjust.tau", 0)


@pytest.mark.parametrize(
    ("arm", "expected"),
    [
        ({"zero_input": {}}, {"zero_input.input": "zero", "zero_input.loss": "std", "zero_input.alpha": 0.01}),
        ({"zero_input": {"alpha": {"low": 1, "high": 100, "log": True}}}, {"zero_input.alpha": 10}),
        ({"zero_input": {"input": {"choice": ["one", "mean"]}}}, {"zero_input.input": "one"}),
        ({"logit_adjust": {"tau": {"low": 0, "high": 1.5, "step": 0.3}}}, {"logit_adjust.tau": 0.9}),
        ({"train": {"lr": {"low": 1e-3, "high": 1, "log": True}}}, {"train.lr": 0.05}),
        ({"train": {"weight_decay": {"choice": [*range(7), 5e-4]}}}, {"train.weight_decay": 5e-4}),
    ],
)
def test_a_search_starts_at_the_default_or_as_near_as_the_space_allows(tmp_path, arm, expected):
    study = Scripted(tmp_path, DIGITS, lambda trial: 0.5, arms={"a": arm}, search={"trials": 6}, confirm={"seeds": 0})
    assert study.run().record.searched("a")[0].params == expected
    assert study.findings.arms["a"].params == expected


def test_it_leaves_a_poor_default_and_avoids_settings_that_fail(tmp_path):
    def score(trial):
        return None if tau_of(trial) > 3.5 else 0.9 - 0.1 * (tau_of(trial) - 3) ** 2

    study = Scripted(tmp_path, TAU, score, search={"trials": 16}).run()
    assert study.findings.arms["a"].params["logit_adjust.tau"] == pytest.approx(3, abs=0.3)
    assert sum(trial.outcome == "failed" for trial in study.record.trials) <= 3


def test_smoothing_loses_less_than_taking_the_luckiest_run(tmp_path):
    def true_score(trial):
        return 0.8 - 0.01 * (tau_of(trial) - 2) ** 2

    smoothed = luckiest = 0
    for seed in range(6):
        luck = random.Random(seed)
        study = Scripted(tmp_path / str(seed), TAU, lambda t, luck=luck: luck.gauss(true_score(t), 0.008), seed=seed)
        trials = study.run().record.searched("a")
        smoothed += true_score(shown_trial(study.record, study.findings, "a"))
        luckiest += true_score(max(trials, key=lambda trial: trial.score))
    assert smoothed > luckiest


def test_a_clear_lead_beats_the_default_even_beside_a_collapsed_run(tmp_path):
    study = Scripted(tmp_path, TAU, lambda trial: [0.8, 0.1, 0.9][trial.index], search={"trials": 3}).run()
    assert study.findings.search_of("a").best_trial == "a/search/2"


def test_the_export_the_summary_and_the_confirm_round_name_one_setting(tmp_path):
    def score(trial):
        return 0.8 - 0.005 * abs(tau_of(trial) - 1) + 0.02 * (trial.index == 1)

    study = Scripted(tmp_path, TAU, score).run()
    chosen, trials = shown_trial(study.record, study.findings, "a"), study.record.searched("a")
    assert chosen is not max(trials, key=lambda trial: trial.score)
    assert [trial for trial in trials if study.folder.run(trial.key).weights.exists()] == [chosen]

    study.folder.run(chosen.key).weights.unlink()
    again = Scripted(tmp_path, TAU, score).run()
    assert again.trained == [chosen.name]
    assert again.folder.run(chosen.key).weights.exists()
    assert again.summary == study.summary

    confirmed = Scripted(tmp_path, TAU, score, confirm={"seeds": 2}).run()
    assert confirmed.stages.round.settings["a"] == chosen.params
    searched_seeds = {trial.config.seed for trial in trials}
    assert len(searched_seeds) == 3
    assert not searched_seeds & {*confirmed.stages.round.seeds}


def test_gp_is_refused_where_it_has_no_single_score_to_model():
    with pytest.raises(InputError, match="gp takes one objective"):
        plan_of(search={"sampler": "gp", "constraints": {"accuracy": {"at_least": 0.5}}})
