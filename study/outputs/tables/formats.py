"""A table as Markdown, LaTeX and CSV. Users' names stay text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from study.console import plain

LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "…": r"\dots{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    **{
        letter: f"$\\{name}$"
        for letter, name in zip("αβγδελτ", ["alpha", "beta", "gamma", "delta", "epsilon", "lambda", "tau"], strict=True)
    },
}
# A heading that is longer takes two lines in LaTeX.
LONGEST_HEADING = 12


@dataclass(frozen=True)
class Row:
    # A row with one cell heads the rows under it.
    cells: list[str]
    # The positions of the cells in bold.
    bold: tuple[int, ...] = ()


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[Row]
    # The positions of the columns that hold numbers.
    numeric: Sequence[int] = ()
    caption: str = ""
    # Sentences for under the table.
    notes: list[str] = field(default_factory=list)
    # Paragraphs for the paper's own text.
    prose: list[str] = field(default_factory=list)


def markdown(table: Table) -> str:
    def text(written: str) -> str:
        # An underscore inside a word is no markup.
        return re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(written))

    def line(row: Row) -> str:
        bold = (0,) if len(row.cells) == 1 else row.bold
        cells = [f"**{text(cell)}**" if column in bold else text(cell) for column, cell in enumerate(row.cells)]
        return f"| {' | '.join(cells + [''] * (len(table.headings) - len(cells)))} |\n"

    rule = Row(["---:" if column in table.numeric else "---" for column in range(len(table.headings))])
    paragraphs = filter(None, [table.caption, " ".join(table.notes), *table.prose])
    return "".join(map(line, [Row(table.headings), rule, *table.rows])) + "".join(
        f"\n{text(each)}\n" for each in paragraphs
    )


def latex(table: Table, fitted: bool) -> str:
    """A table that is `fitted` shrinks to the width of the text if it must, which takes one more package."""
    width = len(table.headings)

    def text(written: str) -> str:
        return _one_line(written).translate(str.maketrans(LATEX))

    def heading(written: str) -> str:
        spaces = [found.start() for found in re.finditer(" (?![↑↓])", written)]
        if not (fitted and spaces and len(written) > LONGEST_HEADING):
            return text(written)
        middle = min(spaces, key=lambda place: abs(2 * place - len(written)))
        return rf"\shortstack[r]{{{text(written[:middle])}\\{text(written[middle:])}}}"

    def cell(written: str, column: int, bold: bool) -> str:
        shown = text(written)
        if column in table.numeric:
            shown = re.sub(r" (\$\\pm\$) (\S+)", r"{\\scriptsize\1\2}", re.sub(r"[-+](?=\d)", r"$\g<0>$", shown))
        return rf"\textbf{{{shown}}}" if bold else shown

    def line(row: Row) -> str:
        if len(row.cells) == 1:
            rule = "" if row is table.rows[0] else "\\midrule\n"
            return rf"{rule}\multicolumn{{{width}}}{{l}}{{\emph{{{text(row.cells[0])}}}}} \\"
        return " & ".join(cell(each, column, column in row.bold) for column, each in enumerate(row.cells)) + r" \\"

    tabular = [
        r"\begin{tabular}{" + "".join("r" if column in table.numeric else "l" for column in range(width)) + "}",
        r"\toprule",
        " & ".join(map(heading, table.headings)) + r" \\",
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if fitted:
        fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        tabular = [fit, *tabular[:-1], tabular[-1] + "}"]
    lines = [
        r"\begin{table}  % needs \usepackage{booktabs" + ",graphicx" * fitted + "}",
        r"\centering",
        rf"\caption{{{text(table.caption)}}}",
        r"\smallskip\small\setlength{\tabcolsep}{4pt}",
        *tabular,
        *([rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {text(' '.join(table.notes))}}}"] * bool(table.notes)),
        r"\end{table}",
        *(f"% {text(paragraph)}" for paragraph in table.prose),
    ]
    return "\n".join(lines) + "\n"


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    # The byte-order mark tells Excel that the file is UTF-8.
    content = io.StringIO("\ufeff")
    content.seek(1)
    csv.writer(content).writerows(map(guarded, row) for row in rows)
    return content.getvalue()


def guarded(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"(?![-+]?[\d.]+$)\s*[-=+@]", cell) else cell


def _one_line(written: str) -> str:
    return plain(" ".join(written.split()))
