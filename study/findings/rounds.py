"""A confirm round's findings, from its runs' stored predictions."""

from collections.abc import Sequence, Set
from statistics import fmean

from study.findings.interval import Spread
from study.findings.selection import search_goal, winning_arm
from study.findings.verdict import (
    ERROR_RATE,
    FEWEST_UNITS,
    Question,
    Runs,
    ScoredRun,
    compare_arms,
    difference_in,
    intervals_by_name,
    uncertainty_of,
)
from study.record.folder import StudyFolder
from study.record.journal import Record
from study.record.summary import ArmFindings, Findings, Gap, GroupScore, SeedScores
from study.record.trial import Round, Trial
from study.spec.design import Design
from study.spec.study_file import BASELINE
from trainables.metrics.estimate import Blocks
from trainables.metrics.predictions import Predictions
from trainables.storage.location import read_if_present
from trainables.storage.run_folder import Metrics, Result
from trainables.tasks import Task


class RunReader:
    """Reads each run's predictions in turn, and keeps only the spreads."""

    def __init__(self, task: type[Task], folder: StudyFolder, confirm: Round) -> None:
        self.task, self.folder, self.covers_items = task, folder, confirm.covers != "seeds"
        metrics = {name for name, metric in task.metrics.items() if name == confirm.metric or not metric.costly}
        self.names: Set[str] = metrics | task.breakdowns.keys()
        # Of the first run that was read. All have the same test items, so sharing its blocks pairs them.
        self.blocks: Blocks | None = None

    def read(self, trial: Trial) -> ScoredRun | None:
        if not trial.complete:
            return None
        spreads = {
            name: Spread.without_items(score)
            for name, score in trial.test.items()
            if score is not None and not (self.covers_items and self.task.metrics[name].uses_items)
        }
        if self.covers_items and (content := read_if_present(self.folder.run(trial.key).predictions)):
            predictions = Predictions.from_parquet(content)
            if self.blocks is None or len(self.blocks.of_item) != len(predictions):
                self.blocks = predictions.blocks()
            estimates = self.task.estimates(predictions, self.blocks, self.names)
            spreads |= {name: Spread.of(estimates[name], self.blocks) for name in self.names & estimates.keys()}
        return ScoredRun(trial.test, spreads, trial.doubts)


def round_findings(design: Design, record: Record, folder: StudyFolder, confirm: Round) -> Findings:
    task, reader = design.task, RunReader(design.task, folder, confirm)
    trials = {name: record.confirmed(confirm.number, name) for name in confirm.settings}
    arms, runs = {}, {}
    for name, point in confirm.settings.items():
        # A round that was cut short and then replaced lacks some runs.
        seeds = len(confirm.seeds) if point is not None else 0
        runs[name] = [*map(reader.read, trials[name]), *[None] * (seeds - len(trials[name]))]
        arms[name] = ArmFindings(
            params=point,
            validation=_by_metric(task, [trial.validation for trial in trials[name]], seeds),
            test=_by_metric(task, [trial.test for trial in trials[name]], seeds),
        )
    main = design.main_metric if reader.covers_items and design.main_metric != confirm.metric else None
    question = Question(confirm.metric, task.metrics, confirm.margin, main, task.breakdowns)
    comparisons = compare_arms(runs, question, confirm.compare)
    for comparison in comparisons[: len(arms) - 1]:
        arm = arms[comparison.arm]
        arm.difference, arm.verdict, arm.reason = comparison.difference, comparison.verdict, comparison.reason
        arm.descriptive_differences = {
            metric: difference
            for metric in task.metrics
            if metric != confirm.metric and (difference := difference_in(metric, runs[comparison.arm], runs[BASELINE]))
        }
    for name, arm in arms.items():
        if groups := _group_scores(task, runs[name], None if name == BASELINE else runs[BASELINE]):
            arm.groups = groups
            arm.gaps = _gaps([folder.run(trial.key).read_result() for trial in trials[name]])
    with_all_seeds = {name: found for name, found in trials.items() if len(found) == len(confirm.seeds)}
    return Findings(
        round=confirm.number,
        seeds=confirm.seeds,
        metric=confirm.metric,
        better_is=task.metrics[confirm.metric].direction.value,
        covers=confirm.covers,
        margin=confirm.margin,
        main_metric=main,
        baseline_searched=len(record.searched(BASELINE)) > 1,
        small_groups=_small_groups(task, runs[BASELINE]),
        winner=winning_arm(with_all_seeds, search_goal(design.goal, record.searched(BASELINE)), confirmed=True),
        arms=arms,
        comparisons=comparisons,
    )


def _by_metric(task: type[Task], runs: Sequence[Metrics], seeds: int) -> dict[str, SeedScores]:
    padded = [*runs, *[{}] * (seeds - len(runs))]
    return {metric: [run.get(metric) for run in padded] for metric in task.metrics}


def _group_scores(task: type[Task], arm: Runs, baseline: Runs | None) -> dict[str, dict[str, GroupScore]]:
    scores = {}
    for key in (key for key, breakdown in task.breakdowns.items() if breakdown.by_group):
        if found := uncertainty_of(key, arm):
            change = uncertainty_of(key, arm, baseline) if baseline else None
            changes = intervals_by_name(change, ERROR_RATE) if change else {}
            sizes = dict(zip(found.first.names or (), found.first.items.tolist(), strict=True))
            low, high = task.breakdowns[key].range
            scores[key] = {
                name: GroupScore(size=sizes[name], score=score.clipped(low, high), change=changes.get(name))
                for name, score in intervals_by_name(found, ERROR_RATE).items()
            }
    return scores


def _gaps(results: Sequence[Result | None]) -> dict[str, dict[str, Gap]]:
    by_run = [result.details["test"].get("gaps", {}) for result in results if result]
    return {
        column: {
            name: Gap(**{key: fmean(run[column][name][key] for run in by_run) for key in gap})
            for name, gap in gaps.items()
        }
        for column, gaps in (by_run[0] if by_run else {}).items()
    }


def _small_groups(task: type[Task], baseline: Runs) -> dict[str, int]:
    small: dict[str, int] = {}
    for key, breakdown in task.breakdowns.items():
        if breakdown.by_group and breakdown.shows_harm and (found := uncertainty_of(key, baseline)):
            groups = zip(found.first.names or (), found.first.items.tolist(), found.first.units, strict=True)
            small |= {name: int(size) for name, size, units in groups if units < FEWEST_UNITS}
    return small
