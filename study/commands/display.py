"""A study's data, plan and verdicts, as the terminal shows them."""

import json

from rich.console import Console

from study.console import describe_point, make_table, say
from study.findings.caveats import caveats
from study.findings.describing import describe_settings
from study.findings.tables import describe_runs, explanations, headings, verdict_rows
from study.record.summary import Findings, SearchTrial, Summary
from study.spec.plan import Plan
from trainables.validation import flatten

STYLES = {"better": "green", "worse": "red", "trade-off": "yellow"}
MOST_ROWS = 40


def show_data(console: Console, plan: Plan, each_class: bool) -> None:
    overview = plan.overview
    if each_class:
        _show_counts(console, overview.row_title, overview.counts)
        _show_counts(console, "images of group", overview.groups)
    say(console, "Images: " + ", ".join(f"{count} {split}" for split, count in overview.sizes.items()) + ".")
    for note in overview.notes:
        say(console, note)


def data_as_json(plan: Plan) -> str:
    overview = plan.overview
    content = {"task": plan.file.task, "classes": overview.classes, "images": overview.sizes, "counts": overview.counts}
    return json.dumps(
        content | {"groups": overview.groups, "left_out": overview.left_out, "notes": overview.notes}, indent=2
    )


def _show_counts(console: Console, title: str, counts: dict[str, dict[str, int]]) -> None:
    """Of many rows, only the largest and the smallest."""
    table, rows = make_table(title, *counts), list(dict.fromkeys(row for by_row in counts.values() for row in by_row))
    if len(rows) > MOST_ROWS:
        rows.sort(key=lambda row: -sum(by_row.get(row, 0) for by_row in counts.values()))
        rows[10:-10] = [f"({len(rows) - 20:,} more, in check --json)"]
    for row in rows:
        table.add_row(row, *(str(by_row.get(row, "")) for by_row in counts.values()))
    if rows:
        console.print(table)


def show_plan(console: Console, plan: Plan) -> None:
    table = make_table("arm", "methods", "parameters that train", "trials", "searched")
    for name, arm in plan.arms.items():
        searched = [f"{'.'.join(path)}: {setting}" for path, setting in arm.space.varying.items()]
        ranged = tuple(map(".".join, arm.space.varying))
        own = [f"{key}: {value}" for key, value in flatten(arm.own).items() if not key.startswith(ranged)]
        sizes = dict.fromkeys(f"{trained:,} of {whole:,}" for trained, whole in plan.parameters[name].values())
        table.add_row(
            name,
            "\n".join(filter(None, [" + ".join(arm.methods), *own])) or "none",
            "\n".join(sizes),
            str(plan.budgets[name]),
            "\n".join(searched) or "nothing",
        )
    console.print(table)
    say(console, f"Search: {plan.goal}, on validation.")
    if seeds := plan.file.confirm.seeds:
        say(console, f"Confirm: {seeds} fresh seeds for each arm, with the verdict by {plan.verdict_metric} on test.")
    else:
        say(console, "Confirm: skipped, so there will be no verdict.")
    trials, trainings = sum(plan.budgets.values()), sum(plan.trainings.values())
    shared = f" At most {trainings} train a model, and the others reuse one." if trainings < plan.runs else ""
    say(console, f"Runs: {plan.runs}, of which {trials} search and {plan.runs - trials} confirm.{shared}")
    if hours := plan.file.search.hours:
        say(
            console, f"Time: {hours:g} hours. If that is too little, every arm gets the same, smaller number of trials."
        )


def show_findings(console: Console, summary: Summary) -> None:
    for earlier in summary.earlier_rounds:
        show_verdicts(console, earlier, "Earlier: mean")
    if summary.round:
        show_verdicts(console, summary)
    else:
        table = make_table("arm", f"best validation {summary.search_metric} (not evidence of a gain)")
        for name in summary.arms:
            table.add_row(name, _number(summary.search_of(name).best_validation))
        console.print(table)
    for name, arm in summary.arms.items():
        if arm.params is not None and (settings := describe_settings(arm, with_names=True)):
            say(console, f"{'Best setting' if arm.params else 'Setting'} of {name}: {settings}")
    say(
        console,
        "Search trials: " + ", ".join(f"{count} {outcome}" for outcome, count in summary.trials.items()) + ".",
    )
    if len(summary.objectives) > 1:
        _show_trials(console, "Pareto front of the search, on validation", summary.pareto_front)
    if summary.infeasible:
        say(console, f"No winner: no arm met the constraints on validation ({summary.goal}).", "bold")
        _show_trials(console, "The nearest search trial", [summary.infeasible.nearest_trial])
    if summary.winner:
        say(console, f"Winner on validation: {summary.winner} ({summary.winner_label}).", "bold")


def _show_trials(console: Console, title: str, trials: list[SearchTrial]) -> None:
    if trials:
        table = make_table(title, *trials[0].validation, "setting")
        for each in trials:
            table.add_row(each.trial, *map(_number, each.validation.values()), describe_point(each.params))
        console.print(table)


def show_verdicts(console: Console, findings: Findings, start: str = "Mean") -> None:
    say(console, f"\n{start} test {findings.metric} over {describe_runs(findings)}", "bold")
    titles, rows = ["arm", "score", *headings(findings)[2:]], verdict_rows(findings)
    cells = [row.cells(findings) for row in rows]
    columns, others = range(len(titles)), titles.index("verdict") + 1
    width = sum(max(map(len, column)) + 3 for column in zip(titles, *cells, strict=True))
    # In a narrow terminal, the other metrics get a table of their own.
    parts = [columns[:others], [0, 2, *columns[others:]]] if width > console.width and titles[others:] else [columns]
    for shown in parts:
        table = make_table(*(titles[column] for column in shown))
        for row, own in zip(rows, cells, strict=True):
            table.add_row(*(own[column] for column in shown), style=STYLES.get(row.verdict))
        console.print(table)
    for sentence in [*explanations(findings), *caveats(findings)]:
        say(console, sentence)


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:.4f}"
