"""Figures of what the confirm stage found."""

import numpy as np
from matplotlib.figure import Figure

from study.findings.tables import verdict_rows
from study.outputs.blank_answers import Answer, blank_answers
from study.outputs.blank_figures import draw_by_frequency, draw_likeliest_classes, label_classes
from study.outputs.plotting import COLOURS, GREY, short
from study.outputs.report.evidence import Evidence
from study.spec.study_file import BASELINE
from trainables.predict import load_model

VERDICT_COLOURS = {
    "better": COLOURS[2],
    "worse": COLOURS[5],
    "equivalent": COLOURS[0],
    "trade-off": COLOURS[1],
    "inconclusive": GREY,
}


def differences(evidence: Evidence) -> Figure | None:
    summary = evidence.summary
    rows = [row for row in verdict_rows(summary) if row.difference is not None] if summary.round else []
    if not rows:
        return None
    figure = Figure(figsize=(8, 0.9 + 0.38 * len(rows)), facecolor="white")
    axes = figure.subplots()
    axes.axvline(0, color="black", linewidth=0.8)
    if summary.margin:
        axes.axvspan(-summary.margin, summary.margin, color=GREY, alpha=0.12, linewidth=0)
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
        xlabel=f"difference in test {summary.metric} ({summary.better_is} is better)",
    )
    axes.grid(axis="x", color="#e8ebee")
    return figure


def changes(evidence: Evidence, arm: str) -> list[Figure]:
    """Each class's and group's mean change from the baseline, over the confirm runs."""
    runs = [evidence.trials_of(name) for name in (BASELINE, arm)]
    if not evidence.summary.round or any(len(trials) < len(evidence.summary.seeds) for trials in runs):
        return []
    details = [
        [result.details["test"] for trial in trials if (result := evidence.folder.run(trial.key).read_result())]
        for trials in runs
    ]
    counts, figures = evidence.record.launch.data.counts.get("train", {}), []
    for kind, breakdown in evidence.design.task.breakdowns.items():
        if not breakdown.shows_harm or not all(details) or kind not in details[0][0]:
            continue
        prefix, what = ("group ", "groups") if breakdown.by_group else ("", "classes")
        names = sorted(details[0][0][kind], key=lambda name: -counts.get(prefix + name, 0))
        before, after = (
            np.array([[run[kind][name] for name in names] for run in by_run], float).mean(0) for by_run in details
        )
        figure = Figure(figsize=(5.4, 3.2))
        axes = figure.subplots()
        axes.bar(range(len(names)), after - before, color=np.where(after >= before, COLOURS[0], COLOURS[1]).tolist())
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(title=short(arm), ylabel=f"change in test {breakdown.label}")
        label_classes(axes, names, what, by_frequency=prefix + names[0] in counts)
        figures.append(figure)
    return figures


def blank_audit(evidence: Evidence) -> tuple[dict[str, dict[str, Answer]], list[str], list[Figure]]:
    """By featured arm its answers, then the class names, then the figures."""
    runs = {arm: run for arm in evidence.featured if (run := evidence.run_of(arm)) and run.weights.exists()}
    models = {arm: load_model(run.path, code=evidence.folder.use_stored_code()) for arm, run in runs.items()}
    answers = {
        arm: blank_answers(model)
        for arm, model in models.items()
        if model.takes_images and "train_counts" in model.card
    }
    if not answers:
        return {}, [], []
    model, zero = models[next(iter(answers))], {arm: by_input["zero"] for arm, by_input in answers.items()}
    figures = [Figure(figsize=(9, 3.2))]
    draw_by_frequency(figures[0].subplots(), zero, model.classes, np.array(model.card["train_counts"]))
    if maps := {arm: answer.maps for arm, answer in zero.items() if answer.maps is not None}:
        figures.append(Figure(figsize=(7, 3)))
        draw_likeliest_classes(figures[1], maps, model.classes)
    return answers, model.classes, figures
