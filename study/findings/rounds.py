"""A confirm round's findings, from its runs' stored predictions."""

from dataclasses import replace

from study.findings.differences import Question, ScoredRun
from study.findings.judging import judge
from study.findings.scoring import ScoredItems
from study.findings.selection import search_goal, winning_arm
from study.findings.spread import Spread
from study.record.folder import StudyFolder
from study.record.journal import Record
from study.record.summary import Findings, SeedScores
from study.record.trial import Round, Trial
from study.spec.design import Design
from study.spec.study_file import BASELINE
from trainables.metrics.predictions import Predictions
from trainables.storage.location import read_if_present


def round_findings(design: Design, record: Record, folder: StudyFolder, confirm: Round) -> Findings:
    """Those that the study has recorded stand, whatever a later release would make of the same runs."""
    trials = {name: record.confirmed(confirm.number, name) for name in confirm.settings}
    # A round that was cut short and then replaced lacks some runs.
    lacking = {
        name: [None] * (0 if point is None else len(confirm.seeds) - len(trials[name]))
        for name, point in confirm.settings.items()
    }

    def validation(arm: str, metric: str) -> SeedScores:
        return [*(trial.validation.get(metric) for trial in trials[arm]), *lacking[arm]]

    if recorded := record.notes.findings_of(confirm.number):
        # A run that had failed may have been tried again since.
        then = {name: arm.validation.get(design.search_metric) for name, arm in recorded.arms.items()}
        if then == {name: validation(name, design.search_metric) for name in trials}:
            return recorded
    task, covers_items = design.task, confirm.covers != "seeds"
    main = design.main_metric if covers_items and design.main_metric != confirm.metric else None
    items = ScoredItems(task, Question(confirm.metric, task.metrics, confirm.margin, main, task.breakdowns))

    def read(trial: Trial) -> ScoredRun | None:
        """Keeps only the spreads, since all runs' predictions may not fit in memory."""
        if not trial.complete:
            return None
        spreads = {
            name: Spread.without_items(score)
            for name, score in trial.test.items()
            if score is not None and not (covers_items and task.metrics[name].uses_items)
        }
        if not (covers_items and (content := read_if_present(folder.run(trial.key).predictions))):
            return ScoredRun(trial.test, spreads, trial.doubts)
        run = items.run(Predictions.from_parquet(content), trial.test, is_baseline=trial.arm == BASELINE)
        return replace(run, spreads={**spreads, **run.spreads}, doubts=trial.doubts)

    runs = {name: [*map(read, found), *lacking[name]] for name, found in trials.items()}
    findings = judge(runs, items, confirm.compare, confirm.seeds, confirm.number)
    for name, arm in findings.arms.items():
        arm.params = confirm.settings[name]
        arm.validation = {metric: validation(name, metric) for metric in arm.test}
    with_all_seeds = {name: found for name, found in trials.items() if len(found) == len(confirm.seeds)}
    winner = winning_arm(with_all_seeds, search_goal(design.goal, record.searched(BASELINE)), confirmed=True)
    searched = len(record.searched(BASELINE)) > 1
    return findings.model_copy(update={"covers": confirm.covers, "baseline_searched": searched, "winner": winner})
