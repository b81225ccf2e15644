"""A round's scores by group, as tables of text for the terminal and the report."""

from collections.abc import Mapping

from study.record.summary import Difference, Findings
from trainables.metrics import Breakdown

# The headings, and then the rows.
Table = list[list[str]]


def group_table(findings: Findings, arm: str, breakdowns: Mapping[str, Breakdown]) -> Table:
    """A row for each group, and for each of `breakdowns` its score and any change from the baseline's."""
    found = {key: scores for key, scores in findings.arms[arm].groups.items() if key in breakdowns}
    if not found:
        return []
    names = dict.fromkeys([*(name for scores in found.values() for name in scores), *findings.small_groups])
    changed = any(group.change for scores in found.values() for group in scores.values())
    rows = [["group", "images"]]
    for key in found:
        rows[0] += [breakdowns[key].label, "change"] if changed else [breakdowns[key].label]
    for name in names:
        groups = [scores.get(name) for scores in found.values()]
        # The first breakdown counts the whole group, where a later one may count only its positives.
        rows.append([name, str(next((group.size for group in groups if group), 0))])
        for group in groups:
            rows[-1].append(with_interval(group.score if group else None))
            if changed:
                rows[-1].append(with_interval(group.change if group else None, "+"))
    return rows


def gap_table(findings: Findings) -> Table:
    """Each arm's gaps by each column, beside what chance alone gives."""
    rows = [
        [arm, column, name, f"{gap.score:.4f}", f"{gap.chance:.4f}"]
        for arm, found in findings.arms.items()
        for column, gaps in found.gaps.items()
        for name, gap in gaps.items()
    ]
    return [["arm", "groups", "gap", "score", "by chance alone"], *rows] if rows else []


def with_interval(found: Difference | None, sign: str = "") -> str:
    if found is None:
        return ""
    interval = "" if found.low is None else f" ({found.low:{sign}z.3f} to {found.high:{sign}z.3f})"
    return f"{found.mean:{sign}z.3f}{interval}"
