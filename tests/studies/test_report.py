import base64
import csv
import html
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from study import api
from study.console import make_console, make_table, say
from study.findings.verdict import INCLUDES_ZERO
from study.outputs.report.evidence import Evidence
from study.outputs.report.findings_page import headline
from study.outputs.report.importance import variance_explained
from study.outputs.report.page import write_report
from study.outputs.report.result_figures import changes
from study.outputs.report.search_figures import log_ticks
from study.outputs.tables.breakdowns import extremes_table
from study.outputs.tables.files import table_files
from study.record.summary import Findings
from tests import trees
from tests.helpers import DIGITS, noise, save_image
from tests.predicted import made_up
from tests.studies.in_process import Study
from trainables.tasks.classification import Classification
from trainables.tasks.multilabel import Multilabel
from trainables.testing import GENERATION

ARM = "=<b>a_b</b> $x$ 50% | 女\x1b[2J"
BREAKDOWN = Classification.breakdowns["group_accuracy"]
CLASSES = ["<i>猫</i>", r"$\frac$", "_x"]


def page_of(study, finished=True):
    study.record.note(summary=study.findings if finished else None)
    write_report(Evidence(study.folder, study.record))
    return study.folder.report.read_text(encoding="utf-8")


def figure_texts(page):
    drawings = (base64.b64decode(each) for each in re.findall(r"svg\+xml;base64,([^\"]+)", page))
    return {text.strip() for each in drawings for text in ElementTree.fromstring(each).itertext()}


@pytest.fixture(scope="module")
def odd_study(tmp_path_factory):
    root = tmp_path_factory.mktemp("odd")
    lines = [f"{number}.png,{CLASSES[number % 3]},{'女男'[number % 2]}" for number in range(60)]
    for number in range(60):
        save_image(root / f"{number}.png", noise(number))
    (root / "list.csv").write_text("\n".join(["path,label,group", *lines]), encoding="utf-8")
    base = {
        "name": "</title><script>alert(1)</script>",
        "task": "classification",
        "data": {"format": "table", "path": str(root / "list.csv")},
        "train": {"epochs": 2, "batch_size": 8},
        "arms": {ARM: {"zero_input": {}}, "diverges": {"zero_input": {"alpha": 1e300}}},
        "search": {"trials": 8, "objectives": ["accuracy", "demographic_parity_gap"], "pick": "accuracy"},
    }
    return Study(root / "out", base).run()


def test_the_page_has_every_section_and_users_text_stays_text(odd_study):
    page = page_of(odd_study)
    assert re.findall("<h2>(.*?)</h2>", page) == [
        "For a paper",
        "Groups",
        "Classes",
        "The search's best, and what it was worth",
        "Pareto front",
        "Inside the search",
        "What the models answer to a blank input",
        "Pictures",
        "Failed trials",
        "To reproduce it",
    ]
    assert not any(markup in page for markup in ("<script", "<b>a_b", "<i>"))
    assert all(text in page for text in (html.escape(ARM), "is not finite", "explains alone", "entropy loss"))
    assert {*CLASSES, "女", "男", "baseline's seeds", "the winner's pick"} <= figure_texts(page)
    assert {"zero_input.alpha", "zero_input.input", "zero_input.loss"} <= figure_texts(page)


def test_the_page_names_the_winning_method_with_its_fixed_and_searched_settings(tmp_path):
    arms = {"a": {"logit_adjust": {"tau": 1}, "train": {"epochs": 6, "lr": {"choice": [0.04]}}}}
    study = Study(tmp_path, DIGITS | {"arms": arms}, train={"epochs": 1}, confirm={"seeds": 1}).run()
    page = page_of(study)
    assert "<b>Logit adjustment</b>, with tau=1; train.epochs=6, train.lr=0.04." in page
    assert study.summary["arms"]["a"]["methods"] == {"logit_adjust": {"tau": 1}}
    assert study.summary["caveats"][0].endswith("training images that the long tail cuts.")
    assert study.summary["caveats"][0] in page.partition("<h2>")[0]


@given(st.floats(-6, 3), st.floats(0.12, 12))
def test_a_logarithmic_axis_has_a_few_ticks_that_are_well_apart(start, decades):
    ticks = np.log10(log_ticks(10**start, 10 ** (start + decades)))
    assert 2 <= len(ticks) <= 7
    assert np.diff(ticks).min() > decades / 12


def test_of_many_groups_the_worst_and_the_most_changed_are_named_on_one_scale():
    table = made_up(items=1200, arms=[("baseline", 2, 3), ("mine", 2, 3), ("yours", 2, 3)])
    table["group"] = "g" + (table["item"] // 30).astype(str)
    table.loc[table.group == "g7", "predicted"] = "cat"
    table.loc[(table.group == "g21") & (table.arm == "mine"), "predicted"] = "dog"
    results = api.compare(table, "worst_group_accuracy")._results
    scores, accuracy = {arm: each.groups["group_accuracy"] for arm, each in results.arms.items()}, BREAKDOWN
    rows = [row.cells for row in extremes_table(scores["mine"], accuracy).rows]
    assert {rows[1][0], rows[2][0]} == {"g7", "g21"}
    assert re.fullmatch(r"-0\.\d+ \(-0\.\d+ to -0\.\d+\)", rows[rows.index(["The largest losses"]) + 1][3])
    assert rows[rows.index(["The largest losses"]) + 1][0] == "g21"
    assert "The group with the lowest mean is g7, in baseline" in " ".join(results.caveats)
    figures = changes(scores, list(scores["mine"]), accuracy, False)
    assert figures["mine"].axes[0].get_ylim() == figures["yours"].axes[0].get_ylim()


def test_tables_for_a_paper(odd_study):
    summary = odd_study.summary
    tables = {name: content.decode("utf-8-sig") for name, content in table_files(odd_study.findings).items()}
    _, row, failed = csv.DictReader(io.StringIO(tables["verdicts.csv"]))
    assert (row["arm"], failed["score"]) == ("'" + ARM, "")
    assert [float(row[key]) for key in ("difference", "low", "high")] == list(
        summary["arms"][ARM]["difference"].values()
    )
    assert r"| =\<b\>a_b\</b\> \$x\$ 50% \| 女" in tables["verdicts.md"]
    assert (
        r"=\textless{}b\textgreater{}a\_b\textless{}/b\textgreater{} \$x\$ 50\% \textbar{} 女" in tables["verdicts.tex"]
    )
    assert not any("\x1b" in tables[name] for name in ("verdicts.md", "verdicts.tex"))


def test_names_cannot_steer_the_terminal():
    console, table = make_console(printed := io.StringIO()), make_table("arm")
    table.add_row(f"[red]{ARM}")
    console.print(table)
    say(console, f"[red]{ARM}")
    assert printed.getvalue().count("[red]" + ARM.replace("\x1b", r"\x1b")) == 2


@pytest.mark.parametrize("ended", [1, 7])
def test_mid_run_the_page_gives_no_verdict(tmp_path, ended):
    page = page_of(Study(tmp_path).run(stop_after=ended), finished=False)
    assert "has not finished" in page
    assert "95% interval" not in page
    assert not list(tmp_path.glob("verdicts.*"))


def test_the_headline_says_what_was_found():
    reasons = {"unclear": INCLUDES_ZERO, "few": "a verdict needs 5 seeds, and there are 4"}

    def said(**verdicts):
        comparisons = [
            {"arm": arm, "reference": "baseline", "difference": None, "verdict": word, "reason": reasons.get(arm)}
            for arm, word in verdicts.items()
        ]
        arms = {arm: {"params": {}, "test": {"macro_f1": []}} for arm in ("baseline", *verdicts)}
        findings = Findings(round=1, seeds=[], metric="macro_f1", winner=None, arms=arms, comparisons=comparisons)
        return headline(findings, Multilabel.label_of("macro_f1"))

    assert (
        said(a="better", b="worse", c="better")
        == "On macro F1, “a” and “c” are better than the baseline; “b” is worse than the baseline."
    )
    assert said(unclear="inconclusive") == "On macro F1, “unclear” shows no detectable gain."
    assert said(few="inconclusive") == "On macro F1, there is no verdict for “few”, for the reason below."


def test_importance_goes_to_the_setting_that_matters_and_to_none_in_noise():
    random, found = np.random.default_rng(0), []
    for _ in range(50):
        kinds, alphas, errors = random.integers(4, size=24), 10 ** random.uniform(-3, 1, 24), random.normal(0, 0.1, 24)
        found.append(
            [
                [variance_explained(values.tolist(), scores) for values in (kinds, alphas)]
                for scores in (errors + (kinds == 1), errors + np.log10(alphas), errors)
            ]
        )
    matters = np.array([[True, False], [False, True], [False, False]])
    assert np.mean(found, 0)[matters].min() > 0.8
    assert np.mean(found, 0)[~matters].max() < 0.1
    assert variance_explained(["a", "b"] * 4, [0.5] * 8) == 0


def test_a_failed_seed_leaves_no_confirmed_score_and_the_tables_say_why(tmp_path):
    study = Study(tmp_path).run(loses_worker=lambda trial: trial.name == "adjusted/confirm-1/1")
    confirmed = re.findall(r'data-heading="confirmed"[^>]*>(.*?)</td>', page_of(study))
    assert [bool(cell) for cell in confirmed] == [True, True, False]
    assert "| Logit adjustment | n/a |" in (tmp_path / "paper-table.md").read_text()
    assert "1 of the 2 confirm runs of adjusted did not complete" in (tmp_path / "verdicts.tex").read_text()


@pytest.mark.parametrize(
    ("task", "layout", "caption"),
    [
        ("multilabel", "voc", "the true classes"),
        ("segmentation", "ade20k", "predicted mask"),
        ("reid", "ccvid", "their nearest images"),
        ("generation", None, "highest weights"),
    ],
)
def test_each_task_has_its_pictures_and_covers_its_test_items(tmp_path, task, layout, caption):
    base = GENERATION | {"arms": {"method": {"importance_weight": {"epochs": 1}}}}
    if layout:
        data = {"format": layout, "path": str(trees.BY_FORMAT[layout](tmp_path)), "size": 16}
        base = {"task": task, "data": data, "arms": {"method": {"zero_input": {"alpha": 1}}}}
    study = Study(tmp_path / "out", base, train={"epochs": 1}).run()
    assert caption in page_of(study)
    # The trees are tiny, and only the digits have ten units to test on.
    [comparison] = study.findings.comparisons
    if layout:
        assert "from 10 units" in comparison.reason
    else:
        assert comparison.main_difference.low < comparison.main_difference.high
        assert "no better than chance" in comparison.reason
