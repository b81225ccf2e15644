"""A confirm round's findings, from its runs' stored predictions."""

from study.findings.interval import Spread
from study.findings.judging import ScoredItems, judge
from study.findings.selection import search_goal, winning_arm
from study.findings.verdict import Question, ScoredRun
from study.record.folder import StudyFolder
from study.record.journal import Record
from study.record.summary import Findings
from study.record.trial import Round, Trial
from study.spec.design import Design
from study.spec.study_file import BASELINE
from trainables.metrics.predictions import Predictions
from trainables.storage.location import read_if_present


def round_findings(design: Design, record: Record, folder: StudyFolder, confirm: Round) -> Findings:
    task, items, covers_items = design.task, ScoredItems(design.task, [confirm.metric]), confirm.covers != "seeds"

    def read(trial: Trial) -> ScoredRun | None:
        """Keeps only the spreads, since all runs' predictions may not fit in memory."""
        if not trial.complete:
            return None
        spreads = {
            name: Spread.without_items(score)
            for name, score in trial.test.items()
            if score is not None and not (covers_items and task.metrics[name].uses_items)
        }
        run = folder.run(trial.key)
        if covers_items and (content := read_if_present(run.predictions)):
            spreads |= items.spreads(Predictions.from_parquet(content))
        result = run.read_result()
        return ScoredRun(trial.test, spreads, trial.doubts, result.details.get("test", {}) if result else {})

    trials = {name: record.confirmed(confirm.number, name) for name in confirm.settings}
    # A round that was cut short and then replaced lacks some runs.
    lacking = {
        name: [None] * (0 if point is None else len(confirm.seeds) - len(trials[name]))
        for name, point in confirm.settings.items()
    }
    main = design.main_metric if covers_items and design.main_metric != confirm.metric else None
    findings = judge(
        {name: [*map(read, found), *lacking[name]] for name, found in trials.items()},
        Question(confirm.metric, task.metrics, confirm.margin, main, task.breakdowns),
        confirm.compare,
        confirm.seeds,
        confirm.number,
    )
    for name, arm in findings.arms.items():
        arm.params = confirm.settings[name]
        arm.validation = {
            metric: [*(trial.validation.get(metric) for trial in trials[name]), *lacking[name]]
            for metric in task.metrics
        }
    with_all_seeds = {name: found for name, found in trials.items() if len(found) == len(confirm.seeds)}
    winner = winning_arm(with_all_seeds, search_goal(design.goal, record.searched(BASELINE)), confirmed=True)
    searched = len(record.searched(BASELINE)) > 1
    return findings.model_copy(
        update={"covers": confirm.covers, "baseline_searched": searched, "winner": winner, **items.facts}
    )
