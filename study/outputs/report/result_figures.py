"""Figures of what the confirm stage found. They are narrow enough to be read on a phone."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from study.findings.describing import method_names
from study.outputs.blank_figures import MOST_NAMED_CLASSES, label_classes
from study.outputs.plotting import COLOURS, GREY, WIDTH, short
from study.outputs.tables.breakdowns import ByName
from study.record.summary import Comparison, Results
from study.spec.study_file import BASELINE
from trainables.metrics import Breakdown

VERDICT_COLOURS = {
    "better": COLOURS[2],
    "worse": COLOURS[5],
    "equivalent": COLOURS[0],
    "trade-off": COLOURS[1],
    "inconclusive": GREY,
}
LONGEST_NAME = 62


def differences(studies: Sequence[Results]) -> Figure | None:
    """A panel for each study. Those that go by the same metric share a scale."""
    panels = [(study, rows) for study in studies if (rows := [each for each in study.comparisons if each.difference])]
    if not panels:
        return None
    figure = Figure(figsize=(WIDTH, sum(0.55 + 0.25 * bool(studies[1:]) + 0.42 * len(rows) for _, rows in panels)))
    places = figure.subplots(len(panels), squeeze=False, height_ratios=[len(rows) for _, rows in panels])[:, 0]
    firsts: dict[str, Axes] = {}
    for axes, (study, rows) in zip(places, panels, strict=True):
        if (first := firsts.setdefault(study.metric, axes)) is not axes:
            axes.sharex(first)
        _draw_differences(axes, study, rows)
        if studies[1:]:
            axes.set_title(short(study.name, LONGEST_NAME), fontweight="bold")
    return figure


def _draw_differences(axes: Axes, study: Results, rows: list[Comparison]) -> None:
    names, behind = method_names(study), {"facecolor": "white", "edgecolor": "none", "pad": 1, "alpha": 0.8}
    axes.axvline(0, color="black", linewidth=0.8)
    if study.margin:
        axes.axvspan(-study.margin, study.margin, color=GREY, alpha=0.12, linewidth=0)
    for place, row in enumerate(rows):
        colour, found = VERDICT_COLOURS[row.verdict], row.difference
        assert found is not None
        if found.low is not None and found.high is not None:
            axes.plot([found.low, found.high], [place, place], color=colour, linewidth=3, solid_capstyle="butt")
        axes.plot([found.mean], [place], "o", color=colour, markersize=8, markeredgecolor="white")
        name = names[row.arm] + ("" if row.reference == BASELINE else f" against {names[row.reference]}")
        above = {"y": place - 0.42, "transform": axes.get_yaxis_transform(), "va": "center", "bbox": behind}
        axes.text(0, s=short(name, LONGEST_NAME), **above)  # type: ignore[arg-type]
        axes.text(1, s=row.verdict, ha="right", color=colour, **above)  # type: ignore[arg-type]
    label = f"difference in test {study.metrics[study.metric].label} ({study.better_is} is better)"
    axes.set(ylim=(len(rows) - 0.65, -0.7), yticks=[], xlabel=label)
    axes.locator_params(axis="x", nbins=6)
    axes.spines.left.set_visible(False)
    axes.grid(axis="x", color="#e8ebee")


def changes(
    scores: Mapping[str, ByName], order: list[str], breakdown: Breakdown, by_frequency: bool
) -> dict[str, Figure]:
    """By arm, each class's or group's change from the baseline. All have one scale."""
    figures, named, ends = dict[str, Figure](), len(order) <= MOST_NAMED_CLASSES, [0.0]
    what = "groups" if breakdown.by_group else "classes"
    for arm, own in scores.items():
        found = [own[name].change if name in own else None for name in order]
        if not any(found):
            continue
        mean, low, high = np.array([[*dict(each).values()] if each else [None] * 3 for each in found], float).T
        axes = figures.setdefault(arm, Figure(figsize=(WIDTH, 3.2))).subplots()
        gains = breakdown.direction.sign * mean >= 0
        axes.bar(range(len(order)), mean, color=np.where(gains, COLOURS[0], COLOURS[1]).tolist())
        if named:
            axes.vlines(range(len(order)), low, high, color="#1c2128", linewidth=0.9)
        ends += [*mean, *low, *high] if named else [*mean]
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set_ylabel(f"change in test {breakdown.label}")
        label_classes(
            axes, order, what if by_frequency else f"{what}, from the baseline's worst to its best", by_frequency
        )
    room = 0.05 * (np.nanmax(ends) - np.nanmin(ends)) or 0.01
    for figure in figures.values():
        figure.axes[0].set_ylim(np.nanmin(ends) - room, np.nanmax(ends) + room)
    return figures
