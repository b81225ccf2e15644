"""A finished study's verdicts, best configs and report, on its MLflow runs."""

import math
import time

from mlflow.entities import RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from study.console import describe_point
from study.findings.caveats import describe_harm
from study.findings.describing import describe_settings, method_names
from study.findings.differences import mean_score
from study.findings.summarise import shown_trial
from study.outputs.export import best_config
from study.outputs.report.evidence import Evidence
from study.outputs.report.page import report_page
from study.record.summary import ArmFindings, Summary
from study.spec.study_file import BASELINE
from study.tracking.links import ABOVE_TRIALS, SORT_KEY
from study.tracking.trial_runs import MlflowView
from study.tracking.values import LONGEST_TAG, metric_points
from study.tracking.winner import log_winner, withdraw_models
from trainables.storage.files import digest
from trainables.storage.location import read_if_present

PUBLISHED_TAG = "fairtrial.published"
# Raise this when an arm's run shows more, so that a resumed study adds it.
VERSION = 2


def publish_findings(view: MlflowView, summary: Summary) -> None:
    client, record, name = view.client, view.record, view.folder.report.name
    _mark_trials(view, summary)
    report = _report(view)
    # The winner comes last, so that a server which cannot take its model still gets all the verdicts.
    for arm, run_id in sorted(view.arm_runs().items(), key=lambda entry: entry[0] == summary.winner):
        found = summary.arms.get(arm)
        trial = shown_trial(record, summary, arm) if found else None
        state = digest([VERSION, found and found.model_dump(), summary.winner, trial and trial.key])
        run = client.get_run(run_id)
        artifacts = get_artifact_repository(run.info.artifact_uri, client.tracking_uri)
        present = {each.path for each in artifacts.list_artifacts()}
        if report:
            client.log_text(run_id, report, name)
        elif name in present:
            artifacts.delete_artifacts(name)
        if run.data.tags.get(PUBLISHED_TAG) != state:
            for outdated in present & {"model", "best.yaml"}:
                artifacts.delete_artifacts(outdated)
            if "model" in present:
                withdraw_models(view, run_id)
            _describe_arm(view, run_id, summary, arm)
            if trial:
                client.log_text(run_id, best_config(record, summary, trial, view.audience), "best.yaml")
            if trial and arm == summary.winner:
                log_winner(view, run_id, summary, trial)
            client.set_tag(run_id, PUBLISHED_TAG, state)


def _report(view: MlflowView) -> str | None:
    own = read_if_present(view.folder.report)
    if own is None or view.audience.sees_images:
        return None if own is None else own.decode()
    return report_page(Evidence(view.folder, view.record), outside=True)


def _describe_arm(view: MlflowView, run_id: str, summary: Summary, arm: str) -> None:
    found, winner = summary.arms.get(arm) or ArmFindings(params=None), arm == summary.winner
    tags = {
        "verdict": found.verdict or "none",
        "winner": str(winner).lower(),
        "result": ", ".join(filter(None, ["winner" * winner, found.verdict]))
        or ("" if arm == BASELINE else "no verdict"),
        "method": method_names(summary).get(arm, ""),
        "settings": describe_settings(found, with_names=True) or "no method",
        "best_setting": describe_point(found.params or {}),
        "harmed": next((describe_harm(each.harmed) for each in summary.comparisons if each.arm == arm), ""),
        "claim": summary.label(arm) if arm in summary.arms else "no longer in the study",
    }
    tags |= {"positive_class": summary.positive_class} if summary.positive_class else {}
    numbers = {f"difference_{key}": value for key, value in found.difference or ()}
    numbers |= {f"mean_test_{name}": mean_score(scores) for name, scores in found.test.items()}
    # Under the names that its trials' scores have, so that they stand in the same columns.
    for split, metric in (("validation", summary.search_metric), ("test", summary.metric)):
        numbers[f"{split}_{metric}"] = mean_score(getattr(found, split).get(metric, []))
    if arm in summary.arms:
        numbers[SORT_KEY] = ABOVE_TRIALS + (0 if winner else -1 - list(summary.arms).index(arm))
    # MLflow shows a metric's latest value and cannot delete one, so NaN hides what no longer holds.
    earlier = dict.fromkeys(view.client.get_run(run_id).data.metrics, math.nan)
    points = metric_points(
        earlier | {name: value for name, value in numbers.items() if value is not None}, "", time.time(), 0
    )
    view.client.log_batch(run_id, points, tags=[RunTag(key, value[:LONGEST_TAG]) for key, value in tags.items()])


def _mark_trials(view: MlflowView, summary: Summary) -> None:
    """Each arm's best trial, the front, and the runs behind each verdict. A search that goes on may change them."""
    best = {summary.search_of(arm).best_trial for arm in summary.arms}
    front = {each.trial for each in summary.pareto_front} if len(summary.objectives) > 1 else set()
    for trial in (trial for trial in view.record.trials if trial.complete):
        roles = {"best": trial.name in best, "pareto_front": trial.name in front}
        said = ", ".join(["best of its arm"] * roles["best"] + ["on the front"] * roles["pareto_front"])
        if trial.round and trial.round == summary.round and (verdict := summary.arms[trial.arm].verdict):
            said = f"one seed ({verdict})"
        view.set_marks(trial.name, {"result": said} | {key: "true" * applies for key, applies in roles.items()})
