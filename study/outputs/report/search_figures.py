"""Figures of what the search saw. All scores here are on validation."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from study.outputs.plotting import COLOURS, GREY, short
from study.outputs.report.evidence import Evidence
from study.outputs.report.importance import FEWEST_TRIALS, variance_explained
from study.spec.study_file import BASELINE
from trainables.regularizers.zero_input import BLANK_INPUTS, UNIFORMITY_LOSSES


def zero_input_trials(evidence: Evidence, arm: str) -> list[tuple[dict[str, Any], float]]:
    trials = (trial for trial in evidence.searched(arm) if "zero_input" in trial.config.regularizers)
    return [(trial.config.regularizers["zero_input"], trial.score) for trial in trials]


def against_alpha(evidence: Evidence, arm: str) -> Figure | None:
    trials = zero_input_trials(evidence, arm)
    alphas = [settings["alpha"] for settings, _ in trials]
    if not any(alphas):
        return None
    figure = Figure(figsize=(5.4, 3.2))
    axes = figure.subplots()
    for loss, colour, marker in zip(UNIFORMITY_LOSSES, COLOURS, "os^", strict=False):
        if points := [(settings["alpha"], score) for settings, score in trials if settings["loss"] == loss]:
            axes.scatter(*zip(*points, strict=True), color=colour, marker=marker, label=loss, zorder=3)
    if baseline := [trial.score for trial in evidence.trials_of(BASELINE)]:
        axes.axhspan(
            min(baseline),
            max(baseline),
            color=GREY,
            alpha=0.2,
            linewidth=0,
            label="baseline's seeds" if len(baseline) > 1 else None,
        )
        axes.axhline(
            fmean(baseline), color=GREY, linewidth=1, label=None if len(baseline) > 1 else "baseline, one seed"
        )
    if all(alphas):
        axes.set_xscale("log")
    else:
        axes.set_xscale("symlog", linthresh=min(filter(None, alphas)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    spans_decades = max(alphas) > 10 * min(alphas)
    axes.xaxis.set_minor_formatter(NullFormatter() if spans_decades else FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set(xlabel="alpha", ylabel=f"validation {evidence.design.search_metric}")
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def input_by_loss(evidence: Evidence, arm: str) -> dict[str, dict[str, str]]:
    """The best score of each pairing, with its number of trials."""
    scores = defaultdict(list)
    for settings, score in zero_input_trials(evidence, arm):
        scores[settings["input"], settings["loss"]].append(score)
    best = max if evidence.design.task.metrics[evidence.design.search_metric].sign > 0 else min
    return {
        kind: {
            loss: f"{best(found):.4f} ({len(found)})" if (found := scores.get((kind, loss))) else ""
            for loss in UNIFORMITY_LOSSES
        }
        for kind in BLANK_INPUTS
        if len(scores) > 1
    }


def importances(evidence: Evidence, arm: str) -> dict[str, float]:
    trials = evidence.searched(arm)
    if len(trials) < FEWEST_TRIALS:
        return {}
    scores = [trial.score for trial in trials]
    shares = {name: variance_explained([trial.params[name] for trial in trials], scores) for name in trials[0].params}
    return dict(sorted(shares.items(), key=lambda entry: -entry[1]))


def uniformity_curves(evidence: Evidence, arm: str) -> Figure | None:
    if not zero_input_trials(evidence, arm):
        return None
    figure = Figure(figsize=(5.4, 3.2))
    axes, lines = figure.subplots(), {}
    for trial in evidence.searched(arm):
        loss, history = (
            trial.config.regularizers["zero_input"]["loss"],
            evidence.folder.run(trial.key).read_history(),
        )
        best = trial.name == evidence.summary.search_of(arm).best_trial
        curve = [epoch.number for epoch in history], [epoch.train["uniformity_loss"] for epoch in history]
        [line] = axes.plot(
            *curve,
            color=COLOURS[UNIFORMITY_LOSSES.index(loss)],
            linewidth=2.6 if best else 0.9,
            marker=".",
            markersize=3,
        )
        lines[f"best trial ({loss})" if best else loss] = line
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel="uniformity loss, before alpha", ylim=(0, None))
    figure.legend(list(lines.values()), list(lines), loc="outside upper center", ncols=4)
    return figure


def pareto_front(evidence: Evidence) -> Figure | None:
    """The first two of the objectives and constrained metrics."""
    goal = evidence.design.goal
    if len(goal.metrics) < 2 or not any(map(evidence.searched, evidence.design.arm_names)):
        return None
    across, up = goal.metrics[:2]
    figure = Figure(figsize=(7.5, 4))
    axes, marks = figure.subplots(), {}
    for number, arm in enumerate(evidence.design.arm_names):
        points = [[trial.validation[name] for trial in evidence.searched(arm)] for name in (across, up)]
        marks[arm] = axes.scatter(*points, color=(GREY, *COLOURS)[number % 7], marker="os^D"[number // 7 % 4])  # type: ignore[arg-type]
    if front := sorted((each.validation[across], each.validation[up]) for each in evidence.summary.pareto_front):
        xs, ys = zip(*front, strict=True)
        marks["on the front"] = axes.scatter(xs, ys, s=130, facecolors="none", edgecolors="black")
    for name, line in {across: axes.axvline, up: axes.axhline}.items():
        for kind, bound in goal.constraints.get(name, ()):
            if kind in ("at_least", "at_most") and bound is not None:
                marks["constraint"] = line(bound, color=GREY, linestyle="--")  # type: ignore[assignment]
    axes.set(xlabel=f"validation {across}", ylabel=f"validation {up}")
    figure.legend(list(marks.values()), [*map(short, marks)], loc="outside right upper")
    return figure
