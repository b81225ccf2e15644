"""Figures of what the confirm stage found."""

import numpy as np
from matplotlib.figure import Figure

from study.findings.tables import verdict_rows
from study.outputs.blank_answers import Answer, blank_answers, can_audit
from study.outputs.blank_figures import draw_by_frequency, draw_likeliest_classes, label_classes
from study.outputs.plotting import COLOURS, GREY, short
from study.outputs.report.evidence import Evidence
from study.record.stored_code import use_stored_code
from study.spec.study_file import BASELINE
from trainables.predict import load_model

VERDICT_COLOURS = {"better": COLOURS[2], "worse": COLOURS[5], "inconclusive": GREY}
# The scores by class or group that a run may have: the prefix of their rows in the counts, and what they go by.
BREAKDOWNS = {
    "class_iou": ("", "classes"),
    "class_ap": ("", "classes"),
    "class_accuracy": ("", "classes"),
    "group_accuracy": ("group ", "groups"),
}


def differences(evidence: Evidence) -> Figure | None:
    summary = evidence.summary
    rows = [row for row in verdict_rows(summary) if row.difference is not None] if summary["round"] else []
    if not rows:
        return None
    figure = Figure(figsize=(8, 0.9 + 0.38 * len(rows)), facecolor="white")
    axes = figure.subplots()
    axes.axvline(0, color="black", linewidth=0.8)
    for place, row in enumerate(rows):
        colour = VERDICT_COLOURS[row.verdict]
        if row.low is not None and row.high is not None:
            axes.plot([row.low, row.high], [place, place], color=colour, linewidth=3, solid_capstyle="butt")
        axes.plot([row.difference or 0], [place], "o", color=colour, markersize=8, markeredgecolor="white")
        axes.annotate(row.verdict, (1.01, place), xycoords=("axes fraction", "data"), va="center", color=colour)
    names = [short(row.arm) + ("" if row.against == BASELINE else f" against {short(row.against)}") for row in rows]
    axes.set_yticks(range(len(rows)), names)
    axes.set(
        ylim=(len(rows) - 0.5, -0.5),
        xlabel=f"difference in test {summary['metric']} ({summary['better_is']} is better)",
    )
    axes.grid(axis="x", color="#e8ebee")
    return figure


def changes(evidence: Evidence, arm: str) -> list[Figure]:
    """Each class's and group's mean change from the baseline, over the confirm runs."""
    runs = [evidence.trials_of(name) for name in (BASELINE, arm)]
    if not evidence.summary["round"] or any(len(own) < len(evidence.summary["seeds"]) for own in runs):
        return []
    details = [
        [result.details["test"] for trial in own if (result := evidence.folder.run(trial.key).read_result())]
        for own in runs
    ]
    counts, figures = evidence.record.notes["data"]["counts"].get("train", {}), []
    for kind, (prefix, what) in BREAKDOWNS.items():
        if not all(details) or kind not in details[0][0]:
            continue
        names = sorted(details[0][0][kind], key=lambda name: -counts.get(prefix + name, 0))
        before, after = (
            np.array([[each[kind][name] for name in names] for each in own], float).mean(0) for own in details
        )
        figure = Figure(figsize=(5.4, 3.2))
        axes = figure.subplots()
        axes.bar(range(len(names)), after - before, color=np.where(after >= before, COLOURS[0], COLOURS[1]).tolist())
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(title=short(arm), ylabel=f"change in test {kind.partition('_')[2]}")
        label_classes(axes, names, what, by_frequency=prefix + names[0] in counts)
        figures.append(figure)
    return figures


def blank_audit(evidence: Evidence) -> tuple[dict[str, dict[str, Answer]], list[str], list[Figure]]:
    """By featured arm its answers, then the class names, then the figures."""
    runs = {arm: run for arm in evidence.featured if (run := evidence.run_of(arm)) and run.weights.exists()}
    models = {arm: load_model(run.path, code=use_stored_code(evidence.folder)) for arm, run in runs.items()}
    answers = {
        arm: blank_answers(model) for arm, model in models.items() if can_audit(model) and "train_counts" in model.card
    }
    if not answers:
        return {}, [], []
    model, zero = models[next(iter(answers))], {arm: own["zero"] for arm, own in answers.items()}
    figures = [Figure(figsize=(9, 3.2))]
    draw_by_frequency(figures[0].subplots(), zero, model.classes, np.array(model.card["train_counts"]))
    if maps := {arm: answer.maps for arm, answer in zero.items() if answer.maps is not None}:
        figures.append(Figure(figsize=(7, 3)))
        draw_likeliest_classes(figures[1], maps, model.classes)
    return answers, model.classes, figures
