"""From a study's record to its summary."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from search_spaces.ranges import Cases, End, parse_setting
from search_spaces.space import Point
from study.findings.describing import described
from study.findings.rounds import round_findings
from study.findings.selection import best_trial, chosen_trial, first_complete, search_goal, winning_arm
from study.record.folder import StudyFolder
from study.record.journal import Record
from study.record.summary import ArmFindings, Findings, Infeasible, SearchFindings, SearchTrial, Summary
from study.record.trial import Round, Trial
from study.spec.arms import SHARED_SECTIONS
from study.spec.design import Design
from study.spec.goal import Goal
from study.spec.study_file import BASELINE
from trainables.storage.migration import FORMAT
from trainables.validation import flatten


def summarise(design: Design, record: Record, folder: StudyFolder, current: Round | None) -> Summary:
    """With no `current` round there are no test scores and no verdicts, and the winner is the search's."""
    searched = {name: record.searched(name) for name in design.arm_names}
    goal = search_goal(design.goal, searched[BASELINE])
    best = {name: chosen_trial(trials, goal) for name, trials in searched.items()}
    findings = round_findings(design, record, folder, current) if current else _search_findings(design, goal, best)
    for name, trial in best.items():
        findings.arms[name].search = SearchFindings(
            trials=_outcomes(searched[name]),
            best_trial=trial.name if trial else None,
            best_validation=trial.score if trial else None,
            feasible=trial is not None and not goal.shortfall(trial.scores),
        )
    complete = [trial for trials in searched.values() for trial in trials if trial.complete]
    nearest, front = best_trial(complete, goal), goal.front([trial.scores for trial in complete])
    # An arm that completed all its runs and still did not win has missed the constraints.
    by_arm = [arm.validation[design.search_metric] for arm in findings.arms.values()] if current else []
    unmet = not findings.winner and (not current or any(scores and None not in scores for scores in by_arm))
    summary = Summary(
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
        earlier_rounds=[
            round_findings(design, record, folder, each) for each in record.notes.rounds if each != current
        ],
    )
    return with_descriptions(summary, design, record)


def with_descriptions(summary: Summary, design: Design, record: Record) -> Summary:
    """With the arms' settings and the data's caveats, which the summary of an earlier release lacks."""
    summary, data = summary.model_copy(deep=True), record.launch.data
    summary.data_caveats, summary.left_out = data.caveats, data.left_out
    for name, arm in summary.arms.items():
        if trial := next(iter(record.confirmed(summary.round or 0, name)), None) or _best_trial(record, summary, name):
            settings, own = trial.config.flat(), flatten(design.file.arms.get(name, {}))
            varied = [key for key in settings if key.startswith(("model.", "train."))]
            arm.methods = trial.config.regularizers
            arm.recipe = {key: settings[key] for key in varied if _is_among(key, [*own, *trial.params])}
            if ends := _at_range_ends(trial.params, record.launch.spaces.get(name, {}), name):
                arm.at_range_end = ends
        else:
            arm.methods = {method: {} for method in design.file.arms.get(name, {}) if method not in SHARED_SECTIONS}
    return described(summary, design.task, design.goal.metrics)


def _at_range_ends(point: Point, ranges: Mapping[str, Any], arm: str) -> dict[str, End]:
    """`ranges` are as written, by their keys in the study file."""
    ends: dict[str, End] = {}
    for key, written in ranges.items():
        name, setting = key.removeprefix(f"arms.{arm}."), parse_setting(written, key)
        if isinstance(setting, Cases):
            case = point.get(f"{name.rpartition('.')[0]}.{setting.by}", next(iter(setting.cases)))
            setting = setting.cases.get(str(case))
        if setting and name in point and (end := setting.end_at(point[name])):
            ends[name] = end
    return ends


def _is_among(key: str, written: list[str]) -> bool:
    """A range is written as keys below the setting's, and a section may be one setting's value."""
    names = (f"{name.partition('[')[0]}." for name in written)
    return any(name.startswith(f"{key}.") or key.startswith(name) for name in names)


def shown_trial(record: Record, summary: Summary, arm: str) -> Trial | None:
    """The run that stands for an arm in exports, in the report and in MLflow."""
    if summary.round:
        return first_complete(record.confirmed(summary.round, arm))
    return _best_trial(record, summary, arm)


def _best_trial(record: Record, summary: Summary, arm: str) -> Trial | None:
    return next((trial for trial in record.searched(arm) if trial.name == summary.search_of(arm).best_trial), None)


def _search_findings(design: Design, goal: Goal, best: dict[str, Trial | None]) -> Findings:
    return Findings(
        round=None,
        seeds=[],
        metric=design.search_metric,
        winner=winning_arm({name: [trial] for name, trial in best.items() if trial}, goal),
        arms={name: ArmFindings(params=trial.params if trial else None) for name, trial in best.items()},
        comparisons=[],
    )


def _shown(trial: Trial, design: Design) -> SearchTrial:
    validation = {name: trial.validation[name] for name in design.goal.metrics}
    return SearchTrial(trial=trial.name, params=trial.params, validation=validation)


def _outcomes(trials: Sequence[Trial]) -> dict[str, int]:
    counts = Counter(trial.outcome for trial in trials)
    return {outcome: counts[outcome] for outcome in ("complete", "pruned", "failed")}
