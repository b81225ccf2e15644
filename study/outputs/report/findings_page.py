"""The part of a report that needs only the findings: the verdicts, a paper's table, and who gains and loses."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from study.findings.describing import method_names
from study.findings.tables import explanations, headings, legend, verdict_rows
from study.findings.verdict import INCLUDES_ZERO
from study.outputs.plotting import styled
from study.outputs.report import result_figures
from study.outputs.report.rendering import listed, render
from study.outputs.tables.breakdowns import (
    GAP_HEADINGS,
    MOST_LISTED,
    ByName,
    extremes_table,
    full_table,
    gap_rows,
    worst_first,
)
from study.outputs.tables.formats import Row, Table
from study.outputs.tables.paper import paper_table
from study.record.summary import Findings, Results
from study.spec.study_file import BASELINE
from trainables.metrics import Breakdown

CLAUSES = {
    "better": "{arms} {verb} better than the baseline",
    "trade-off": "{arms} {verb} a trade-off, whose cost is given below",
    "equivalent": "{arms} {verb} equivalent to the baseline",
    "worse": "{arms} {verb} worse than the baseline",
    "inconclusive": "{arms} {shows} no detectable gain",
    "untested": "there is no verdict for {arms}, for the reason below",
}


def comparison_page(results: Results, breakdowns: Mapping[str, Breakdown]) -> str:
    def scores(arm: str, key: str) -> ByName:
        return (results.arms[arm].classes | results.arms[arm].groups).get(key, {})

    with styled():
        return render("findings", **findings_content(results, breakdowns, scores, {}))


def studies_page(studies: Sequence[Results], metrics: Sequence[str]) -> str:
    with styled():
        return render(
            "studies",
            title=listed([study.name for study in studies]),
            differences=result_figures.differences(studies),
            paper=paper_table(studies, metrics),
        )


def findings_content(
    results: Results,
    breakdowns: Mapping[str, Breakdown],
    scores: Callable[[str, str], ByName],
    train_counts: Mapping[str, int],
) -> dict[str, Any]:
    """`scores(arm, key)` are an arm's in a breakdown."""
    content = {"title": results.name, "results": results, "said": results.caveats}
    if not results.round:
        return content | {"differences": None, "verdicts": None, "paper": None, "parts": []}
    harms = sorted(
        (key for key, each in breakdowns.items() if each.shows_harm), key=lambda key: not breakdowns[key].by_group
    )
    parts = (
        _part(results, key, breakdowns, {arm: scores(arm, key) for arm in results.arms}, train_counts) for key in harms
    )
    return content | {
        "headline": headline(results, results.metrics[results.metric].label),
        "differences": result_figures.differences([results]),
        "verdicts": verdict_table(results, results),
        "said": [*explanations(results), *results.caveats],
        "paper": paper_table([results]),
        "parts": [part for part in parts if part["arms"]],
    }


def headline(findings: Findings, metric_label: str) -> str:
    names, outcomes = method_names(findings), {}
    for each in (each for each in findings.comparisons if each.reference == BASELINE):
        untested = each.verdict == "inconclusive" and each.reason != INCLUDES_ZERO
        outcomes[f"“{names[each.arm]}”"] = "untested" if untested else each.verdict
    said = []
    for outcome, clause in CLAUSES.items():
        if arms := [arm for arm, found in outcomes.items() if found == outcome]:
            verb, shows = ("is", "shows") if len(arms) == 1 else ("are", "show")
            said.append(clause.format(arms=listed(arms), verb=verb, shows=shows))
    return f"On {metric_label}, {'; '.join(said)}." if said else "This study has only the baseline."


def arm_titles(results: Results) -> dict[str, str]:
    """Each arm's method, with the name that the study's other outputs and its caveats call it by."""
    return {
        arm: name if arm.casefold() in (name.casefold(), BASELINE) or name.endswith(f"({arm})") else f"{name} ({arm})"
        for arm, name in method_names(results).items()
    }


def verdict_table(findings: Findings, results: Results) -> Table:
    """`findings` may be an earlier round of `results`."""
    titles, rows = arm_titles(results), []
    for row in verdict_rows(findings):
        cells = row.cells(findings)
        cells[0], cells[2] = titles.get(row.arm, row.arm), row.against
        rows.append(Row(cells))
    names = [results.metrics[name].label if name in results.metrics else name for name in headings(findings)]
    return Table(["method", *names[1:]], rows, (1, 3, 4, 6, 7, 8), legend(findings))


def _part(
    results: Results,
    key: str,
    breakdowns: Mapping[str, Breakdown],
    scores: dict[str, ByName],
    counts: Mapping[str, int],
) -> dict[str, Any]:
    breakdown, titles = breakdowns[key], arm_titles(results)
    by_frequency = bool(counts) and not breakdown.by_group
    order = worst_first(scores[BASELINE], breakdown)
    order = sorted(order, key=lambda name: -counts.get(name, 0)) if by_frequency else order
    figures, arms = result_figures.changes(scores, order, breakdown, by_frequency), []
    for arm, own in scores.items():
        everything = results.arms[arm].groups if breakdown.by_group else results.arms[arm].classes
        more = len(everything) > 1 or (everything and len(own) > MOST_LISTED)
        tables = [
            full_table(everything, breakdowns, results.positive_class, changes)
            for changes in {False, arm != BASELINE}
            if more
        ]
        if own:
            extremes = extremes_table(own, breakdown)
            arms.append({"name": titles[arm], "extremes": extremes, "figure": figures.get(arm), "everything": tables})
    by_arm = {titles[arm]: gap_rows(found.gaps, results.positive_class) for arm, found in results.arms.items()}
    gaps = [Row(cells) for title, rows in by_arm.items() if rows for cells in [[title], *rows]]
    return {
        "title": "Groups" if breakdown.by_group else "Classes",
        "gaps": Table(GAP_HEADINGS, gaps) if gaps and breakdown.by_group else None,
        "arms": arms,
    }
