"""Verdicts on tables of predictions."""

import json

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.datasets import load_digits

from study import api
from study.findings.interval import Uncertainty
from study.findings.spread import Spread
from tests.helpers import fairtrial, write_parquet, write_study
from tests.predicted import CLASSES, made_up
from tests.studies.in_process import Study
from trainables.errors import InputError


def same(found, expected):
    pandas.testing.assert_frame_equal(found.verdicts, expected.verdicts, rtol=1e-9, atol=1e-12)


@pytest.fixture(scope="module", params=["classification", "multilabel"])
def own(request, tmp_path_factory):
    """A finished study with two group columns, and with more units than there are blocks."""
    root, digits = tmp_path_factory.mktemp("own"), load_digits()
    images, rows = (digits.images * 15).astype(np.uint8), np.arange(len(digits.target))
    labels = [[f"d{digit % 4}", f"e{digit % 3}"] if request.param == "multilabel" else digit for digit in digits.target]
    for split, part in {"train": slice(300), "validation": slice(300, 400), "test": slice(400, None)}.items():
        more = {"writer": rows[part] // 2, "site": rows[part] % 3, "sex": rows[part] % 2}
        write_parquet(root / f"data/{split}.parquet", images[part], labels[part], **more)
    data = {"format": "parquet", "path": str(root / "data"), "unit": "writer", "group_column": ["site", "sex"]}
    base = {"task": request.param, "data": data, "train": {"epochs": 1, "batch_size": 32}}
    base["arms"] = {"zut": {"zero_input": {"alpha": 1}}, "focal": {"focal": {"gamma": 2}}}
    metric = "worst_group_accuracy" if request.param == "classification" else "macro_f1"
    base["confirm"] = {"metric": metric, "compare": [["zut", "focal"]]}
    study = Study(root / "study", base).run()
    study.record.note(summary=study.findings)
    return api.load(root / "study"), write_study(root / "study.yaml", base), metric


def test_a_studys_own_predictions_give_exactly_its_verdicts(own):
    results, file, metric = own
    asked = {"paired": True, "pairs": [("zut", "focal")]}
    compared = api.compare(results.predictions, metric, **asked)
    pandas.testing.assert_frame_equal(compared.verdicts, results.verdicts, check_exact=True)
    assert compared.summary["comparisons"] == results.summary["comparisons"]
    for arm, found in compared.summary["arms"].items():
        for key in ("groups", "classes", "gaps"):
            assert found[key] == results.summary["arms"][arm][key]
    bare = results.predictions.filter(regex=r"^(arm|seed|item|p\..*)$")
    same(api.compare(bare, metric, data=file, **asked), results)


def test_they_do_so_from_a_shuffled_csv_on_the_command_line(own, tmp_path):
    results, _, metric = own
    results.predictions.sample(frac=1, random_state=0).to_csv(tmp_path / "runs.csv")
    options = ["--paired", "--metric", metric, "--pair", "zut,focal", "--group", "site", "--group", "sex"]
    fairtrial("compare", tmp_path / "runs.csv", "--out", tmp_path / "out", *options)
    found, expected = (
        {(each["arm"], each["reference"]): each for each in summary["comparisons"]}
        for summary in (json.loads((tmp_path / "out/summary.json").read_text()), results.summary)
    )
    for pair, comparison in expected.items():
        assert found[pair]["verdict"] == comparison["verdict"]
        assert found[pair]["difference"] == pytest.approx(comparison["difference"], abs=1e-12)
    assert "paired by seed" in (tmp_path / "out/report.html").read_text()
    assert "runs: Baseline 5, " in (tmp_path / "out/paper-table.md").read_text()


@settings(max_examples=5)
@given(st.permutations(range(5)), st.sampled_from(["balanced_accuracy", "auroc", "equalised_odds_gap"]))
def test_seeds_numbers_mean_nothing_unless_they_are_declared_as_paired(order, metric):
    table = made_up()
    renumbered = table.assign(seed=np.where(table.arm == "mine", np.array(order)[table.seed], table.seed))
    renumbered = renumbered.sort_values(["arm", "seed"], kind="stable")
    same(api.compare(renumbered, metric), api.compare(table, metric))


@given(st.integers(0, 999), st.integers(5, 9), st.integers(5, 9))
def test_unpaired_seeds_alone_give_welchs_interval(seed, first, second):
    random = np.random.default_rng(seed)
    scores = random.normal(0, 1, first), random.normal(0, 3, second)
    found = Uncertainty.of(*([*map(Spread.without_items, each)] for each in scores), paired=False).interval(0.05)
    assert found == pytest.approx(tuple(stats.ttest_ind(*scores, equal_var=False).confidence_interval()))


def test_unpaired_intervals_miss_the_truth_about_once_in_twenty():
    """The arms are equally good. Their runs differ in skill, one arm's three times as much, and image by image."""
    random, misses = np.random.default_rng(0), 0

    def runs(seeds, spread):
        difficulty = np.where(random.random(200) < 0.5, shared, random.random(200))
        luck = np.where(random.random((seeds, 200)) < 0.2, random.random((seeds, 200)), difficulty)
        right = luck < random.normal(0.7, spread, (seeds, 1))
        return [Spread(row.mean(), (row - row.mean()) / np.sqrt(200 * 199), freedom=np.array(199)) for row in right]

    for _ in range(2000):
        shared = random.random(200)
        low, high = Uncertainty.of(runs(5, 0.06), runs(8, 0.02), paired=False).interval(0.05)
        misses += not low <= 0 <= high
    assert 0.03 <= misses / 2000 <= 0.065


def test_scores_are_scikit_learns_and_arms_may_have_other_seeds():
    table = made_up(arms=[("Baseline", 5, 1), ("mine", 7, 2)])
    summary = api.compare(table.assign(seed=table.arm + table.seed.astype(str))).summary
    runs = [run for _, run in table[table.arm == "mine"].groupby("seed")]
    found = summary["arms"]["mine"]["test"]
    assert found["balanced_accuracy"] == pytest.approx(
        [metrics.balanced_accuracy_score(run.label, run.predicted) for run in runs]
    )
    assert found["auroc"] == pytest.approx(
        [metrics.roc_auc_score(run.label, run.filter(like="p."), multi_class="ovr") for run in runs]
    )
    assert (summary["arms"]["mine"]["verdict"], found["few_shot_accuracy"][0], summary["winner"]) == (
        "better",
        None,
        None,
    )
    assert "different numbers of runs (baseline 5, mine 7)" in " ".join(summary["caveats"])
    with pytest.raises(InputError, match="baseline lacks seed 5, baseline lacks seed 6"):
        api.compare(table, paired=True)


def test_the_forms_that_scripts_write_give_the_same(tmp_path):
    table = made_up(classes=["0", "1"])
    expected = api.compare(table, "auroc")
    numbers = table.astype({"label": float, "predicted": int})
    numbers.to_csv(tmp_path / "european.csv", sep=";", decimal=",", encoding="utf-16")
    numbers.to_excel(tmp_path / "book.xlsx")
    numbers.to_parquet(tmp_path / "table.parquet")
    for arm, runs in table.groupby("arm"):
        runs.to_csv(tmp_path / f"{arm}.csv", index=False)
    (tmp_path / "joined.csv").write_text((tmp_path / "baseline.csv").read_text() + (tmp_path / "mine.csv").read_text())
    for form in [
        numbers,
        table.drop(columns="p.0"),
        table.drop(columns=["p.1", "predicted"]),
        table.set_index(["arm", "seed"]).rename(columns=str.title),
        pandas.concat([table.assign(split="Test"), table.assign(split="train", label="0")]),
        table.assign(predicted=table.predicted.where(table.arm == "mine")),
        table.astype({"arm": "category", "item": str}),
        *(tmp_path / name for name in ("european.csv", "book.xlsx", "table.parquet", "joined.csv")),
        [tmp_path / "baseline.csv", table[table.arm == "mine"]],
    ]:
        same(api.compare(form, "auroc"), expected)


def test_multi_label_lists_and_columns_give_the_same():
    table = made_up().drop(columns=["label", "predicted"])
    p = table.filter(like="p.").to_numpy()
    positive = np.tile(np.random.default_rng(0).random((120, 3)) < 0.4, (10, 1))
    marks = table.assign(**{f"label.{name}": positive[:, place] * 1 for place, name in enumerate(CLASSES)})
    expected = api.compare(marks)
    assert expected.summary["arms"]["baseline"]["test"]["map"][0] == pytest.approx(
        metrics.average_precision_score(positive[:120], p[:120])
    )
    lists = [np.array(CLASSES)[row].tolist() for row in positive]
    for cells in (
        lists,
        [*map(";".join, lists)],
        [*map(" ".join, lists)],
        [*map(str, lists)],
        [*positive],
        [*map(str, positive * 1)],
    ):
        same(api.compare(table.assign(label=cells)), expected)
    decided = table[["arm", "seed", "item"]].assign(label=lists, predicted=[np.array(CLASSES)[row] for row in p > 0.3])
    assert api.compare(decided, "macro_f1").summary["arms"]["baseline"]["test"]["macro_f1"][0] == pytest.approx(
        metrics.f1_score(positive[:120], p[:120] > 0.3, average="macro")
    )
    with pytest.raises(InputError, match="map is undefined on this table"):
        api.compare(decided, "map")
    marked = decided.assign(label=[*positive * 1], predicted=[*(p > 0.3)])
    same(api.compare(marked), api.compare(decided, "macro_f1"))
    # Only one arm has thresholds of its own.
    mixed = [marks[:600], marks[600:].assign(predicted=decided.predicted[600:])]
    assert list(api.compare(mixed, "macro_f1").verdicts.score) == [
        api.compare(marks, "macro_f1").verdicts.score[0],
        api.compare(decided).verdicts.score[1],
    ]


@pytest.mark.parametrize(
    ("columns", "positive"), [(["p.malignant"], "malignant"), (["p.normal", "p.malignant"], "normal")]
)
def test_the_positive_class_is_a_lone_columns_or_else_the_second_by_name(columns, positive):
    table = made_up(classes=["malignant", "normal"])
    summary = api.compare(table[["arm", "seed", "item", "label", "group", *columns]]).summary
    rows = table[(table.arm == "mine") & (table.group == 0) & (table.label == positive)]
    assert summary["positive_class"] == positive
    found = summary["arms"]["mine"]["groups"]["group_true_positive_rate"]["0"]["score"]["mean"]
    assert found == pytest.approx((rows.predicted == positive).mean())


def test_copies_of_a_patients_images_add_no_certainty():
    table = made_up(items=60)
    copies = pandas.concat(
        [table.assign(item=table["item"] + 100 * copy, patient_id=table["item"]) for copy in range(8)]
    )
    with pytest.raises(InputError, match="--unit patient_id"):
        api.compare(copies)
    once, copied = api.compare(table), api.compare(copies, unit="patient_id")
    assert copied.verdicts.low[1] == pytest.approx(once.verdicts.low[1], abs=0.003)
    assert api.compare(copies, unit="none").verdicts.low[1] > once.verdicts.low[1] + 0.005


def changed(table, row, **cells):
    table = table.astype(dict.fromkeys(cells, object))
    for column, cell in cells.items():
        table.loc[row, column] = cell
    return table


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.drop(index=[607, 608]), "mine, seed 0 has no row for 2 of the items: 7, 8"),
        (
            lambda table: pandas.concat([table, table[125:126]]),
            "baseline, seed 1 has several rows for 1 of the items: 5",
        ),
        (
            lambda table: changed(table, 601, item="x.png"),
            "mine, seed 0 has a row, which most runs lack, for 1 .*x.png",
        ),
        (
            lambda table: changed(table, 600, label="dog"),
            "disagree on the label of 0, as in the table, row 0 and .* 600",
        ),
        (lambda table: changed(table, 600, group=5), "disagree on the group of 0"),
        (lambda table: changed(table, 3, predicted=None), "row 3: 'predicted' is empty in 1 rows of baseline, seed 0"),
        (lambda table: changed(table, 3, predicted="fox"), "'fox', which is no class"),
        (lambda table: changed(table, 3, **{"p.cat": None}), "1 rows of baseline, seed 0 lack a probability"),
        (lambda table: changed(table, 3, seed=None), "the 'seed' cell is empty"),
        (lambda table: table.assign(**{"p.cat": np.log(table["p.cat"])}), "Turn logits or percentages"),
        (lambda table: table.assign(**{"p.cat": table["p.cat"] / 2}), "the probabilities sum to"),
        (lambda table: changed(table.iloc[:, :5], table.arm == "mine", predicted=0), "has 0, but the labels are cat"),
        (lambda table: table.assign(split="train"), "marks no row as test"),
        (lambda table: changed(table.iloc[:, :5], 3, predicted="Cat"), "classes 'Cat' and 'cat' look like one"),
        (lambda table: table.replace({"arm": {"baseline": "erm"}}), "One arm must be called baseline"),
        (lambda table: table.rename(columns={"seed": "seeds"}), "no column 'seed'. Did you mean 'seeds'"),
        (lambda table: table.assign(seed=range(len(table))), "1,200 runs and 120 items, but only 1,200 rows"),
    ],
)
def test_a_faulty_table_is_refused_with_its_rows(spoil, message):
    with pytest.raises(InputError, match=message):
        api.compare(spoil(made_up()))


def test_too_few_runs_give_no_verdict_and_a_gap_needs_a_class_in_two_groups():
    for seeds in (1, 4):
        [_, row] = api.compare(made_up(arms=[("baseline", seeds, 0), ("mine", 5, 3)])).verdicts.itertuples()
        assert (row.verdict, row.reason) == ("inconclusive", f"a verdict needs 5 seeds, and there are {seeds}")
    table = made_up(classes=["a", "b"])
    with pytest.raises(InputError, match="equalised_odds_gap is undefined"):
        api.compare(table.assign(group=table.label), "equalised_odds_gap")
