"""The tables that lie beside a report, and in every export."""

from collections.abc import Sequence

from study.findings.tables import caption, headings, verdict_cells, verdict_rows
from study.outputs.tables.formats import Row, Table, as_csv, latex, markdown
from study.outputs.tables.paper import paper_table, paper_values
from study.record.summary import Findings, Results

KINDS = ("md", "tex", "csv")


def table_files(results: Results) -> dict[str, bytes]:
    """By name. A study without a confirm round has none."""
    if not results.round:
        return {}
    texts = _verdict_files(results) | {f"paper-table.{kind}": paper_file([results], kind) for kind in KINDS}
    return {name: text.encode() for name, text in texts.items()}


def paper_file(studies: Sequence[Results], kind: str, metrics: Sequence[str] = ()) -> str:
    if kind == "csv":
        return as_csv(paper_values(studies, metrics))
    table = paper_table(studies, metrics)
    return markdown(table) if kind == "md" else latex(table, fitted=True)


def _verdict_files(findings: Findings) -> dict[str, str]:
    table = Table(headings(findings), [*map(Row, verdict_cells(findings))], (1, 3, 4, 6, 7, 8), caption(findings))
    rows = []
    for row in verdict_rows(findings):
        own = {name: value for name, value in row.values().items() if name not in row.beside}
        seeds = len(findings.arms[row.arm].test[findings.metric]) or len(findings.seeds)
        about = {"metric": findings.metric, "seeds": seeds, "main_metric": findings.main_metric}
        rows.append(own | about | {"covers": findings.covers, "positive_class": findings.positive_class} | row.beside)
    return {
        "verdicts.md": markdown(table),
        "verdicts.tex": latex(table, fitted=False),
        "verdicts.csv": as_csv([list(rows[0]), *(list(row.values()) for row in rows)]),
    }
