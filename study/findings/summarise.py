"""What a study found, as `summary.json` holds it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from study.findings.selection import best_trial, first_complete, winning_arm
from study.findings.verdict import compare_arms, paired_difference
from study.record.folder import FORMAT
from study.record.record import Record
from study.record.rounds import Round, recorded_rounds
from study.record.trial import Trial
from study.spec.design import Design
from study.spec.study_file import BASELINE

Summary = dict[str, Any]


def summarise(design: Design, record: Record, current: Round | None) -> Summary:
    """With no `current` round there are no test scores and no verdicts, and the winner is the search's."""
    searched = {name: record.searched(name) for name in design.arms}
    best = {name: best_trial(trials, design.goal) for name, trials in searched.items()}
    findings: Summary
    if current:
        findings = _round_findings(design, record, current)
    else:
        candidates = {name: [trial] for name, trial in best.items() if trial}
        findings = {
            "round": None,
            "seeds": [],
            "metric": design.search_metric,
            "winner": winning_arm(candidates, design.goal),
            "arms": {name: {"params": trial.params if trial else None} for name, trial in best.items()},
            "comparisons": [],
        }
    for name, trial in best.items():
        findings["arms"][name]["search"] = {
            "trials": _outcomes(searched[name]),
            "best_trial": trial.name if trial else None,
            # The luckiest of many on one seed. It is never evidence of a gain.
            "best_validation": trial.score if trial else None,
            "feasible": trial is not None and not design.goal.shortfall(trial.validation),
        }
    everything = [trial for trials in searched.values() for trial in trials if trial.complete]
    nearest = best_trial(everything, design.goal)
    # An arm that completed all its runs and still did not win has missed the constraints.
    scores = [arm["validation"][design.search_metric] for arm in findings["arms"].values()] if current else []
    unmet = not findings["winner"] and (not current or any(own and None not in own for own in scores))
    earlier = [each for each in recorded_rounds(record) if each != current]
    return {
        "format": FORMAT,
        "name": design.file.name,
        "task": design.file.task,
        "search_metric": design.search_metric,
        "trials": _outcomes([trial for trials in searched.values() for trial in trials]),
        **findings,
        "winner_label": label(findings, findings["winner"]) if findings["winner"] else None,
        "objectives": list(design.goal.objectives),
        "goal": str(design.goal),
        "pareto_front": [
            _shown(everything[place], design) for place in design.goal.front([trial.validation for trial in everything])
        ],
        # Only where the constraints leave no winner.
        "infeasible": {"nearest_trial": _shown(nearest, design)} if nearest and unmet else None,
        "earlier_rounds": [_round_findings(design, record, each) for each in earlier],
    }


def label(findings: Summary, arm: str) -> str:
    """What may be claimed for `arm`. It goes wherever the arm is shown as a winner or exported."""
    if findings["arms"][arm]["search"]["best_trial"] is None:
        return "without a complete search trial"
    if not findings["arms"][arm]["search"]["feasible"] and findings["winner"] != arm:
        return "infeasible: none of its search trials met the constraints"
    if findings["round"] is None:
        return "not confirmed: chosen on the search's own scores, with no verdict"
    if arm == BASELINE:
        return "the baseline, with no method"
    entry = findings["arms"][arm]
    if entry["verdict"] == "inconclusive":
        return f"inconclusive, not shown to be better than the baseline: {entry['reason']}"
    return f"{entry['verdict']} than the baseline on {findings['metric']}"


def shown_trial(record: Record, summary: Summary, arm: str) -> Trial | None:
    """The run that stands for an arm in exports, in the report and in MLflow."""
    if summary["round"]:
        return first_complete(record.confirmed(summary["round"], arm))
    best = summary["arms"][arm]["search"]["best_trial"]
    return next((trial for trial in record.searched(arm) if trial.name == best), None)


def _round_findings(design: Design, record: Record, confirm: Round) -> Summary:
    runs = {name: record.confirmed(confirm.number, name) for name in confirm.settings}
    arms: dict[str, Summary] = {}
    for name, point in confirm.settings.items():
        # A round that was cut short and then replaced lacks some runs.
        seeds = len(confirm.seeds) if point is not None else 0
        arms[name] = {
            "params": point,
            "validation": _by_metric(design, [trial.validation for trial in runs[name]], seeds),
            "test": _by_metric(design, [trial.test for trial in runs[name]], seeds),
        }
    scores = {name: arm["test"][confirm.metric] for name, arm in arms.items()}
    comparisons = [asdict(each) for each in compare_arms(scores, design.task.metrics[confirm.metric], confirm.compare)]
    for comparison in comparisons[: len(arms) - 1]:
        arm = arms[comparison["arm"]]
        arm |= {key: comparison[key] for key in ("difference", "verdict", "reason")}
        arm["descriptive_differences"] = {
            metric: asdict(difference)
            for metric, own in arm["test"].items()
            if metric != confirm.metric and (difference := paired_difference(own, arms[BASELINE]["test"][metric]))
        }
    whole = {name: trials for name, trials in runs.items() if len(trials) == len(confirm.seeds)}
    return {
        "round": confirm.number,
        "seeds": confirm.seeds,
        "metric": confirm.metric,
        "better_is": design.task.metrics[confirm.metric].value,
        "winner": winning_arm(whole, design.goal),
        "arms": arms,
        "comparisons": comparisons,
    }


def _shown(trial: Trial, design: Design) -> Summary:
    return {
        "trial": trial.name,
        "params": trial.params,
        "validation": {name: trial.validation[name] for name in design.goal.metrics},
    }


def _by_metric(design: Design, runs: Sequence[Mapping[str, Any]], seeds: int) -> dict[str, list[float | None]]:
    padded = [*runs, *[{}] * (seeds - len(runs))]
    return {metric: [run.get(metric) for run in padded] for metric in design.task.metrics}


def _outcomes(trials: Sequence[Trial]) -> dict[str, int]:
    counts = Counter(trial.outcome for trial in trials)
    return {outcome: counts[outcome] for outcome in ("complete", "pruned", "failed")}
