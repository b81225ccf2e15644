"""A search's trade-off between its metrics: the front, each arm's pick, and how the picks fared afterwards."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from study.console import describe_point
from study.findings.differences import mean_score
from study.outputs.plotting import COLOURS, GREY, WIDTH, short
from study.outputs.report.evidence import Evidence
from study.outputs.tables.breakdowns import with_interval
from study.outputs.tables.formats import Row, Table
from study.record.trial import Trial


def pareto_section(evidence: Evidence, names: dict[str, str]) -> dict[str, Any] | None:
    summary, metrics = evidence.summary, evidence.design.goal.metrics
    trials = {trial.name: trial for arm in evidence.design.arm_names for trial in evidence.searched(arm)}
    if len(metrics) < 2 or not trials:
        return None
    picks = [trials[name] for arm in summary.arms if (name := summary.search_of(arm).best_trial)]
    front = sorted((trials[each.trial] for each in summary.pareto_front), key=lambda trial: _scores(trial, metrics))
    # A pick may be off the front, since another arm's trial beats it.
    numbered = [*front, *(trial for trial in picks if trial not in front)]

    def role(trial: Trial) -> str:
        pick = "★ the winner's pick" if trial.arm == summary.winner else "its arm's pick"
        return ", ".join([*[pick] * (trial in picks), *["off the front"] * (trial not in front)])

    rows = [
        Row(
            [
                f"{number}. {names[trial.arm]}",
                *(f"{score:.4f}" for score in _scores(trial, metrics)),
                describe_point(trial.params),
                trial.name,
                role(trial),
            ],
            (0,) * (trial in picks),
        )
        for number, trial in enumerate(numbered, 1)
    ]
    labels = [summary.metrics[name].label for name in metrics]
    return {
        "figure": _figure(evidence, names, numbered, front, picks),
        "front": Table(["method", *labels, "setting", "trial", "role"], rows),
        "confirmed": _confirmed(evidence, names) if summary.round else None,
    }


def _scores(trial: Trial, metrics: list[str]) -> list[float]:
    return [trial.validation[name] or 0.0 for name in metrics]


def _figure(
    evidence: Evidence, names: dict[str, str], numbered: list[Trial], front: list[Trial], picks: list[Trial]
) -> Figure:
    """Of the first two of the objectives and constrained metrics."""
    goal, summary = evidence.design.goal, evidence.summary
    shown, figure = goal.metrics[:2], Figure(figsize=(WIDTH, 4 + 0.1 * len(summary.arms)))
    axes, marks = figure.subplots(), dict[str, Any]()

    def scatter(trials: list[Trial], **style: Any) -> Any:
        return axes.scatter(*([_scores(trial, shown)[axis] for trial in trials] for axis in (0, 1)), **style)

    for number, arm in enumerate(evidence.design.arm_names):
        if trials := evidence.searched(arm):
            marks[names[arm]] = scatter(trials, color=(GREY, *COLOURS)[number % 7], marker="os^D"[number // 7 % 4])
    if front:
        marks["on the front"] = scatter(front, s=130, facecolors="none", edgecolors="black")
    if winner := [trial for trial in picks if trial.arm == summary.winner]:
        marks["the winner's pick"] = scatter(winner, s=420, marker="*", facecolors="none", edgecolors="black")
    for name, line in zip(shown, (axes.axvline, axes.axhline), strict=True):
        for kind, bound in goal.constraints.get(name, ()):
            if kind in ("at_least", "at_most") and bound is not None:
                marks["constraint"] = line(bound, color=GREY, linestyle="--")
    axes.margins(0.1)
    _zoom(axes, points := np.array([_scores(trial, shown) for trial in numbered]))
    _number(axes, points)
    across, up = (
        f"validation {summary.metrics[name].label} ({summary.metrics[name].better_is} is better)" for name in shown
    )
    axes.set(xlabel=across, ylabel=up.replace(" (", "\n("))
    axes.locator_params(axis="x", nbins=6)
    figure.legend(list(marks.values()), [*map(short, marks)], loc="outside lower center", ncols=2, markerscale=0.7)
    return figure


def _zoom(axes: Axes, points: np.ndarray) -> None:
    """One run that collapsed would squeeze the front into a corner."""
    whole = np.array([axes.get_xlim(), axes.get_ylim()])
    room = np.maximum(0.75 * np.ptp(points, axis=0), 0.05 * np.ptp(whole, axis=1))
    lows, highs = np.maximum(whole[:, 0], points.min(0) - room), np.minimum(whole[:, 1], points.max(0) + room)
    axes.set(xlim=(lows[0], highs[0]), ylim=(lows[1], highs[1]))


def _number(axes: Axes, points: np.ndarray) -> None:
    """Each number goes to the side of its point that has the most room."""
    places, angles = axes.transLimits.transform(points), np.arange(1, 9) * np.pi / 4
    around, taken = 0.05 * np.stack([np.cos(angles), np.sin(angles)], 1), [*places]
    for number, place in enumerate(places, 1):
        others = np.delete(taken, number - 1, 0)
        room = np.linalg.norm((place + around)[:, None] - others, axis=2).min(1, initial=0.1)
        taken.append(place + around[room.argmax()])
        axes.text(taken[-1][0], taken[-1][1], str(number), transform=axes.transAxes, ha="center", va="center")


def _confirmed(evidence: Evidence, names: dict[str, str]) -> Table:
    summary, rows = evidence.summary, []
    for arm, found in ((arm, found) for arm, found in summary.arms.items() if found.params is not None):
        rows.append(Row([names[arm]]))
        for metric in evidence.design.goal.metrics:
            means = [mean_score(scores[metric]) for scores in (found.validation, found.test)]
            change = found.difference if metric == summary.metric else found.descriptive_differences.get(metric)
            cells = ["" if mean is None else f"{mean:.4f}" for mean in means]
            rows.append(Row([summary.metrics[metric].label, *cells, with_interval(change, "+", 4)]))
    note = f"Means over the confirm seeds. Only {summary.metrics[summary.metric].label} has a verdict."
    return Table(["metric", "validation", "test", "change on test"], rows, (3,), note)
