"""Figures and tables of what one arm's search saw. All scores here are on validation."""

import json
from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from study.outputs.plotting import COLOURS, GREY, WIDTH, short
from study.outputs.report.evidence import Evidence
from study.outputs.report.importance import FEWEST_TRIALS, variance_explained
from study.outputs.tables.formats import Row, Table
from study.record.trial import Trial
from study.spec.study_file import BASELINE
from trainables.regularizers.zero_input import BLANK_INPUTS, UNIFORMITY_LOSSES

MOST_TICKS = 7


def against_settings(evidence: Evidence, arm: str) -> list[Figure]:
    """One for each searched setting."""
    trials = [trial for trial in evidence.record.searched(arm) if not trial.running]
    settings = dict.fromkeys(name for trial in trials if trial.complete for name in trial.params)
    return [_against(evidence, arm, [trial for trial in trials if name in trial.params], name) for name in settings]


def _against(evidence: Evidence, arm: str, trials: list[Trial], setting: str) -> Figure:
    figure = Figure(figsize=(WIDTH, 3.1))
    axes = figure.subplots()
    places = dict(zip((trial.name for trial in trials), _lay_out(axes, trials, setting), strict=True))
    series = defaultdict(list)
    for trial in (trial for trial in trials if trial.complete):
        # Each loss has a scale of its own.
        series[trial.config.regularizers["zero_input"]["loss"] if setting == "zero_input.alpha" else ""].append(trial)
    for label, members in series.items():
        style = UNIFORMITY_LOSSES.index(label) if label else 0
        points = [places[trial.name] for trial in members], [trial.score for trial in members]
        axes.scatter(*points, color=COLOURS[style], marker="os^"[style], label=label or None, zorder=3)
    for trial in (trial for trial in trials if trial.name == evidence.summary.search_of(arm).best_trial):
        axes.scatter(places[trial.name], trial.score, s=150, facecolors="none", edgecolors="black", label="chosen")
    if others := [places[trial.name] for trial in trials if not trial.complete]:
        axes.plot(others, [0] * len(others), "x", color=COLOURS[5], transform=axes.get_xaxis_transform(), clip_on=False)
    if baseline := [trial.score for trial in evidence.trials_of(BASELINE)]:
        if several := len(baseline) > 1:
            axes.axhspan(min(baseline), max(baseline), color=GREY, alpha=0.2, linewidth=0, label="baseline's seeds")
        axes.axhline(fmean(baseline), color=GREY, linewidth=1, label=None if several else "baseline, one seed")
    axes.set(
        xlabel=short(setting, 60), ylabel=f"validation {evidence.design.task.label_of(evidence.design.search_metric)}"
    )
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper center", ncols=5, columnspacing=1, handletextpad=0.3)
    return figure


def _lay_out(axes: Axes, trials: list[Trial], setting: str) -> list[float]:
    """Sets the axis up for the range or the choice, and returns each trial's place on it."""
    values = [trial.params[setting] for trial in trials]
    ranges = [
        json.loads(text)["attributes"]
        for trial in trials
        for name, text in trial.suggestion.distributions.items()
        if name.partition("[")[0] == setting
    ]
    if not any("low" in each for each in ranges) or not all(type(value) in (int, float) for value in values):
        numbers = all(type(value) in (int, float) for value in values)
        names = list(dict.fromkeys(map(str, sorted(values, key=None if numbers else str))))
        slanted = max(map(len, names)) * len(names) > 50
        axes.set_xticks(
            range(len(names)), map(short, names), rotation=30 * slanted, ha="right" if slanted else "center"
        )
        axes.set_xlim(-0.5, len(names) - 0.5)
        return [names.index(str(value)) for value in values]
    if any(each.get("log") for each in ranges) and min(values) > 0:
        low, high = min(values) / 1.15, max(values) * 1.15
        ticks = log_ticks(low, high)
        axes.set(xscale="log", xlim=(low, high))
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=all(isinstance(value, int) for value in values)))
    return values


def log_ticks(low: float, high: float) -> list[float]:
    """Round numbers that are few enough, and far enough apart, for their labels to be read."""
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for steps in ([1], [1, 3], [1, 2, 5]):
        ticks = [tick for tick in np.outer(powers, steps).ravel().tolist() if low <= tick <= high]
        if len(ticks) >= 3:
            return ticks[:: -(-len(ticks) // MOST_TICKS)]
    return sorted({float(f"{tick:.2g}") for tick in np.geomspace(low, high, 9)[1::2]})


def input_by_loss(evidence: Evidence, arm: str) -> Table | None:
    scores = defaultdict(list)
    for settings, trial in _zero_input_trials(evidence, arm):
        scores[settings["input"], settings["loss"]].append(trial.score)
    best = max if evidence.design.task.metrics[evidence.design.search_metric].sign > 0 else min

    def cell(kind: str, loss: str) -> str:
        return f"{best(found):.4f} ({len(found)})" if (found := scores.get((kind, loss))) else ""

    rows = [Row([kind, *(cell(kind, loss) for loss in UNIFORMITY_LOSSES)]) for kind in BLANK_INPUTS]
    rows = [row for row in rows if any(row.cells[1:])]
    note = "The best validation score of each pairing, with its number of trials. More trials mean more luck."
    return (
        Table(["input", *(f"{loss} loss" for loss in UNIFORMITY_LOSSES)], rows, (), note) if len(scores) > 1 else None
    )


def importances(evidence: Evidence, arm: str) -> Table | None:
    trials = evidence.searched(arm)
    if len(trials) < FEWEST_TRIALS:
        return None
    scores = [trial.score for trial in trials]
    shares = {name: variance_explained([trial.params[name] for trial in trials], scores) for name in trials[0].params}
    rows = [Row([name, f"{share:.2f}"]) for name, share in sorted(shares.items(), key=lambda entry: -entry[1])]
    note = "The share of the variance in the scores that each setting explains alone. With few trials it is rough."
    return Table(["setting", "importance"], rows, (), note)


def uniformity_curves(evidence: Evidence, arm: str) -> Figure | None:
    if not (trials := _zero_input_trials(evidence, arm)):
        return None
    figure = Figure(figsize=(WIDTH, 3.1))
    axes, lines = figure.subplots(), {}
    for settings, trial in trials:
        loss, history = settings["loss"], evidence.folder.run(trial.key).read_history()
        best = trial.name == evidence.summary.search_of(arm).best_trial
        curve = [epoch.number for epoch in history], [epoch.train["uniformity_loss"] for epoch in history]
        colour = COLOURS[UNIFORMITY_LOSSES.index(loss)]
        [line] = axes.plot(*curve, color=colour, linewidth=2.6 if best else 0.9, marker=".", markersize=3)
        lines[f"best trial ({loss})" if best else loss] = line
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel="uniformity loss, before alpha", ylim=(0, None))
    figure.legend(list(lines.values()), list(lines), loc="outside upper center", ncols=4)
    return figure


def _zero_input_trials(evidence: Evidence, arm: str) -> list[tuple[dict[str, Any], Trial]]:
    return [(own, trial) for trial in evidence.searched(arm) if (own := trial.config.regularizers.get("zero_input"))]
