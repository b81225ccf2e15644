"""The verdict table as Markdown, LaTeX and CSV. Users' names stay text in each."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from study.console import plain
from study.findings.verdict import INCLUDES_ZERO, mean_score
from study.record.summary import Findings, Harm
from study.spec.study_file import BASELINE

MOST_NAMED = 5
LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


@dataclass(frozen=True)
class VerdictRow:
    arm: str
    score: float | None
    against: str = ""
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str = ""
    reason: str | None = None
    advice: str | None = None
    # In the task's main metric, where the verdict goes by another.
    main_score: float | None = None
    main_difference: float | None = None
    # The groups and classes that are shown to lose.
    harmed: str = ""

    def cells(self, with_main: bool = False) -> list[str]:
        cells = [
            self.arm,
            "none" if self.score is None else f"{self.score:.4f}",
            self.against,
            "" if self.difference is None else f"{self.difference:+z.4f}",
            "" if self.low is None or self.high is None else _interval(self.low, self.high),
            self.verdict,
        ]
        main = "none" if self.main_score is None else f"{self.main_score:.4f}"
        change = "" if self.main_difference is None else f" ({self.main_difference:+z.4f})"
        return [*cells, main + change] if with_main else cells


def _interval(low: float, high: float) -> str:
    if round(low, 4) == round(high, 4):
        # Rounded outwards, so that it does not read as a single point.
        low, high = math.floor(low * 1e4) / 1e4, math.ceil(high * 1e4) / 1e4
    return f"{low:+z.4f} to {high:+z.4f}"


def verdict_rows(findings: Findings) -> list[VerdictRow]:
    def score(arm: str, metric: str | None) -> float | None:
        return mean_score(findings.arms[arm].test[metric]) if metric else None

    rows = [VerdictRow(BASELINE, score(BASELINE, findings.metric), main_score=score(BASELINE, findings.main_metric))]
    for each in findings.comparisons:
        found = each.difference
        mean, low, high = (found.mean, found.low, found.high) if found else (None, None, None)
        rows.append(
            VerdictRow(
                each.arm,
                score(each.arm, findings.metric),
                each.reference,
                mean,
                low,
                high,
                each.verdict,
                each.reason,
                each.advice,
                score(each.arm, findings.main_metric),
                each.main_difference.mean if each.main_difference else None,
                describe_harm(each.harmed),
            )
        )
    return rows


def verdict_cells(findings: Findings) -> list[list[str]]:
    return [row.cells(bool(findings.main_metric)) for row in verdict_rows(findings)]


def headings(findings: Findings) -> list[str]:
    main = [findings.main_metric] if findings.main_metric else []
    return ["arm", findings.metric, "against", "difference", "95% interval", "verdict", *main]


def describe_harm(harmed: Sequence[Harm]) -> str:
    named = (f"{harm.kind} {harm.name} ({harm.change.mean:+z.4f})" for harm in harmed[:MOST_NAMED])
    return ", ".join(named) + (f" and {len(harmed) - MOST_NAMED} more" if len(harmed) > MOST_NAMED else "")


def caveats(findings: Findings) -> list[str]:
    """Sentences that go wherever the round's verdicts do."""
    said = list(findings.data_caveats)
    if findings.covers == "seeds":
        said.append("These intervals cover seeds only, so they may be too narrow for new images.")
    if findings.baseline_searched is False and findings.comparisons:
        said.append("The baseline had no search, so a gain may be one that tuning it would give too.")
    for each in findings.comparisons:
        if each.harmed:
            said.append(f"Shown to be harmed by {each.arm}, against {each.reference}: {describe_harm(each.harmed)}.")
    if small := [f"{name} ({size})" for name, size in findings.small_groups.items()]:
        said.append(f"Groups with too few test images or units for an interval: {', '.join(small)}.")
    for column, gaps in findings.arms[BASELINE].gaps.items():
        if findings.metric in gaps:
            said.append(f"By {column}, chance alone gives the baseline a gap of {gaps[findings.metric].chance:.4f}.")
    return said


def caption(findings: Findings) -> str:
    count = len(findings.comparisons)
    scope = f" for all {count} comparisons together" if count > 1 else ""
    covered = "Paired t intervals" if findings.covers == "seeds" else "Intervals cover seeds and test images"
    said = [
        f"Mean test {findings.metric} ({findings.better_is} is better) over {len(findings.seeds)} fresh seeds, "
        f"in confirm round {findings.round}. {covered}, at 95%{scope}."
    ]
    if any(each.verdict == "equivalent" for each in findings.comparisons):
        said.append(f"Equivalent means within {findings.margin:g}.")
    for each in findings.comparisons:
        if each.verdict == "trade-off":
            said.append(f"The cost of {each.arm}: {each.reason}.")
        elif each.reason not in (None, INCLUDES_ZERO):
            said.append(f"Why inconclusive: {each.reason}.")
    return " ".join(dict.fromkeys([*said, *caveats(findings)]))


def paper_tables(findings: Findings) -> dict[str, bytes]:
    """By file name. A study without a confirm round has none."""
    writers = {"verdicts.md": _markdown, "verdicts.tex": _latex, "verdicts.csv": _csv}
    return {name: write(findings).encode() for name, write in writers.items() if findings.round}


def _markdown(findings: Findings) -> str:
    def text(written: str) -> str:
        # An underscore inside a word is no markup.
        return re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain(" ".join(written.split())))

    lines = [
        headings(findings),
        ["---", "---:", "---", "---:", "---", "---", "---"][: len(headings(findings))],
        *verdict_cells(findings),
    ]
    return "".join(f"| {' | '.join(map(text, line))} |\n" for line in lines) + f"\n{text(caption(findings))}\n"


def _latex(findings: Findings) -> str:
    def text(written: str) -> str:
        return plain(" ".join(written.split())).translate(str.maketrans(LATEX))

    def line(cells: list[str], numbers: tuple[int, ...] = ()) -> str:
        shown = (
            re.sub(r"[-+][\d.]+", r"$\g<0>$", cell) if column in numbers else text(cell)
            for column, cell in enumerate(cells)
        )
        return " & ".join(shown) + r" \\"

    lines = [
        r"\begin{table}  % needs \usepackage{booktabs}",
        r"\centering",
        rf"\caption{{{text(caption(findings))}}}",
        r"\begin{tabular}{" + "lrlrlll"[: len(headings(findings))] + "}",
        r"\toprule",
        line(headings(findings)),
        r"\midrule",
        *(line(cells, (3, 4, 6)) for cells in verdict_cells(findings)),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _csv(findings: Findings) -> str:
    def text(cell: object) -> object:
        """A spreadsheet would run a name that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    # The byte-order mark tells Excel that the file is UTF-8.
    content = io.StringIO("\ufeff")
    content.seek(1)
    writer = csv.writer(content)
    writer.writerow([*VerdictRow.__annotations__, "metric", "seeds", "main_metric", "covers"])
    for row in verdict_rows(findings):
        writer.writerow(
            map(
                text, [*vars(row).values(), findings.metric, len(findings.seeds), findings.main_metric, findings.covers]
            )
        )
    return content.getvalue()
