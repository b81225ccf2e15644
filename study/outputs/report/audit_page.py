"""`audit.html`: one model's scores on one page."""

import re
from collections import defaultdict
from typing import Any

from study.findings.model_audit import ModelAudit
from study.outputs.report.rendering import render
from study.outputs.tables.breakdowns import (
    GAP_HEADINGS,
    MOST_LISTED,
    ByName,
    full_table,
    gap_rows,
    kind_of,
    with_interval,
    worst_first,
)
from study.outputs.tables.formats import Row, Table
from trainables.errors import first_few
from trainables.metrics import Breakdown
from trainables.tasks import Task

LOWEST_SHOWN = 15


def audit_page(audit: ModelAudit, task: type[Task]) -> str:
    return render(
        "audit",
        title=audit.model,
        audit=audit,
        headline=headline(audit, task),
        findings=findings(audit, task),
        overall=overall_table(audit, task),
        gaps=Table(GAP_HEADINGS, [*map(Row, gap_rows(audit.gaps))]),
        parts=[_part(audit, *each) for each in parts(audit, task)],
        everything=[
            full_table(found, task.breakdowns, audit.positive_class) for found in (audit.groups, audit.classes) if found
        ],
    )


def headline(audit: ModelAudit, task: type[Task]) -> str:
    images = f" on {audit.test_images:,} test images" if audit.test_images else ""
    # A few identical images, which count as one unit, are not worth a mention.
    units = f" from {audit.test_units:,} units" if (audit.test_units or 0) < 0.99 * (audit.test_images or 0) else ""
    return (
        f"The {task.label_of(audit.main_metric)} is {with_interval(audit.metrics[audit.main_metric])}{images}{units}."
    )


def findings(audit: ModelAudit, task: type[Task]) -> list[str]:
    said = []
    for key, scores in (audit.groups | audit.classes).items():
        if (breakdown := task.breakdowns[key]).shows_harm and len(order := worst_first(scores, breakdown)) > 1:
            worst, best = (f"{name} ({scores[name].score.mean:.3f})" for name in (order[0], order[-1]))
            said.append(f"By {kind_of(breakdown)}, {breakdown.label} runs from {worst} to {best}.")
    if audit.underserved:
        named = first_few(audit.underserved)
        said.append(f"Shown to be served worse than the whole test set, at 95% for all groups together: {named}.")
    elif audit.underserved is not None:
        said.append("No group is shown to be served worse than the whole test set. A small group may hide a real gap.")
    return said


def overall_table(audit: ModelAudit, task: type[Task]) -> Table:
    rows = [Row([task.label_of(name), with_interval(score, decimals=4)]) for name, score in audit.metrics.items()]
    return Table(["metric", "score (95% interval)"], rows, (1,))


def parts(audit: ModelAudit, task: type[Task]) -> list[tuple[str, str, Breakdown, ByName]]:
    """For each way to divide the images: its name, and the key, the kind and the scores of what shows harm."""
    found: list[tuple[str, str, Breakdown, ByName]] = []
    for key, scores in (audit.groups | audit.classes).items():
        if (breakdown := task.breakdowns[key]).shows_harm:
            divisions: dict[str, dict[str, Any]] = defaultdict(dict)
            for name, score in scores.items():
                divisions[audit.columns_of.get(name, "group") if breakdown.by_group else "class"][name] = score
            found += [(title, key, breakdown, members) for title, members in divisions.items()]
    return found


def _part(audit: ModelAudit, title: str, key: str, breakdown: Breakdown, scores: ByName) -> dict[str, Any]:
    order = worst_first(scores, breakdown)
    shown = order if len(order) <= MOST_LISTED else order[:LOWEST_SHOWN]
    overall = audit.metrics.get(key.partition("_")[2])
    # One scale for all the ways to divide the images.
    values = [end for each in (audit.groups | audit.classes)[key].values() for _, end in each.score if end is not None]
    low, high = min(values), max(values)

    # The table's title names the columns.
    prefixes = "|".join(re.escape(f"{column}=") for column in title.split(" & "))

    def place(value: float) -> float:
        return round(100 * min(1, max(0, (value - low) / ((high - low) or 1))), 1)

    def row(name: str) -> dict[str, Any]:
        score = scores[name].score
        ends = {end: place(score.mean if value is None else value) for end, value in score}
        underserved = breakdown.by_group and name in (audit.underserved or ())
        return ends | {
            "name": re.sub(prefixes, "", name),
            "size": scores[name].size,
            "text": with_interval(score),
            "underserved": underserved,
        }

    return {
        "title": f"By {title}" + ("" if shown == order else f": the lowest of {len(order):,}"),
        "label": breakdown.label,
        "ends": (low, high),
        "overall": place(overall.mean) if overall else None,
        "rows": [*map(row, shown)],
    }
