"""`report.html`."""

import base64
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2
from matplotlib.figure import Figure

from study.console import describe_point
from study.findings.group_tables import gap_table, group_table
from study.findings.tables import caption, headings, paper_tables, verdict_rows
from study.findings.verdict import INCLUDES_ZERO
from study.outputs.blank_answers import CAVEAT
from study.outputs.plotting import rendered, styled
from study.outputs.report import result_figures, search_figures
from study.outputs.report.evidence import Evidence
from study.record.summary import Summary
from study.spec.study_file import BASELINE
from study.spec.yaml_io import dump_yaml
from trainables.regularizers.zero_input import BLANK_INPUTS
from trainables.storage.files import read_json, write_files, write_text


def write_report(evidence: Evidence) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {"image": _embedded, "point": describe_point, "number": _number, "yaml": dump_yaml}
    templates.globals |= {
        "verdict_rows": verdict_rows,
        "headings": headings,
        "caption": caption,
        "blank_inputs": BLANK_INPUTS,
    }
    # Nothing of an earlier round may outlive a failure to draw this one.
    for stale in (evidence.folder.report, *evidence.folder.verdict_tables):
        stale.unlink(missing_ok=True)
    write_files(evidence.folder.path, paper_tables(evidence.summary))
    with styled():
        write_text(evidence.folder.report, templates.get_template("report.html.jinja").render(_content(evidence)))


def headline(summary: Summary, finished: bool, metric_label: str) -> str:
    if not finished:
        return "This study has not finished, so there is no verdict yet."
    if not summary.round:
        if summary.infeasible:
            return "No trial met the constraints, so there is no verdict."
        return "No verdict: the confirm stage was skipped." if summary.winner else "No verdict: every trial failed."
    rows = [row for row in verdict_rows(summary) if row.against == BASELINE]
    untested = {row.arm for row in rows if row.verdict == "inconclusive" and row.reason != INCLUDES_ZERO}
    outcomes = {row.arm: "untested" if row.arm in untested else row.verdict for row in rows}
    clauses = {
        "better": "{arms} {verb} better than the baseline",
        "trade-off": "{arms} {verb} better at a cost, given below",
        "equivalent": "{arms} {verb} equivalent to the baseline",
        "worse": "{arms} {verb} worse than the baseline",
        "inconclusive": "{arms} {shows} no detectable gain",
        "untested": "there is no verdict for {arms}, for the reason below",
    }
    said = []
    for outcome, clause in clauses.items():
        if arms := [arm for arm, found in outcomes.items() if found == outcome]:
            verb, shows = ("is", "shows") if len(arms) == 1 else ("are", "show")
            said.append(clause.format(arms=_listed(arms), verb=verb, shows=shows))
    return f"On {metric_label}, {'; '.join(said)}." if said else "This study has only the baseline."


def _content(evidence: Evidence) -> dict[str, Any]:
    summary, arms = evidence.summary, evidence.design.arm_names
    answers, classes, audit_figures = result_figures.blank_audit(evidence)
    return {
        "summary": summary,
        "finished": evidence.finished,
        "launch": evidence.record.launch,
        "file": evidence.record.launch.file.model_dump(mode="json", exclude_defaults=True),
        "hardware": vars(evidence.record.launch.hardware),
        "notices": evidence.record.notes.notices,
        "trials": evidence.record.trials,
        "headline": headline(summary, evidence.finished, evidence.design.task.label_of(summary.metric)),
        "differences": result_figures.differences(evidence),
        "luck": [_luck(evidence, arm) for arm in arms],
        "groups": {
            arm: table for arm in summary.arms if (table := group_table(summary, arm, evidence.design.task.breakdowns))
        },
        "gaps": gap_table(summary),
        "searches": [_search(evidence, arm) for arm in arms],
        "pareto": search_figures.pareto_front(evidence),
        "changes": [figure for arm in arms if arm != BASELINE for figure in result_figures.changes(evidence, arm)],
        "audit": {"answers": answers, "classes": classes, "figures": audit_figures, "caveat": CAVEAT},
        "pictures": [picture for arm in evidence.featured for picture in _pictures(evidence, arm)],
        "diagnostics": _diagnostics(evidence),
    }


def _luck(evidence: Evidence, arm: str) -> dict[str, Any]:
    found = evidence.summary.arms[arm]
    confirmed = evidence.trials_of(arm)
    # A mean without the failed seeds would flatter the arm.
    confirmed = confirmed if len(confirmed) == len(evidence.summary.seeds) else []
    return evidence.summary.search_of(arm).model_dump() | {
        "arm": arm,
        "params": found.params or {},
        "confirmed": fmean(trial.score for trial in confirmed) if confirmed else None,
    }


def _search(evidence: Evidence, arm: str) -> dict[str, Any]:
    figures = (search_figures.against_alpha(evidence, arm), search_figures.uniformity_curves(evidence, arm))
    return {
        "arm": arm,
        "figures": [figure for figure in figures if figure],
        "input_by_loss": search_figures.input_by_loss(evidence, arm),
        "importances": search_figures.importances(evidence, arm),
    }


def _pictures(evidence: Evidence, arm: str) -> list[dict[str, Any]]:
    run = evidence.run_of(arm)
    if run is None or not (run.pictures / "captions.json").exists():
        return []
    texts = read_json(run.pictures / "captions.json")
    return [
        text | {"arm": arm, "source": _data_url("png", (run.pictures / f"{name}.png").read_bytes())}
        for name, text in texts.items()
    ]


def _diagnostics(evidence: Evidence) -> list[tuple[str, str, dict[str, float]]]:
    """The single numbers that each arm's methods, and the models that score it, report about themselves."""
    found = []
    for arm in evidence.design.arm_names:
        if (run := evidence.run_of(arm)) and (result := run.read_result()):
            scoring = {"scoring": result.details.get("test", {})} if arm == BASELINE else {}
            for owner, values in (scoring | result.diagnostics).items():
                if numbers := {name: value for name, value in values.items() if isinstance(value, float)}:
                    found.append((arm, owner, numbers))
    return found


def _listed(names: list[str]) -> str:
    quoted = [f"“{name}”" for name in names]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))


def _number(value: float | None, sign: str = "") -> str:
    return "" if value is None else f"{value:{sign}.4f}"


def _embedded(figure: Figure) -> str:
    return _data_url("svg+xml", rendered(figure, "svg")[0])


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
