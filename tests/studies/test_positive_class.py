"""The positive class, and metrics over one column's groups, from a study file to the paper's table."""

import numpy as np
import pandas
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import recall_score, roc_auc_score

from study import api
from study.outputs.tables.files import paper_file
from tests.helpers import plan_of, write_parquet, write_study
from tests.predicted import evaluated, made_up
from tests.studies.in_process import Study
from tests.studies.scripted import Scripted
from trainables.errors import InputError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lesions(tmp_path_factory):
    """The rare class is the first in the alphabet."""
    root, digits = tmp_path_factory.mktemp("lesions"), load_digits()
    labels, rows = np.where(digits.target > 7, "melanoma", "other").tolist(), np.arange(len(digits.target))
    write_parquet(
        root / "data/train.parquet", (digits.images * 15).astype(np.uint8), labels, sex=rows % 2, age=rows % 3
    )
    data = {"format": "parquet", "path": str(root / "data"), "group_column": ["sex", "age"]}
    return {"task": "classification", "data": data, "train": {"epochs": 2, "batch_size": 64}}


@pytest.fixture(scope="module")
def by_age(lesions, tmp_path_factory):
    changes = {"search": {"metric": "worst_group_auroc.age"}, "confirm": {"metric": "auroc_gap.age"}}
    folder = tmp_path_factory.mktemp("by_age")
    study = Study(folder, lesions, arms={"adjusted": {"logit_adjust": {"tau": 1}}}, **changes).run()
    study.record.note(summary=study.findings)
    return study.findings, api.load(folder)


def test_a_study_reports_the_sensitivity_of_the_rarer_class_by_name(by_age):
    summary, results = by_age
    own = [run for _, run in results.predictions.query("arm == 'adjusted'").groupby("seed", sort=False)]
    expected = [recall_score(run.label, run.predicted, pos_label="melanoma") for run in own]
    assert summary.arms["adjusted"].test["sensitivity"] == pytest.approx(expected)
    rates = summary.arms["adjusted"].groups["group_true_positive_rate"]
    expected = [
        recall_score(*run.query("sex == '0'")[["label", "predicted"]].values.T, pos_label="melanoma") for run in own
    ]
    assert rates["sex=0"].score.mean == pytest.approx(np.mean(expected))
    table = paper_file([summary], "md", ["sensitivity", "sensitivity_at_specificity", "equalised_odds_gap"])
    for heading in ("for melanoma ↑", "for melanoma at 90% specificity ↑", "odds gap by sex and age ↓"):
        assert heading in table


def test_one_columns_metric_can_be_the_goal_the_verdict_and_a_column(by_age):
    summary, results = by_age
    runs = results.predictions.query("arm == 'baseline'").groupby(["seed", "age"], sort=False)
    aurocs = runs.apply(lambda run: roc_auc_score(run.label == "melanoma", run["p.melanoma"])).groupby(
        "seed", sort=False
    )
    assert summary.arms["baseline"].test["auroc_gap.age"] == pytest.approx(list(aurocs.max() - aurocs.min()))
    assert summary.comparisons[0].difference.low < summary.comparisons[0].difference.high
    assert "| AUROC gap by age ↓ | Worst-group AUROC by sex ↑ |" in paper_file(
        [summary], "md", ["worst_group_auroc.sex"]
    )
    compared = api.compare(results.predictions, "auroc_gap.age", paired=True)
    pandas.testing.assert_frame_equal(compared.verdicts, results.verdicts)


def test_a_saved_model_keeps_its_positive_class_unless_another_is_named(by_age, lesions, tmp_path):
    by_age[1].export(tmp_path / "export", "adjusted")
    file = write_study(tmp_path / "study.yaml", lesions)
    own, other = (evaluated(tmp_path / "export", file, tmp_path / "out", positive=name) for name in (None, "Other"))
    assert (own[1]["positive_class"], other[1]["positive_class"]) == ("melanoma", "other")
    assert own[0]["test"]["sensitivity"] == other[0]["test"]["specificity"] != other[0]["test"]["sensitivity"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": {"positive": "melanomma"}}, "data.positive: there is no class 'melanomma'. Did you mean 'melanoma'"),
        ({"confirm": {"metric": "auroc_gap.site"}}, "confirm.metric: 'site' is not in data.group_column"),
        ({"search": {"metric": "auroc.age"}}, "has no metric 'auroc.age'"),
    ],
)
def test_wrong_names_are_refused_before_training(lesions, changes, message):
    with pytest.raises(InputError, match=message):
        plan_of(lesions, **changes)


def test_many_classes_have_a_sensitivity_only_for_a_named_one():
    table = made_up()
    with pytest.raises(InputError, match=r"a positive class \(--positive\)"):
        api.compare(table, "sensitivity")
    found = api.compare(table, "sensitivity", positive="dog").verdicts
    mine = table.query("arm == 'mine'")
    assert found.score[1] == pytest.approx((mine.predicted[mine.label == "dog"] == "dog").mean())
    assert found.specificity[1] == pytest.approx((mine.predicted[mine.label != "dog"] != "dog").mean())


def test_a_groups_auroc_says_what_it_rests_on(tmp_path):
    table = made_up(items=300, arms=[("baseline", 1, 1.0)])
    table["group"] = np.where((table["item"] < 90) & ((table.label == "cat") | (table["item"] < 9)), "few", "many")
    table = pandas.concat([table, table.assign(item=table["item"] + 300, group="more")])
    table.to_csv(tmp_path / "run.csv")
    _, audit, _ = evaluated(tmp_path / "run.csv", None, tmp_path / "out")
    # The small group has 30 cats, and only 6 other images.
    assert [each["score"]["low"] is None for each in audit["groups"]["group_auroc"].values()] == [True, False, False]
    table.loc[(table.label == "dog") & (table["item"] < 60), "group"] = "few"
    table.to_csv(tmp_path / "run.csv")
    assert (
        "large in every group: by group, cat, dog."
        in evaluated(tmp_path / "run.csv", None, tmp_path / "out")[1]["caveats"][-1]
    )


def test_an_audit_says_which_gaps_are_more_than_chance(tmp_path):
    random, rows = np.random.default_rng(0), np.arange(4000)
    table = pandas.DataFrame({"item": rows, "label": rows % 2, "sex": rows // 2 % 2, "age": rows // 4 % 2})
    table["predicted"] = rows % 2 ^ (random.random(4000) < 0.1 + 0.2 * (rows // 4 % 2))
    table.to_csv(tmp_path / "run.csv")
    _, audit, _ = evaluated(tmp_path / "run.csv", None, tmp_path / "out", groups=["sex", "age"])
    assert [audit["gaps"][column]["sensitivity_gap"]["beyond_chance"] for column in ("sex", "age")] == [False, True]
    page = (tmp_path / "out/audit.html").read_text()
    assert "By age, the gap is more than chance in equalised odds and sensitivity for 1;" in page
    assert "By sex, chance could explain the gap" in page


@pytest.mark.parametrize(("best", "ends"), [(0.0, {"logit_adjust.tau": "lowest"}), (1.0, {})])
def test_a_setting_at_the_end_of_its_range_is_named(lesions, tmp_path, best, ends):
    def score(trial):
        return 0.9 - abs(trial.params.get("logit_adjust.tau", 0) - best) / 4

    arms = {"adjusted": {"logit_adjust": {"tau": {"low": 0, "high": 2, "step": 0.5}}}}
    summary = Scripted(tmp_path, lesions, score, arms=arms).run().findings
    assert summary.arms["adjusted"].at_range_end == ends
    assert any("logit_adjust.tau of adjusted (the lowest)" in each for each in summary.caveats) == bool(ends)
