"""The study's logic on real Optuna and real training."""

import shutil

import pytest

from study.execution.dispatch import make_job
from study.search.retention import Retention
from study.search.stages import Stages
from tests.helpers import DIGITS, merged, noise, start_run, write_digits, write_parquet
from tests.studies.in_process import Study
from trainables.errors import InputError
from trainables.run.loop import Run
from trainables.run.worker import Worker
from trainables.testing import finish


@pytest.mark.parametrize("prune", [True, False])
def test_neither_the_order_of_endings_nor_a_crash_changes_a_study(tmp_path, prune):
    changes = {"search": {"trials": 13, "prune": prune}}
    unbroken = Study(tmp_path / "unbroken", **changes).run(order=1)
    trained = Study(tmp_path / "broken", **changes).run(order=2, stop_after=11).trained
    trained += Study(tmp_path / "broken", **changes).run(order=3, stop_after=7).trained
    resumed = Study(tmp_path / "broken", **changes).run(order=4)
    assert resumed.results == unbroken.results
    assert resumed.summary == unbroken.summary
    assert sorted(trained + resumed.trained) == sorted(unbroken.trained)
    assert resumed.record.launch.file.search.sampler == ("tpe" if prune else "gp")
    if not prune:
        return

    stored = resumed.in_optuna("search/zut")
    pruned = [trial.index for trial in resumed.record.searched("zut") if trial.outcome == "pruned"]
    assert pruned
    assert pruned == [trial.number for trial in stored.trials if trial.state.name == "PRUNED"]
    assert resumed.summary["arms"]["zut"]["search"]["best_trial"] == f"zut/search/{stored.best_trial.number}"


def test_scrambled_test_labels_change_no_choice(tmp_path):
    summaries = []
    for scrambled in (False, True):
        write_digits(tmp_path / f"data{scrambled}", scrambled)
        data = {"format": "parquet", "path": str(tmp_path / f"data{scrambled}"), "long_tail": None}
        study = Study(tmp_path / str(scrambled), data=data, search={"trials": 10}).run(order=scrambled)
        assert all(not trial.test for trial in study.record.trials if trial.stage == "search")
        summaries.append(study.summary)
    clean, scrambled = summaries
    assert clean["winner"] == scrambled["winner"]
    for name, arm in clean["arms"].items():
        assert arm["params"] == scrambled["arms"][name]["params"]
        assert min(arm["test"]["accuracy"]) > 2 * max(scrambled["arms"][name]["test"]["accuracy"])


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random", "grid"])
def test_no_setting_is_trained_twice_within_or_across_arms(tmp_path, sampler):
    arms = {"a": {"logit_adjust": {"tau": {"low": 0, "high": 1.1, "step": 0.1}}}, "b": {"logit_adjust": {"tau": 1}}}
    base = merged(DIGITS, {"arms": arms, "confirm": {"seeds": 0}, "train": {"epochs": 1}})
    trained = Study(tmp_path, base, search={"trials": 11, "sampler": sampler}).run().trained
    extended = Study(tmp_path, base, search={"trials": 50, "sampler": sampler}).run()
    taus = sorted(trial.params["logit_adjust.tau"] for trial in extended.record.searched("a"))
    assert taus == [tenths / 10 for tenths in range(12)]
    assert extended.summary["trials"]["complete"] == 14
    assert len(trained + extended.trained) == 13
    assert extended.summary["winner_label"].startswith("not confirmed")


def test_shared_ranges_are_searched_in_the_baseline_too_and_failures_never_win(tmp_path):
    summary = Study(tmp_path, train={"lr": {"choice": [1e30, 0.05]}}).run().summary
    for arm in ("baseline", "adjusted"):
        assert summary["arms"][arm]["search"]["trials"] == {"complete": 1, "pruned": 0, "failed": 1}
        assert summary["arms"][arm]["params"] == {"train.lr": 0.05}


def test_a_lost_worker_is_retried_and_a_failed_confirm_seed_is_not_dropped(tmp_path):
    losses = {"baseline/search/0": 2, "adjusted/confirm-1/1": 3}

    def loses_worker(trial):
        losses[trial.name] = losses.get(trial.name, 0) - 1
        return losses[trial.name] >= 0

    summary = Study(tmp_path).run(loses_worker=loses_worker).summary
    assert summary["trials"]["failed"] == 0
    assert summary["arms"]["adjusted"]["test"]["accuracy"][1] is None
    assert summary["arms"]["adjusted"]["reason"] == "1 of the 2 confirm runs of adjusted did not complete"
    assert summary["winner"] != "adjusted"


def test_a_changed_question_starts_a_new_round_on_new_seeds(tmp_path):
    first = Study(tmp_path).run().summary
    again = Study(tmp_path, name="renamed", train={"momentum": 0.9}).run()
    assert (again.trained, again.summary["round"]) == ([], 1)
    seeds = [0, *first["seeds"]]
    for number, changes in enumerate(
        [
            {"confirm": {"seeds": 1}},
            {"confirm": {"seeds": 1, "metric": "accuracy"}},
            {"confirm": {"seeds": 1, "metric": "accuracy"}, "arms": {"more": {"logit_adjust": {"tau": 2}}}},
        ],
        start=2,
    ):
        summary = Study(tmp_path, **changes).run().summary
        assert (summary["round"], len(summary["earlier_rounds"])) == (number, number - 1)
        seeds += summary["seeds"]
    assert len(set(seeds)) == len(seeds)
    assert summary["earlier_rounds"][0]["comparisons"] == first["comparisons"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": {"epochs": 3}}, "train.epochs was 2 and is now 3"),
        ({"arms": {"adjusted": {"logit_adjust": {"tau": 2}}}}, "logit_adjust.tau was 1.0 and is now 2.0"),
        ({"arms": {"zut": {"zero_input": {"alpha": {"low": 1, "high": 2}}}}}, "arms.zut.zero_input.alpha was"),
        ({"arms": {"adjusted": {"zero_input": {"alpha": 0.01}}}}, "arms.adjusted was"),
        ({"data": {"seed": 1}}, "the data has changed (train images"),
        ({"search": {"metric": "accuracy"}}, "search.metric was balanced_accuracy and is now accuracy"),
        ({"model": {"options": {"widths": [8]}}}, "model.options.widths was not set and is now [8]"),
        ({"train": {"precision": "bfloat16"}}, "train.precision was float32 and is now bfloat16"),
        ({"train": {"lr": {"choice": [0.05, 0.1]}}}, "train.lr was not searched"),
        ({"search": {"sampler": "random"}}, "search.sampler was gp and is now random"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"search": {"trials": 1}}, "search.trials: an arm has had 2 trials already"),
    ],
)
def test_a_changed_study_is_refused_by_name(tmp_path, changes, message):
    Study(tmp_path).run(stop_after=2)
    with pytest.raises(InputError) as refusal:
        Study(tmp_path, **changes)
    assert message in str(refusal.value)


def test_weights_files_count_by_content_and_may_move(tmp_path):
    for name in "ab":
        finish(start_run(tmp_path / name, seed=ord(name)))
    first, second = (str(tmp_path / name / "model.safetensors") for name in "ab")
    study = Study(tmp_path / "both", DIGITS, model={"weights": {"choice": [first, second]}}, confirm={"seeds": 0}).run()
    assert len(set(study.trained)) == 2

    Study(tmp_path / "one", DIGITS, model={"weights": first}).stages.take()
    moved = str((tmp_path / "a").rename(tmp_path / "c") / "model.safetensors")
    resumed = Study(tmp_path / "one", DIGITS, model={"weights": moved})
    assert make_job(resumed.stages, 0, resumed.stages.take()).config.model["weights"] == moved


def test_weights_that_one_arm_discarded_are_trained_again_for_another_to_export(tmp_path):
    base = merged(DIGITS, {"arms": {"a": {"logit_adjust": {"tau": {"choice": [1, 50]}}}}, "confirm": {"seeds": 0}})
    study = Study(tmp_path, base).run()
    assert len(list(tmp_path.glob("trials/*/model.safetensors"))) == 2
    study = Study(tmp_path, base, arms={"b": {"logit_adjust": {"tau": 50}}}).run()
    assert study.folder.run(study.record.searched("b")[0].key).weights.exists()


def test_failed_confirm_runs_are_not_taken_for_missed_constraints(tmp_path):
    study = Study(tmp_path, DIGITS, search={"constraints": {"accuracy": {"at_least": 0}}}, confirm={"seeds": 1})
    summary = study.run(loses_worker=lambda trial: trial.stage == "confirm").summary
    assert (summary["winner"], summary["infeasible"]) == (None, None)


def test_on_a_large_cluster_the_search_still_waits_for_results_to_learn_from(tmp_path):
    study = Study(tmp_path, search={"trials": 24})
    stages = Stages(study.plan, study.record, slots=64)
    assert [trial.arm for trial in iter(stages.take, None)].count("zut") == 8


def test_asking_whether_a_study_has_finished_starts_nothing(tmp_path):
    study = Study(tmp_path)
    assert not study.stages.finished
    assert study.record.trials == []


def test_runs_on_other_data_are_never_taken_up(tmp_path):
    data = {"format": "parquet", "path": str(tmp_path / "data"), "long_tail": None}
    write_digits(tmp_path / "data")
    first = Study(tmp_path / "out", DIGITS, data=data, confirm={"seeds": 1}).run()
    first.in_optuna("search/baseline")
    shutil.rmtree(first.folder.journal)
    assert Study(tmp_path / "out", DIGITS, data=data, confirm={"seeds": 1}).run().trained == []

    for seed, split in enumerate(("train", "validation", "test")):
        images = [noise(1000 * seed + row, 8, 8) for row in range(200)]
        write_parquet(tmp_path / f"data/{split}.parquet", images, [row % 10 for row in range(200)])
    shutil.rmtree(first.folder.journal)
    second = Study(tmp_path / "out", DIGITS, data=data, confirm={"seeds": 1}).run()
    assert len(second.trained) == 2
    assert second.record.trials[1].test["accuracy"] < 0.2 < first.record.trials[1].test["accuracy"]
    assert [trial.value for trial in second.in_optuna("search/baseline").trials] == [second.record.trials[0].score]


def test_corrections_share_their_bases_time_and_its_failure(tmp_path, monkeypatch):
    arms = {"posthoc": {"posthoc_adjust": {"tau": {"choice": [1, 2, 3]}}}}
    base = merged(DIGITS, {"arms": arms, "confirm": {"seeds": 0}})
    study = Study(tmp_path / "trained", base).run()
    baseline, *corrected = study.record.trials
    assert baseline.seconds == sum(epoch.seconds for epoch in study.folder.run(baseline.key).read_history())
    for trial in corrected:
        assert trial.seconds == study.folder.run(trial.key).read_result().correction_seconds > 0

    attempts, train_epoch = [], Run.train_epoch
    monkeypatch.setattr(Run, "train_epoch", lambda run: attempts.append(run.stack.methods) or train_epoch(run))
    diverging = {"posthoc": {"zero_input": {"alpha": 1e300}}}
    assert Study(tmp_path / "diverged", base, arms=diverging).run().summary["trials"]["failed"] == 3
    assert sum(map(bool, attempts)) == 1


def test_corrections_of_a_trained_model_run_side_by_side(tmp_path):
    arms = {"posthoc": {"posthoc_adjust": {"tau": {"choice": [1, 2, 3]}}}}
    base = merged(DIGITS, {"arms": arms, "confirm": {"seeds": 0}})
    study = Study(tmp_path / "together", base)
    stages, workers = study.stages, [Worker() for _ in range(3)]
    [baseline] = iter(stages.take, None)
    workers[0].start(make_job(stages, 0, baseline))
    while not workers[0].advance():
        pass
    stages.returned(baseline)
    corrections = list(iter(stages.take, None))
    for worker, trial in zip(workers, corrections, strict=True):
        worker.start(make_job(stages, 0, trial))
    retention = Retention(study.plan, study.record, study.folder)
    for worker, trial in zip(workers, corrections, strict=True):
        assert worker.advance()
        stages.returned(trial)
        retention.drop_unneeded_weights(study_ended=False)
    assert study.results == Study(tmp_path / "in turn", base).run().results


def test_a_model_whose_weights_were_dropped_is_trained_again_by_one_correction(tmp_path):
    base = merged(DIGITS, {"confirm": {"seeds": 0}})
    first = Study(tmp_path, base).run()
    first.folder.run(first.record.trials[0].key).weights.unlink()
    study = Study(tmp_path, base, arms={"posthoc": {"posthoc_adjust": {"tau": {"choice": [1, 2, 3]}}}})
    [trainer] = iter(study.stages.take, None)
    study.stages.returned(trainer)
    assert study.run().summary["trials"]["complete"] == 4
