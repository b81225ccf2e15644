"""The verdict table as Markdown, LaTeX and CSV. Users' names stay text in each."""

import csv
import io
import re
from dataclasses import dataclass

from study.console import plain
from study.findings.verdict import INCLUDES_ZERO, mean_score
from study.record.summary import Findings
from study.spec.study_file import BASELINE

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

    def cells(self) -> list[str]:
        interval = "" if self.low is None else f"{self.low:+.4f} to {self.high:+.4f}"
        difference = "" if self.difference is None else f"{self.difference:+.4f}"
        return [
            self.arm,
            "none" if self.score is None else f"{self.score:.4f}",
            self.against,
            difference,
            interval,
            self.verdict,
        ]


def verdict_rows(findings: Findings) -> list[VerdictRow]:
    def score(arm: str) -> float | None:
        scores = findings.arms[arm].test[findings.metric]
        return mean_score(scores)

    rows = [VerdictRow(BASELINE, score(BASELINE))]
    for each in findings.comparisons:
        found = each.difference
        mean, low, high = (found.mean, found.low, found.high) if found else (None, None, None)
        rows.append(VerdictRow(each.arm, score(each.arm), each.reference, mean, low, high, each.verdict, each.reason))
    return rows


def headings(findings: Findings) -> list[str]:
    return ["arm", findings.metric, "against", "difference", "95% interval", "verdict"]


def caption(findings: Findings) -> str:
    count = len(findings.comparisons)
    scope = f" for all {count} comparisons together" if count > 1 else ""
    reasons = dict.fromkeys(each.reason for each in findings.comparisons if each.reason not in (None, INCLUDES_ZERO))
    return (
        f"Mean test {findings.metric} ({findings.better_is} is better) over {len(findings.seeds)} fresh "
        f"seeds, in confirm round {findings.round}. Paired t intervals, at 95%{scope}."
    ) + "".join(f" Why inconclusive: {reason}." for reason in reasons)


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
        ["---", "---:", "---", "---:", "---", "---"],
        *(row.cells() for row in verdict_rows(findings)),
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
        r"\begin{tabular}{lrlrll}",
        r"\toprule",
        line(headings(findings)),
        r"\midrule",
        *(line(row.cells(), (3, 4)) for row in verdict_rows(findings)),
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
    writer.writerow([*VerdictRow.__annotations__, "metric", "seeds"])
    for row in verdict_rows(findings):
        writer.writerow(map(text, [*vars(row).values(), findings.metric, len(findings.seeds)]))
    return content.getvalue()
