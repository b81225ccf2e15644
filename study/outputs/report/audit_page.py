"""`audit.html`: one model's scores on one page."""

import re
from collections import defaultdict
from typing import Any

from study.findings.describing import label_of
from study.findings.model_audit import ModelAudit
from study.outputs.report.rendering import listed, render
from study.outputs.tables.breakdowns import (
    GAP_HEADINGS,
    MOST_LISTED,
    ByName,
    full_table,
    gap_name,
    gap_rows,
    kind_of,
    with_interval,
    worst_first,
)
from study.outputs.tables.formats import Row, Table
from trainables.errors import first_few
from trainables.metrics import Breakdown, distinct_metrics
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
        gaps=Table(GAP_HEADINGS, [*map(Row, gap_rows(audit.gaps, audit.positive_class))]),
        parts=[_part(audit, *each) for each in parts(audit, task)],
        everything=[
            full_table(found, task.breakdowns, audit.positive_class) for found in (audit.groups, audit.classes) if found
        ],
    )


def headline(audit: ModelAudit, task: type[Task]) -> str:
    images = f" on {audit.test_images:,} test images" if audit.test_images else ""
    # A few identical images, which count as one unit, are not worth a mention.
    units = f" from {audit.test_units:,} units" if (audit.test_units or 0) < 0.99 * (audit.test_images or 0) else ""
    label, score = label_of(audit.main_metric, task, audit), with_interval(audit.metrics[audit.main_metric])
    return f"The {label} is {score}{images}{units}."


def findings(audit: ModelAudit, task: type[Task]) -> list[str]:
    said = []
    for key, scores in (audit.groups | audit.classes).items():
        large = {name: each for name, each in scores.items() if each.score.low is not None}
        if (breakdown := task.breakdowns[key]).shows_harm and len(order := worst_first(large, breakdown)) > 1:
            worst, best = (f"{name} ({scores[name].score.mean:.3f})" for name in (order[0], order[-1]))
            said.append(f"By {kind_of(breakdown)}, {breakdown.label} runs from {worst} to {best}.")
    if audit.underserved:
        named = first_few(audit.underserved)
        said.append(f"Shown to have a lower accuracy than the whole test set, at 95% for all groups together: {named}.")
    elif audit.underserved is not None:
        said.append("No group is shown to have a lower accuracy than the whole test set. A small one may hide a gap.")
    return [*said, *_gap_findings(audit)]


def _gap_findings(audit: ModelAudit) -> list[str]:
    said = []
    for column, gaps in audit.gaps.items():
        real, others = (
            [gap_name(name, audit.positive_class) for name, gap in gaps.items() if bool(gap.beyond_chance) is beyond]
            for beyond in (True, False)
        )
        clauses = [f"the gap is more than chance in {listed(real)}"] if real else []
        clauses += [f"chance could explain the gap in {listed(others)}"] if others else []
        said.append(f"By {column}, {'; '.join(clauses)}.")
    return said


def overall_table(audit: ModelAudit, task: type[Task]) -> Table:
    rows = [
        Row([label_of(name, task, audit), with_interval(audit.metrics[name], decimals=4)])
        for name in distinct_metrics(audit.metrics)
    ]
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
