"""The verdict table as text, and the sentences that go with it."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from study.findings.verdict import INCLUDES_ZERO, mean_score
from study.record.summary import Findings, Harm
from study.spec.study_file import BASELINE

MOST_NAMED = 5


@dataclass(frozen=True)
class VerdictRow:
    arm: str
    score: float | None
    against: str = ""
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str = ""
    reason: str | None = None
    advice: str | None = None
    # In the task's main metric, where the verdict goes by another.
    main_score: float | None = None
    main_difference: float | None = None
    # The groups and classes that are shown to lose.
    harmed: str = ""

    def cells(self, with_main: bool = False) -> list[str]:
        cells = [
            self.arm,
            "none" if self.score is None else f"{self.score:.4f}",
            self.against,
            "" if self.difference is None else f"{self.difference:+z.4f}",
            "" if self.low is None or self.high is None else _interval(self.low, self.high),
            self.verdict,
        ]
        main = "none" if self.main_score is None else f"{self.main_score:.4f}"
        change = "" if self.main_difference is None else f" ({self.main_difference:+z.4f})"
        return [*cells, main + change] if with_main else cells


def _interval(low: float, high: float) -> str:
    if round(low, 4) == round(high, 4):
        # Rounded outwards, so that it does not read as a single point.
        low, high = math.floor(low * 1e4) / 1e4, math.ceil(high * 1e4) / 1e4
    return f"{low:+z.4f} to {high:+z.4f}"


def verdict_rows(findings: Findings) -> list[VerdictRow]:
    def score(arm: str, metric: str | None) -> float | None:
        return mean_score(findings.arms[arm].test[metric]) if metric else None

    rows = [VerdictRow(BASELINE, score(BASELINE, findings.metric), main_score=score(BASELINE, findings.main_metric))]
    for each in findings.comparisons:
        found = each.difference
        mean, low, high = (found.mean, found.low, found.high) if found else (None, None, None)
        rows.append(
            VerdictRow(
                each.arm,
                score(each.arm, findings.metric),
                each.reference,
                mean,
                low,
                high,
                each.verdict,
                each.reason,
                each.advice,
                score(each.arm, findings.main_metric),
                each.main_difference.mean if each.main_difference else None,
                describe_harm(each.harmed),
            )
        )
    return rows


def verdict_cells(findings: Findings) -> list[list[str]]:
    return [row.cells(bool(findings.main_metric)) for row in verdict_rows(findings)]


def headings(findings: Findings) -> list[str]:
    main = [findings.main_metric] if findings.main_metric else []
    return ["arm", findings.metric, "against", "difference", "95% interval", "verdict", *main]


def describe_harm(harmed: Sequence[Harm]) -> str:
    return _first_named([f"{harm.kind} {harm.name} ({harm.change.mean:+z.4f})" for harm in harmed])


def _first_named(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (f" and {len(names) - MOST_NAMED} more" if names[MOST_NAMED:] else "")


def caveats(findings: Findings, called: Callable[[str], str] = str) -> list[str]:
    """Sentences that go wherever the round's verdicts do. `called` gives an arm's name in them."""
    said = [*findings.data_caveats, *left_out_caveat(findings.left_out)]
    if findings.covers == "seeds":
        said.append("These intervals cover seeds only, so they may be too narrow for new images.")
    if findings.baseline_searched is False and findings.comparisons:
        said.append("The baseline had no search, so a gain may be one that tuning it would give too.")
    for each in findings.comparisons:
        if each.harmed:
            pair = f"{called(each.arm)}, against {called(each.reference)}"
            said.append(f"Shown to be harmed by {pair}: {describe_harm(each.harmed)}.")
    said += small_groups_caveat(findings.small_groups)
    if kind := {"worst_group_accuracy": "group", "worst_class_accuracy": "class"}.get(findings.metric):
        worst = defaultdict(list)
        for name, arm in findings.arms.items():
            worst[arm.worst_group if kind == "group" else arm.worst_class].append(called(name))
        if named := [f"{part}, in {', '.join(arms)}" for part, arms in worst.items() if part]:
            said.append(f"The {kind} with the lowest mean is {'; '.join(named)}. A single run's worst may be another.")
    for column, gaps in findings.arms[BASELINE].gaps.items():
        if findings.metric in gaps:
            said.append(f"By {column}, chance alone gives the baseline a gap of {gaps[findings.metric].chance:.4f}.")
    return said


def left_out_caveat(left_out: Mapping[str, int]) -> list[str]:
    return [f"Left out: {'; '.join(f'{count:,} {why}' for why, count in left_out.items())}."] if left_out else []


def small_groups_caveat(sizes: Mapping[str, int]) -> list[str]:
    named = _first_named([f"{name} ({size})" for name, size in sorted(sizes.items(), key=lambda entry: entry[1])])
    return [f"Groups with too few test images or units for an interval: {named}."] if sizes else []


def caption(findings: Findings) -> str:
    return " ".join(dict.fromkeys([legend(findings), *reasons(findings), *caveats(findings)]))


def legend(findings: Findings) -> str:
    count = len(findings.comparisons)
    scope = f" for all {count} comparisons together" if count > 1 else ""
    covered = "Paired t intervals" if findings.covers == "seeds" else "Intervals cover seeds and test images"
    said = [
        f"Mean test {findings.metric} ({findings.better_is} is better) over {describe_runs(findings)}. "
        f"{covered}, at 95%{scope}."
    ]
    if any(each.verdict == "equivalent" for each in findings.comparisons):
        said.append(f"Equivalent means within {findings.margin:g}.")
    return " ".join(said)


def describe_runs(findings: Findings) -> str:
    if not findings.made_elsewhere:
        return f"{len(findings.seeds)} fresh seeds, in confirm round {findings.round}"
    fewest, *_, most = sorted(len(arm.test[findings.metric]) for arm in findings.arms.values())
    count = str(most) if fewest == most else f"{fewest} to {most}"
    return f"{count} runs of each arm, {'paired by seed' if findings.paired else 'taken as independent'}"


def explanations(findings: Findings) -> list[str]:
    """Why each comparison has no plain verdict, and what would settle it."""
    said = []
    for each in (each for each in findings.comparisons if each.reason):
        advice = f". If the difference is as observed, {each.advice}" if each.advice else ""
        said.append(f"{each.arm} against {each.reference}: {each.reason}{advice}.")
    return said


def reasons(findings: Findings, called: Callable[[str], str] = str) -> list[str]:
    said = []
    for each in findings.comparisons:
        if each.verdict == "trade-off":
            said.append(f"The cost of {called(each.arm)}: {each.reason}.")
        elif each.reason not in (None, INCLUDES_ZERO):
            said.append(f"Why inconclusive: {each.reason}.")
    return list(dict.fromkeys(said))
