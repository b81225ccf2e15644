"""The verdict table as text, and the sentences that go with it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from study.findings.caveats import caveats, describe_harm
from study.findings.differences import mean_score
from study.findings.verdict import INCLUDES_ZERO
from study.record.summary import Comparison, Findings
from study.spec.study_file import BASELINE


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
    # The score and the difference in each metric that stands beside the verdict's, other than the main one.
    beside: dict[str, float | None] = field(default_factory=dict)

    def values(self) -> dict[str, object]:
        """For a table of unrounded numbers."""
        return {name: value for name, value in vars(self).items() if name != "beside"} | self.beside

    def cells(self, findings: Findings) -> list[str]:
        cells = [
            self.arm,
            "none" if self.score is None else f"{self.score:.4f}",
            self.against,
            "" if self.difference is None else f"{self.difference:+z.4f}",
            "" if self.low is None or self.high is None else _interval(self.low, self.high),
            self.verdict,
        ]
        others = [(self.main_score, self.main_difference)] * bool(findings.main_metric)
        others += [(self.beside[name], self.beside[f"{name}_difference"]) for name in findings.beside]
        for score, change in others:
            cells.append(
                ("none" if score is None else f"{score:.4f}") + ("" if change is None else f" ({change:+z.4f})")
            )
        return cells


def _interval(low: float, high: float) -> str:
    if round(low, 4) == round(high, 4):
        # Rounded outwards, so that it does not read as a single point.
        low, high = math.floor(low * 1e4) / 1e4, math.ceil(high * 1e4) / 1e4
    return f"{low:+z.4f} to {high:+z.4f}"


def verdict_rows(findings: Findings) -> list[VerdictRow]:
    def score(arm: str, metric: str | None) -> float | None:
        return mean_score(findings.arms[arm].test[metric]) if metric else None

    def beside(arm: str, comparison: Comparison | None) -> dict[str, float | None]:
        found: dict[str, float | None] = {}
        for name in findings.beside:
            change = comparison.beside.get(name) if comparison else None
            found |= {name: score(arm, name), f"{name}_difference": change.mean if change else None}
        return found

    own, main = score(BASELINE, findings.metric), score(BASELINE, findings.main_metric)
    rows = [VerdictRow(BASELINE, own, main_score=main, beside=beside(BASELINE, None))]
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
                beside(each.arm, each),
            )
        )
    return rows


def verdict_cells(findings: Findings) -> list[list[str]]:
    return [row.cells(findings) for row in verdict_rows(findings)]


def headings(findings: Findings) -> list[str]:
    main = [findings.main_metric] if findings.main_metric else []
    return ["arm", findings.metric, "against", "difference", "95% interval", "verdict", *main, *findings.beside]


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
    if findings.margin and any(each.verdict == "equivalent" for each in findings.comparisons):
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
        elif each.verdict == "equivalent" and each.reason:
            said.append(f"{called(each.arm)} is equivalent: {each.reason}.")
        elif each.reason not in (None, INCLUDES_ZERO):
            said.append(f"Why {called(each.arm)} is inconclusive: {each.reason}.")
    return list(dict.fromkeys(said))
