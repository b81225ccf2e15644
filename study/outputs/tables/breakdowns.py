"""Scores by class and by group, as tables of text."""

from collections.abc import Iterable, Mapping

from study.outputs.tables.formats import Row, Table
from study.record.summary import Difference, Gap, GroupScore
from trainables.metrics import Breakdown

# Of more classes or groups than this, a table names only the worst and the most changed.
MOST_LISTED, EXTREMES = 25, 5

ByName = Mapping[str, GroupScore]


def kind_of(breakdown: Breakdown) -> str:
    return "group" if breakdown.by_group else "class"


def worst_first(scores: ByName, breakdown: Breakdown) -> list[str]:
    return sorted(scores, key=lambda name: breakdown.direction.sign * scores[name].score.mean)


def extremes_table(scores: ByName, breakdown: Breakdown) -> Table:
    """The worst first."""
    order = worst_first(scores, breakdown)
    changes = {name: breakdown.direction.sign * each.change.mean for name, each in scores.items() if each.change}
    by_change = sorted(changes, key=changes.__getitem__)

    def rows(names: Iterable[str]) -> list[Row]:
        return [
            Row(
                [name, f"{scores[name].size:,}" if scores[name].size else "", with_interval(scores[name].score)]
                + [with_interval(scores[name].change, "+")] * bool(changes)
            )
            for name in names
        ]

    sections = {
        f"The lowest of {len(order):,}": order[:EXTREMES],
        "The largest losses": [name for name in by_change[:EXTREMES] if changes[name] < 0],
        "The largest gains": [name for name in by_change[::-1][:EXTREMES] if changes[name] > 0],
    }
    listed = (
        rows(order)
        if len(order) <= MOST_LISTED
        else [row for title, names in sections.items() if names for row in (Row([title]), *rows(names))]
    )
    return Table([kind_of(breakdown), "images", breakdown.label, *["change"] * bool(changes)], listed, (1, 2, 3))


def full_table(
    found: Mapping[str, ByName], breakdowns: Mapping[str, Breakdown], positive: str | None, changes: bool = False
) -> Table:
    """A row for each class or group, with its score or its change in each of the breakdowns."""
    shown = {key: breakdown for key, breakdown in breakdowns.items() if key in found}
    rows = []
    for name in dict.fromkeys(name for key in shown for name in found[key]):
        parts = [found[key].get(name) for key in shown]
        # The first breakdown counts the whole group, where a later one may count only its positives.
        size = next(part.size for part in parts if part)
        cells = (with_interval(part.change if changes else part.score, "+" * changes) if part else "" for part in parts)
        rows.append(Row([name, f"{size:,}", *cells]))
    labels = [("change in " if changes else "") + breakdown.label for breakdown in shown.values()]
    kind = kind_of(next(iter(shown.values())))
    caption = f"The positive class is {positive}." if positive and kind == "group" else ""
    return Table([kind, "images", *labels], rows, range(1, len(shown) + 2), caption)


def gap_name(metric: str, positive: str | None) -> str:
    name = metric.replace("_", " ").removesuffix(" gap").replace("auroc", "AUROC")
    return f"{name} for {positive}" if name == "sensitivity" else name


def gap_rows(gaps: Mapping[str, Mapping[str, Gap]], positive: str | None) -> list[list[str]]:
    """Each gap by each column, beside what chance alone gives."""
    return [
        [column, gap_name(name, positive), f"{gap.score:.4f}", f"{gap.chance:.4f}"]
        for column, by_name in gaps.items()
        for name, gap in by_name.items()
    ]


GAP_HEADINGS = ["groups", "gap", "score", "by chance alone"]


def with_interval(found: Difference | None, sign: str = "", decimals: int = 3) -> str:
    if found is None:
        return ""
    form = f"{sign}z.{decimals}f"
    interval = "" if found.low is None else f" ({found.low:{form}} to {found.high:{form}})"
    return f"{found.mean:{form}}{interval}"
