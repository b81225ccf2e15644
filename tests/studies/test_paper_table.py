"""A paper's table, for one study and for several."""

import subprocess

import numpy as np
import pandas
import pytest

from study import api
from study.commands.report import report
from study.outputs.export import export_study
from tests.predicted import made_up
from tests.studies.in_process import Study
from trainables.errors import InputError

ODD = r"=a_b & $x$ 50% \end{table} #1 ~^<|> [τ] *é*"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("paper")
    study = Study(root / "digits", name="digits", confirm={"compare": [["zut", "adjusted"]]}).run()
    study.record.note(summary=study.findings)
    export_study(study.folder, root / "export", None)
    table = made_up(arms=[("baseline", 5, 1), (ODD, 6, 3), ("same", 5, 1)])
    api.compare(table, "worst_group_accuracy", name=ODD, out=root / "compared")
    return root


def test_it_has_methods_names_means_spreads_and_verdicts(folders):
    summary, text = api.load(folders / "digits").summary, (folders / "export/paper-table.md").read_text()
    header, _, *rows = (line.strip("| ").split(" | ") for line in text.partition("\n\n")[0].split("\n"))
    assert header[1:6] == [
        f"{name} ↑" for name in ("Balanced accuracy", "Accuracy", "AUROC", "Medium-shot accuracy", "Few-shot accuracy")
    ]
    assert [row[0] for row in rows] == ["Baseline", "Zero input", "… against Logit adjustment", "Logit adjustment"]
    arm = summary["arms"]["adjusted"]
    mean, spread = map(float, rows[3][5].split(" ± "))
    scores = 100 * np.array(arm["test"]["few_shot_accuracy"])
    assert (mean, spread) == pytest.approx((scores.mean(), scores.std(ddof=1)), abs=0.051)
    assert float(rows[3][-2].split()[0]) == pytest.approx(100 * arm["difference"]["mean"], abs=0.051)
    assert rows[3][-1] == arm["verdict"]
    assert "same 2 fresh seeds" in text and "corrected for 3 comparisons" in text and "Logit adjustment (tau=1)" in text
    assert "**better**" in (folders / "compared/paper-table.md").read_text()


def test_several_studies_go_into_one_table_and_one_figure(folders, tmp_path):
    places = [folders / name for name in ("digits", "export", "compared")]
    report(places, tmp_path / "all.csv", ["auroc"])
    table, summary = pandas.read_csv(tmp_path / "all.csv"), api.load(folders / "digits").summary
    assert list(table.study.unique()) == ["digits (digits)", "digits (export)", f"'{ODD}"]
    assert [name for name in table if name.endswith("_sd")] == [
        "balanced_accuracy_sd",
        "worst_group_accuracy_sd",
        "auroc_sd",
    ]
    assert table.auroc[1] == pytest.approx(np.mean(summary["arms"]["zut"]["test"]["auroc"]))
    assert list(table.seeds[-3:]) == [5, 6, 5]
    assert (tmp_path / "all-figure.png").read_bytes().startswith(b"\x89PNG")
    report(places[::2], tmp_path / "all.svg", ())
    assert all(f">{name}<" in (tmp_path / "all.svg").read_text() for name in ("digits", "Logit adjustment", "same"))

    report(places[:1], tmp_path / "all.csv", ())
    (tmp_path / "all.csv").write_text("mine")
    for to, metrics, message in [
        ("all.csv", (), "is not as fairtrial wrote it"),
        ("all.docx", (), "ends in html"),
        ("new.md", ["aurok"], "Did you mean 'auroc'"),
    ]:
        with pytest.raises(InputError, match=message):
            report(places, tmp_path / to, metrics)


@pytest.mark.slow
def test_the_latex_compiles_and_fits_the_page(folders, tmp_path):
    report([folders / "digits", folders / "compared"], tmp_path / "all.tex", ())

    def compiled(packages, *parts):
        body = "\n".join(rf"\input{{{part}}}" if str(part).endswith(".tex") else part for part in parts)
        source = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}{body}\end{{document}}"
        (tmp_path / "paper.tex").write_text(source)
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout
        return done.stdout

    own = [folders / name for name in ("export", "compared")]
    figure = r"\noindent\includegraphics[width=\linewidth]{all-figure.pdf}"
    assert "Overfull" not in compiled(
        "booktabs,graphicx", "all.tex", *(each / "paper-table.tex" for each in own), figure
    )
    compiled("booktabs", *(each / "verdicts.tex" for each in own))
