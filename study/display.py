"""The plan and the findings, as the terminal shows them."""

import json
from statistics import fmean
from typing import Any

from rich.console import Console

from study.plan import Plan
from study.summary import Summary
from study.terminal import describe_point, make_table, say

STYLES = {"better": "green", "worse": "red", "inconclusive": None}


def show_data(console: Console, plan: Plan, each_class: bool) -> None:
    overview = plan.data.overview()
    if each_class:
        table = make_table(overview.row_title, *overview.counts)
        for row in next(iter(overview.counts.values())):
            table.add_row(row, *(str(counts.get(row, "")) for counts in overview.counts.values()))
        console.print(table)
    say(console, "Images: " + ", ".join(f"{count} {split}" for split, count in overview.sizes.items()) + ".")
    for note in overview.notes:
        say(console, note)


def show_plan(console: Console, plan: Plan) -> None:
    table = make_table("arm", "methods", "trials", "searched")
    for name, arm in plan.arms.items():
        searched = [f"{'.'.join(path)}: {json.dumps(setting.written())}" for path, setting in arm.space.varying.items()]
        table.add_row(
            name, " + ".join(arm.methods) or "none", str(plan.budgets[name]), "\n".join(searched) or "nothing"
        )
    console.print(table)
    say(console, f"Search: {plan.search_metric} on validation, {plan.search_direction.value} is better.")
    if seeds := plan.file.confirm.seeds:
        say(console, f"Confirm: {seeds} fresh seeds for each arm, with the verdict by {plan.verdict_metric} on test.")
    else:
        say(console, "Confirm: skipped, so there will be no verdict.")


def show_findings(console: Console, summary: Summary) -> None:
    for earlier in summary["earlier_rounds"]:
        _show_round(console, earlier, "Earlier confirm round")
    if summary["round"]:
        _show_round(console, summary, "Confirm round")
    else:
        table = make_table("arm", f"best validation {summary['search_metric']} (not evidence of a gain)")
        for name, arm in summary["arms"].items():
            table.add_row(name, _number(arm["search"]["best_validation"]))
        console.print(table)
    for name, arm in summary["arms"].items():
        if arm["params"]:
            say(console, f"Best setting of {name}: {describe_point(arm['params'])}")
    say(
        console,
        "Search trials: " + ", ".join(f"{count} {outcome}" for outcome, count in summary["trials"].items()) + ".",
    )
    if summary["winner"]:
        say(console, f"Winner on validation: {summary['winner']} ({summary['winner_label']}).", "bold")


def _show_round(console: Console, findings: Summary, title: str) -> None:
    metric, seeds = findings["metric"], len(findings["seeds"])
    say(console, f"\n{title} {findings['round']}: mean test {metric} over {seeds} fresh seeds", "bold")
    table = make_table("arm", "score", "against", "difference", "95% interval", "verdict")
    means = {name: _mean(arm["test"][metric]) for name, arm in findings["arms"].items()}
    table.add_row(*next(iter(means.items())))
    for each in findings["comparisons"]:
        difference = each["difference"] or {}
        interval = "" if difference.get("low") is None else f"{difference['low']:+.4f} to {difference['high']:+.4f}"
        cells = (each["arm"], means[each["arm"]], each["reference"], _number(difference.get("mean"), "+"), interval)
        table.add_row(*cells, each["verdict"], style=STYLES[each["verdict"]])
    console.print(table)
    for each in findings["comparisons"]:
        if each["reason"]:
            say(console, f"{each['arm']} against {each['reference']}: {each['reason']}.")


def _mean(scores: list[Any]) -> str:
    return _number(fmean(scores) if scores and None not in scores else None)


def _number(value: float | None, sign: str = "") -> str:
    return "none" if value is None else f"{value:{sign}.4f}"
