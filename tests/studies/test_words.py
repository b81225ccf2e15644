"""The word and its remarks in ordinary cases, each through `compare` and through a study's round."""

import io
import json

import numpy as np
import pandas
import pytest
from rich.console import Console
from scipy.special import expit

from study import api
from study.commands.display import show_verdicts
from study.findings.summarise import summarise
from study.findings.tables import verdict_cells
from study.outputs.tables.files import paper_file
from study.record.summary import Results
from tests.helpers import classified, noise, plan_of, save_image
from tests.studies.in_process import SMALL, Study
from trainables.errors import InputError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    base = SMALL | {"arms": {"mine": {"posthoc_adjust": {"tau": 0}}}, "confirm": {"seeds": 5}}
    study = Study(tmp_path_factory.mktemp("words"), base).run()
    return study, study.findings


def as_table(arms):
    runs = (
        pandas.DataFrame(
            run.columns | {f"p.{name}": p for name, p in zip(run.classes, run.by_class["p"].T, strict=True)}
        ).assign(arm=arm, seed=seed)
        for arm, seeds in arms.items()
        for seed, run in enumerate(seeds)
    )
    return pandas.concat(runs, ignore_index=True)


@pytest.fixture(params=["compare", "study"])
def judged(request, study):
    """Gives the results for made-up predictions. In the study they take the place of its runs' own."""

    def judge(baseline, mine, metric="balanced_accuracy"):
        arms = {"baseline": baseline, "mine": mine}
        if request.param == "compare":
            return Results(**api.compare(as_table(arms), metric, paired=True).summary)
        own, _ = study
        for arm, runs in arms.items():
            for trial, run in zip(own.record.confirmed(1, arm), runs, strict=True):
                own.folder.run(trial.key).predictions.write_bytes(run.to_parquet())
        own.record.note(rounds=[asked := own.stages.round.model_copy(update={"metric": metric})])
        return summarise(own.plan, own.record, own.folder, asked)

    return judge


def runs(labels, accuracy, by_seed=0.05, **columns):
    """Five seeds. Arms with the same labels share their luck, so they differ only where their `accuracy` does."""
    random, classes, found = np.random.default_rng(0), labels.max() + 1, []
    hardness = random.random(len(labels))
    for _ in range(5):
        luck = np.where(random.random(len(labels)) < by_seed, random.random(len(labels)), hardness)
        predicted = np.where(luck < accuracy, labels, (labels + 1) % classes)
        sure = random.uniform(0.6, 0.9, (len(labels), 1))
        p = np.where(np.eye(classes)[predicted], sure, (1 - sure) / (classes - 1))
        found.append(classified(labels, p, **columns))
    return found


@pytest.mark.parametrize("change", [0.004, -0.004])
def test_a_real_difference_within_the_margin_is_equivalent(judged, change):
    labels = np.arange(20_000) % 2
    [found] = judged(runs(labels, 0.8), runs(labels, 0.8 + change)).comparisons
    assert found.difference.excludes_zero
    assert (found.verdict, found.reason, found.harmed) == ("equivalent", "the difference is real, but negligible", [])


@pytest.mark.parametrize("metric", ["balanced_accuracy", "auroc", "brier", "equalised_odds_gap"])
def test_no_change_is_equivalent(judged, metric):
    same = runs(np.arange(5000) % 2, 0.8, group=np.arange(5000) // 2500)
    [found] = judged(same, same, metric).comparisons
    assert (found.verdict, found.reason, found.difference.mean) == ("equivalent", "no prediction changed", 0)


def test_no_change_on_few_images_is_inconclusive(judged):
    same = runs(np.arange(60) % 2, 0.8)
    [found] = judged(same, same).comparisons
    assert (found.verdict, found.reason[:26]) == ("inconclusive", "no prediction changed, but")


def test_a_method_that_changes_no_prediction_is_equivalent_in_a_study(study):
    assert study[1].label("mine").endswith("within 0.01: no prediction changed")


@pytest.mark.parametrize("accuracy", [0.8, 1])
def test_no_change_needs_neither_pairs_nor_probabilities(accuracy):
    same = runs(np.arange(5000) % 2, accuracy, by_seed=1)
    table = as_table({"baseline": same, "mine": same[::-1]}).drop(columns=["p.0", "p.1"])
    assert list(api.compare(table).verdicts.loc[1, ["verdict", "reason"]]) == ["equivalent", "no prediction changed"]


@pytest.mark.parametrize(("majority", "overall"), [(0.88, "better than"), (0.832, "equivalent to")])
def test_a_minority_that_loses_makes_a_trade_off(judged, majority, overall):
    labels, minority = np.arange(20_000) % 2, np.arange(20_000) < 2000
    results = judged(*(runs(labels, each, group=minority) for each in (0.8, np.where(minority, 0.51, majority))))
    [found] = results.comparisons
    assert (found.verdict, found.difference.lies_within(0.01)) == ("trade-off", overall == "equivalent to")
    assert found.reason.startswith("the group True is worse off by 0.") and found.reason.endswith("balanced accuracy")
    assert found.harmed[0].change.mean == pytest.approx(-0.29, abs=0.02)


def test_where_groups_go_by_class_too_one_of_them_may_lose():
    labels, groups = np.arange(8000) % 2, np.arange(8000) // 4000
    table = as_table(
        {
            "baseline": runs(labels, 0.7, group=groups),
            "mine": runs(labels, np.array([[0.9, 0.9], [0.95, 0.5]])[groups, labels], group=groups),
        }
    )
    assert api.compare(table).verdicts.verdict[1] == "better"
    about = {"group_columns": ["group"], "group_values": [["0"], ["1"]], "groups_by_class": True}
    table.attrs["fairtrial"] = json.dumps({"about": about})
    assert api.compare(table).verdicts.reason[1].startswith("the group 1 | 1 is worse off by 0.")


def test_a_group_with_one_class_loses_as_that_class_does(judged):
    groups = np.where(np.arange(6000) < 300, "young", "old")
    labels = ((np.arange(6000) % 10 == 0) & (groups == "old")).astype(int)
    pair = [runs(labels, np.where(labels, *each), group=groups) for each in ((0.1, 0.98), (0.7, 0.75))]
    [found] = judged(*pair).comparisons
    assert found.verdict == "better"
    assert ("class", "0 | young", "accuracy") in [(harm.kind, harm.name, harm.metric) for harm in found.harmed]


def test_advice_counts_all_test_images_where_a_score_rests_on_some(judged):
    same = runs((np.arange(1000) % 10 == 0).astype(int), 0.8)
    [found] = judged(same, same, "sensitivity").comparisons
    # 280 positives rule out a change on 1% of them.
    assert 2800 <= int(found.advice.split()[1].replace(",", "")) <= 4500


def test_a_moved_threshold_is_equivalent_in_auroc():
    table = as_table(dict.fromkeys(("baseline", "mine"), runs(np.arange(1000) % 2, 0.8)))
    table["predicted"] = np.where(table["p.1"] > np.where(table.arm == "mine", 0.397, 0.5), "1", "0")
    found = api.compare(table, "auroc", paired=True).verdicts
    assert list(found.loc[1, ["verdict", "reason"]]) == [
        "equivalent",
        "the changed predictions do not affect this score",
    ]


@pytest.mark.parametrize("auroc", ["differs from the baseline's by +0.0000", "is unknown"])
def test_a_better_threshold_than_the_fixed_one_is_still_only_a_threshold(auroc):
    labels = (np.arange(6000) % 10 == 0).astype(int)
    logits = 6 * (1.5 * labels - 2.2 + np.random.default_rng(0).normal(size=(5, 6000)))
    overconfident = [classified(labels, expit(np.stack([-each, each], 1))) for each in logits]
    table = as_table(dict.fromkeys(("baseline", "mine"), overconfident))
    mine = table.arm == "mine"
    table.loc[mine, "predicted"] = np.where(logits.ravel() > -8.7, "1", "0")
    if auroc == "is unknown":
        table.loc[mine, ["p.0", "p.1"]] = np.nan
    remark = api.compare(table, paired=True).summary["caveats"][1]
    assert remark.startswith("mine is not shown to do more than move") and f"its AUROC {auroc}" in remark


def test_a_groups_loss_is_in_the_verdicts_own_metric(judged):
    """Both groups lose plain accuracy, since the arm finds the rare class at the cost of the common one."""
    labels, groups = (np.arange(6000) % 10 == 0).astype(int), np.arange(6000) // 3000
    pair = [runs(labels, np.where(labels, *each), group=groups) for each in ((0.1, 0.98), (0.7, 0.75))]
    results = judged(*pair)
    [found] = results.comparisons
    assert (found.verdict, [(harm.name, harm.metric) for harm in found.harmed]) == ("better", [("0", "accuracy")])
    assert found.harmed[0].kind == "class"
    assert found.beside["accuracy"].mean == pytest.approx(0.1 * 0.6 - 0.9 * 0.23, abs=0.01)
    assert results.table_metrics[:3] == ["balanced_accuracy", "accuracy", "auroc"]


@pytest.mark.parametrize(("change", "rare", "without"), [(-0.03, 1, "worse"), (0.05, 0, "better")])
def test_no_word_rests_on_a_class_of_two_images(judged, change, rare, without):
    labels = np.append(np.arange(4000) % 4, [4, 4])
    results = judged(runs(labels, np.where(labels < 4, 0.8, 0)), runs(labels, np.where(labels < 4, 0.8 + change, rare)))
    [found] = results.comparisons
    assert (found.verdict, found.without_handful.verdict) == ("inconclusive", without)
    assert found.without_handful.difference.mean == pytest.approx(change, abs=0.01)
    assert f"rest on 4 (2 test images); without it, the difference is {change:+.2f}"[:-1] in paper_file([results], "md")


def test_a_word_that_holds_without_the_handful_stands_and_both_results_are_given(judged):
    labels = np.append(np.arange(4000) % 4, [4, 4])
    results = judged(*(runs(labels, np.where(labels < 4, each, 1)) for each in (0.5, 0.8)))
    [found] = results.comparisons
    assert (found.verdict, found.without_handful.difference.mean) == ("better", pytest.approx(0.3, abs=0.02))
    assert (
        f"The differences without 4 (2 test images): mine {found.without_handful.difference}, better."
        in results.caveats
    )


def test_a_narrow_terminal_breaks_no_number():
    labels, text = np.arange(1000) % 2, io.StringIO()
    results = Results(**api.compare(as_table({"baseline": runs(labels, 0.6), "mine": runs(labels, 0.8)})).summary)
    show_verdicts(Console(file=text, width=80), results)
    assert all(cell in text.getvalue() for row in verdict_cells(results) for cell in row)


def test_many_small_classes_are_no_handful(judged):
    labels = np.arange(600) % 200
    [found] = judged(runs(labels, 0.6), runs(labels, 0.8)).comparisons
    assert (found.verdict, found.without_handful) == ("better", None)


@pytest.mark.parametrize(("metric", "gain"), [("equalised_odds_gap", -0.3), ("worst_group_accuracy", 0.3)])
def test_a_cell_of_three_images_decides_no_gap_or_minimum(judged, metric, gain):
    labels, groups = np.append(np.arange(4000) % 2, [1] * 3), np.repeat(["a", "b", "tiny"], [2000, 2000, 3])
    pair = [runs(labels, np.repeat([0.9, each, 0], [2000, 2000, 3]), group=groups) for each in (0.6, 0.9)]
    results = judged(*pair, metric)
    [found] = results.comparisons
    assert (found.verdict, found.difference.mean) == ("better", pytest.approx(gain, abs=0.04))
    assert results.small_cells == {"tiny": 3, "1 | tiny": 3}
    table = paper_file([results], "md")
    assert "100.0" not in table and "decide no worst score or gap" in table and "tiny (3)" in table


def test_copies_of_one_run_get_no_verdict_and_no_interval():
    labels = np.arange(5000) % 2
    table = as_table({"baseline": runs(labels, 0.8), "mine": runs(labels, 0.85)[:1] * 5})
    for given in (table, table.drop(columns=["p.0", "p.1"])):
        [found] = api.compare(given).summary["comparisons"]
        assert (found["verdict"], found["difference"]["low"]) == ("inconclusive", None)
        assert "in 5 of the 5 confirm runs of mine, the predictions are an exact copy" in found["reason"]


@pytest.mark.parametrize("strays", [0, 3])
def test_patients_in_the_items_paths_get_no_verdict_until_they_are_named(strays):
    labels = np.arange(400) // 10 % 2
    table = as_table({"baseline": runs(labels, 0.7), "mine": runs(labels, 0.8)})
    table["item"] = [f"a{n}.jpg" if n < strays else f"patient{n // 10:04}/view{n % 10}.jpg" for n in table["item"]]
    with pytest.raises(InputError, match="share a numbered part of their name") as refusal:
        api.compare(table)
    suggested = str(refusal.value).split("'")[1]
    assert [api.compare(table, unit=unit).summary["test_units"] for unit in (suggested, "none")] == [40 + strays, 400]
    if not strays:
        assert api.compare(table, unit="folder=1").summary["test_units"] == 40


@pytest.mark.parametrize(
    ("skill", "shift", "remark"),
    [
        (1.5, np.log(9), "Moving the threshold explains the gain of mine"),
        (2.5, np.log(9), "mine does more than move the threshold"),
    ],
)
def test_a_gain_is_compared_with_moving_the_baselines_threshold(judged, skill, shift, remark):
    labels = (np.arange(6000) % 10 == 0).astype(int)
    noise = np.random.default_rng(0).normal(size=6000) + np.random.default_rng(1).normal(0, 0.1, (5, 6000))

    def calibrated(skill, shift):
        logits = skill * (skill * (labels - 0.5) + noise) - np.log(9) + shift
        return [classified(labels, expit(np.stack([-each, each], 1)), [900, 100]) for each in logits]

    results = judged(calibrated(1.5, 0), calibrated(skill, 0.7 * shift))
    assert results.corrected_baseline == pytest.approx(0.773, abs=0.02)
    assert results.comparisons[0].verdict == "better"
    assert results.caveats[1].startswith(remark)


def test_a_study_says_when_test_lies_far_below_validation(study):
    own, _ = study
    for trial in own.record.confirmed(1, "baseline"):
        own.record.change(trial, validation=trial.validation | {"balanced_accuracy": 0.92})
        own.folder.run(trial.key).predictions.unlink()
    [said] = [each for each in own.findings.caveats if each.startswith("Test scores lie far below")]
    assert "baseline has 0.9200 on validation" in said and "mine" not in said


def test_a_study_with_patients_in_its_paths_waits_for_their_unit(tmp_path):
    for number in range(80):
        save_image(tmp_path / f"images/{number // 40}/patient{number // 2:04}/{number}.png", noise(number))
    base = {"task": "classification", "data": {"format": "folder", "path": str(tmp_path / "images")}}
    with pytest.raises(InputError, match="share a numbered part of their path") as refusal:
        plan_of(base)
    plan = plan_of(base, data={"unit": {"pattern": str(refusal.value).split("'")[1]}})
    assert "Units: 26 train, 6 validation, 8 test." in plan.overview.notes
    assert plan_of(base, data={"unit": None}).overview.sizes["test"] == 16
