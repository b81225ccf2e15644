"""A study's data and arms, as the terminal shows them."""

from rich.console import Console

from study.console import make_table, say
from study.spec.plan import Plan


def show_data(console: Console, plan: Plan, each_class: bool) -> None:
    overview = plan.data.overview()
    if each_class:
        table = make_table(overview.row_title, *overview.counts)
        for row in dict.fromkeys(row for counts in overview.counts.values() for row in counts):
            table.add_row(row, *(str(counts.get(row, "")) for counts in overview.counts.values()))
        console.print(table)
    say(console, "Images: " + ", ".join(f"{count} {split}" for split, count in overview.sizes.items()) + ".")
    for note in overview.notes:
        say(console, note)


def show_plan(console: Console, plan: Plan) -> None:
    table = make_table("arm", "methods", "trials", "searched")
    for name, arm in plan.arms.items():
        searched = [f"{'.'.join(path)}: {setting}" for path, setting in arm.space.varying.items()]
        table.add_row(
            name, " + ".join(arm.methods) or "none", str(plan.budgets[name]), "\n".join(searched) or "nothing"
        )
    console.print(table)
    say(console, f"Search: {plan.goal}, on validation.")
    if seeds := plan.file.confirm.seeds:
        say(console, f"Confirm: {seeds} fresh seeds for each arm, with the verdict by {plan.verdict_metric} on test.")
    else:
        say(console, "Confirm: skipped, so there will be no verdict.")
