"""From a study's record to its summary."""

from collections import Counter
from collections.abc import Sequence

from study.findings.selection import best_trial, first_complete, winning_arm
from study.findings.verdict import compare_arms, paired_difference
from study.record.journal import Record
from study.record.summary import ArmFindings, Findings, Infeasible, SearchFindings, SearchTrial, SeedScores, Summary
from study.record.trial import Round, Trial
from study.spec.design import Design
from study.spec.study_file import BASELINE
from trainables.storage.migration import FORMAT
from trainables.storage.run_folder import Metrics


def summarise(design: Design, record: Record, current: Round | None) -> Summary:
    """With no `current` round there are no test scores and no verdicts, and the winner is the search's."""
    searched = {name: record.searched(name) for name in design.arm_names}
    best = {name: best_trial(trials, design.goal) for name, trials in searched.items()}
    findings = _round_findings(design, record, current) if current else _search_findings(design, best)
    for name, trial in best.items():
        findings.arms[name].search = SearchFindings(
            trials=_outcomes(searched[name]),
            best_trial=trial.name if trial else None,
            best_validation=trial.score if trial else None,
            feasible=trial is not None and not design.goal.shortfall(trial.validation),
        )
    complete = [trial for trials in searched.values() for trial in trials if trial.complete]
    nearest, front = best_trial(complete, design.goal), design.goal.front([trial.validation for trial in complete])
    # An arm that completed all its runs and still did not win has missed the constraints.
    by_arm = [arm.validation[design.search_metric] for arm in findings.arms.values()] if current else []
    unmet = not findings.winner and (not current or any(scores and None not in scores for scores in by_arm))
    return Summary(
        **{name: getattr(findings, name) for name in findings.model_fields_set},
        format=FORMAT,
        name=design.file.name,
        task=design.file.task,
        search_metric=design.search_metric,
        trials=_outcomes([trial for trials in searched.values() for trial in trials]),
        winner_label=findings.label(findings.winner) if findings.winner else None,
        objectives=list(design.goal.objectives),
        goal=str(design.goal),
        pareto_front=[_shown(complete[place], design) for place in front],
        infeasible=Infeasible(nearest_trial=_shown(nearest, design)) if nearest and unmet else None,
        earlier_rounds=[_round_findings(design, record, each) for each in record.notes.rounds if each != current],
    )


def shown_trial(record: Record, summary: Summary, arm: str) -> Trial | None:
    """The run that stands for an arm in exports, in the report and in MLflow."""
    if summary.round:
        return first_complete(record.confirmed(summary.round, arm))
    return next((trial for trial in record.searched(arm) if trial.name == summary.search_of(arm).best_trial), None)


def _search_findings(design: Design, best: dict[str, Trial | None]) -> Findings:
    return Findings(
        round=None,
        seeds=[],
        metric=design.search_metric,
        winner=winning_arm({name: [trial] for name, trial in best.items() if trial}, design.goal),
        arms={name: ArmFindings(params=trial.params if trial else None) for name, trial in best.items()},
        comparisons=[],
    )


def _round_findings(design: Design, record: Record, confirm: Round) -> Findings:
    runs = {name: record.confirmed(confirm.number, name) for name in confirm.settings}
    arms = {}
    for name, point in confirm.settings.items():
        # A round that was cut short and then replaced lacks some runs.
        seeds = len(confirm.seeds) if point is not None else 0
        arms[name] = ArmFindings(
            params=point,
            validation=_by_metric(design, [trial.validation for trial in runs[name]], seeds),
            test=_by_metric(design, [trial.test for trial in runs[name]], seeds),
        )
    direction = design.task.metrics[confirm.metric].direction
    comparisons = compare_arms(
        {name: arm.test[confirm.metric] for name, arm in arms.items()}, direction, confirm.compare
    )
    for comparison in comparisons[: len(arms) - 1]:
        arm = arms[comparison.arm]
        arm.difference, arm.verdict, arm.reason = comparison.difference, comparison.verdict, comparison.reason
        arm.descriptive_differences = {
            metric: difference
            for metric, scores in arm.test.items()
            if metric != confirm.metric and (difference := paired_difference(scores, arms[BASELINE].test[metric]))
        }
    with_all_seeds = {name: trials for name, trials in runs.items() if len(trials) == len(confirm.seeds)}
    return Findings(
        round=confirm.number,
        seeds=confirm.seeds,
        metric=confirm.metric,
        better_is=direction.value,
        winner=winning_arm(with_all_seeds, design.goal),
        arms=arms,
        comparisons=comparisons,
    )


def _shown(trial: Trial, design: Design) -> SearchTrial:
    validation = {name: trial.validation[name] for name in design.goal.metrics}
    return SearchTrial(trial=trial.name, params=trial.params, validation=validation)


def _by_metric(design: Design, runs: Sequence[Metrics], seeds: int) -> dict[str, SeedScores]:
    padded = [*runs, *[{}] * (seeds - len(runs))]
    return {metric: [run.get(metric) for run in padded] for metric in design.task.metrics}


def _outcomes(trials: Sequence[Trial]) -> dict[str, int]:
    counts = Counter(trial.outcome for trial in trials)
    return {outcome: counts[outcome] for outcome in ("complete", "pruned", "failed")}
