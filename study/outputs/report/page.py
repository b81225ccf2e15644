"""A study's `report.html`."""

from statistics import fmean
from typing import Any

from study.console import describe_point
from study.findings.caveats import caveats
from study.findings.describing import describe_settings, method_names
from study.findings.tables import explanations
from study.outputs.plotting import styled
from study.outputs.report import search_figures
from study.outputs.report.blank_section import blank_section
from study.outputs.report.evidence import Evidence
from study.outputs.report.findings_page import arm_titles, findings_content, verdict_table
from study.outputs.report.pareto import pareto_section
from study.outputs.report.rendering import data_url, render
from study.outputs.tables.files import table_files
from study.outputs.tables.formats import Row, Table
from study.record.folder import claim
from study.record.privacy import Audience
from study.spec.study_file import BASELINE
from study.spec.yaml_io import dump_yaml
from trainables.storage.files import read_json, write_files, write_text


def write_report(evidence: Evidence) -> None:
    """In the study's own location, with its tables."""
    folder = evidence.folder
    claim(folder.path, "study", folder.tables)
    # Nothing of an earlier round may outlive a failure to draw this one.
    for stale in (folder.report, *folder.tables):
        stale.unlink(missing_ok=True)
    write_files(folder.path, table_files(evidence.summary))
    write_text(folder.report, report_page(evidence, outside=False))


def report_page(evidence: Evidence, outside: bool) -> str:
    """`outside` says that it will leave the study's location."""
    summary, launch = evidence.summary, evidence.record.launch
    audience, names, titles = Audience(launch.file, outside), method_names(summary), arm_titles(summary)
    with_pictures = audience.sees_images and launch.file.privacy.report_pictures
    trials = [*map(audience.trial, evidence.record.trials)]
    failed = [
        Row([each.name, describe_point(each.params), each.reason or ""]) for each in trials if each.outcome == "failed"
    ]
    file = launch.file.model_dump(mode="json", exclude_defaults=True)
    with styled():
        content = {
            "headline": _why_no_verdict(evidence),
            "winner": summary.winner
            and {"name": names[summary.winner], "settings": describe_settings(summary.arms[summary.winner])},
            "ended": None if evidence.finished else sum(not trial.running for trial in trials),
            "earlier_rounds": [
                (each.round, verdict_table(each, summary), [*explanations(each), *caveats(each)])
                for each in summary.earlier_rounds
            ],
            "luck": _luck(evidence, titles),
            "pareto": pareto_section(evidence, names),
            "searches": [_search(evidence, arm) | {"name": titles[arm]} for arm in evidence.design.arm_names],
            "blank": blank_section(evidence, names),
            "pictures": [
                each for arm in evidence.featured if with_pictures for each in _pictures(evidence, arm, names)
            ],
            "diagnostics": _diagnostics(evidence),
            "failed": Table(["trial", "setting", "reason"], failed),
            "commands": "\n".join(
                command if audience.sees_images else command.partition("data.exclude")[0] for command in launch.commands
            ),
            "facts": _facts(evidence, audience),
            "file": dump_yaml(file | {"data": audience.data(file["data"])}),
        }
        counts = launch.data.counts.get("train", {})
        findings = findings_content(summary, evidence.design.task.breakdowns, evidence.scores_by_name, counts)
        return render("report", **content | findings)


def _why_no_verdict(evidence: Evidence) -> str:
    if not evidence.finished:
        return "This study has not finished, so there is no verdict yet."
    if evidence.summary.infeasible:
        return "No trial met the constraints, so there is no verdict."
    return (
        "No verdict: the confirm stage was skipped." if evidence.summary.winner else "No verdict: every trial failed."
    )


def _luck(evidence: Evidence, titles: dict[str, str]) -> Table:
    summary, rows = evidence.summary, []
    for arm in evidence.design.arm_names:
        search, runs = summary.search_of(arm), evidence.trials_of(arm)
        # A mean without the failed seeds would flatter the arm.
        confirmed = fmean(trial.score for trial in runs) if runs and len(runs) == len(summary.seeds) else None
        scores = ("" if score is None else f"{score:.4f}" for score in (search.best_validation, confirmed))
        outcomes = " / ".join(map(str, search.trials.values()))
        rows.append(Row([titles[arm], describe_settings(summary.arms[arm]), outcomes, *scores]))
    return Table(["method", "best setting", "complete / pruned / failed", "best in the search", "confirmed"], rows)


def _search(evidence: Evidence, arm: str) -> dict[str, Any]:
    figures = [*search_figures.against_settings(evidence, arm), search_figures.uniformity_curves(evidence, arm)]
    tables = [search_figures.input_by_loss(evidence, arm), search_figures.importances(evidence, arm)]
    return {"figures": [*filter(None, figures)], "tables": [*filter(None, tables)]}


def _pictures(evidence: Evidence, arm: str, names: dict[str, str]) -> list[dict[str, Any]]:
    run = evidence.run_of(arm)
    if run is None or not (run.pictures / "captions.json").exists():
        return []
    return [
        text | {"name": names[arm], "source": data_url("png", (run.pictures / f"{name}.png").read_bytes())}
        for name, text in read_json(run.pictures / "captions.json").items()
    ]


def _diagnostics(evidence: Evidence) -> Table:
    """The single numbers that each arm's methods, and the models that score it, report about themselves."""
    rows = []
    for arm in evidence.design.arm_names:
        if (run := evidence.run_of(arm)) and (result := run.read_result()):
            scoring = {"scoring": result.details.get("test", {})} if arm == BASELINE else {}
            for owner, values in (scoring | result.diagnostics).items():
                if numbers := {name: value for name, value in values.items() if isinstance(value, float)}:
                    rows.append(Row([arm, owner, describe_point(numbers)]))
    return Table(["arm", "of", "numbers"], rows)


def _facts(evidence: Evidence, audience: Audience) -> list[tuple[str, str]]:
    launch = evidence.record.launch
    first, *later = map(describe_point, launch.versions)
    # Notes give examples by name.
    notes = launch.data.notes if audience.sees_images else []
    return [
        ("Versions", first),
        *(("Resumed with", versions) for versions in later),
        ("Hardware", " ".join([f"{describe_point(vars(launch.hardware))}.", *evidence.record.notes.notices])),
        ("Confirm seeds", ", ".join(map(str, evidence.summary.seeds)) or "none"),
        ("Images", " ".join([f"{describe_point(launch.data.sizes)}.", *notes])),
        ("Data fingerprint", describe_point(launch.inputs.contents)),
    ]
