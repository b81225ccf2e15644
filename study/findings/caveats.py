"""The sentences that go wherever a round's verdicts do."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from study.findings.differences import mean_score
from study.findings.verdict import describe_handful, describe_result
from study.record.summary import Comparison, Difference, Findings, Harm, Results
from study.spec.study_file import BASELINE, DEFAULT_MARGIN
from trainables.metrics.estimate import FEWEST_UNITS

MOST_NAMED = 5
# Of a rate. A fall from validation to test that is worth a remark.
FAR_BELOW = 0.1

# Gives an arm's name in a sentence.
Called = Callable[[str], str]


def caveats(findings: Findings, called: Called = str) -> list[str]:
    said = [*_threshold_remarks(findings, called)]
    for each in findings.comparisons:
        if each.harmed:
            said.append(f"Shown to be harmed by {_pair(each, called)}: {describe_harm(each.harmed)}.")
    said += _handful_remarks(findings, called)
    said += positive_class_caveat(findings.positive_class)
    said += [*findings.data_caveats, *left_out_caveat(findings.left_out)]
    if findings.covers == "seeds":
        said.append("These intervals cover seeds only, so they may be too narrow for new images.")
    if findings.baseline_searched is False and findings.comparisons:
        said.append("The baseline had no search, so a gain may be one that tuning it would give too.")
    said += [*_range_remarks(findings, called), *_validation_remarks(findings, called)]
    said += small_caveats(findings.small_groups, findings.small_cells)
    said += auroc_classes_caveat(findings.auroc_classes)
    return [*said, *_worst_remarks(findings, called), *_chance_remarks(findings)]


def describe_harm(harmed: Sequence[Harm]) -> str:
    return _first_named(
        [
            f"{harm.kind} {harm.name} ({harm.change.mean:+z.4f}{f' in {harm.metric}' if harm.metric else ''})"
            for harm in harmed
        ]
    )


def positive_class_caveat(name: str | None) -> list[str]:
    return [f"The positive class is {name}."] if name else []


def left_out_caveat(left_out: Mapping[str, int]) -> list[str]:
    return [f"Left out: {'; '.join(f'{count:,} {why}' for why, count in left_out.items())}."] if left_out else []


def small_caveats(groups: Mapping[str, int], cells: Mapping[str, int]) -> list[str]:
    """Both come with their numbers of test images."""

    def named(sizes: Mapping[str, int]) -> str:
        return _first_named([f"{name} ({size})" for name, size in sizes.items()])

    said = []
    if groups := dict(sorted(groups.items(), key=lambda entry: entry[1])):
        said.append(f"Groups with too few test images or units for an interval: {named(groups)}.")
    if cells:
        said.append(
            f"These have test images from fewer than {FEWEST_UNITS} units, so they decide no worst score or gap "
            f"(images in brackets): {named(cells)}."
        )
    return said


def auroc_classes_caveat(by_column: Mapping[str, Sequence[str]]) -> list[str]:
    covered = "; ".join(f"by {column}, {_first_named(classes)}" for column, classes in by_column.items())
    said = f"The worst-group AUROC and the AUROC gap cover only the classes that are large in every group: {covered}."
    return [said] if covered else []


def _first_named(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (f" and {len(names) - MOST_NAMED} more" if names[MOST_NAMED:] else "")


def _pair(comparison: Comparison, called: Called) -> str:
    return f"{called(comparison.arm)}, against {called(comparison.reference)}"


def _threshold_remarks(findings: Findings, called: Called) -> list[str]:
    """Whether each gain is one that the baseline gets for nothing, by a correction for the class prior."""
    plain, corrected = mean_score(findings.arms[BASELINE].test.get(findings.metric, [])), findings.corrected_baseline
    sign = 1 if findings.better_is == "higher" else -1
    if plain is None or corrected is None or sign * (corrected - plain) <= (findings.margin or 0):
        return []
    said = [
        f"With no training, moving the baseline's threshold to correct for the class prior takes its {findings.metric} "
        f"from {plain:.4f} to {corrected:.4f}."
    ]
    for each in findings.comparisons:
        gain, rest, arm = each.difference, each.from_corrected_baseline, called(each.arm)
        if not (gain and rest and gain.excludes_zero and sign * gain.mean > 0):
            continue
        ranking = findings.arms[each.arm].descriptive_differences.get("auroc")
        differs = f"it differs from that corrected baseline by {rest}"
        if not _shows_gain(rest, sign, findings.margin) and sign * rest.mean <= sign * gain.mean / 2:
            share = "the" if sign * rest.mean <= 0 else "most of the"
            said.append(f"Moving the threshold explains {share} gain of {arm}: {differs}.")
        elif not _shows_gain(rest, sign, findings.margin):
            said.append(f"{arm} is not shown to do more than move the threshold: {differs}.")
        elif not (ranking and ranking.excludes_zero and ranking.mean > DEFAULT_MARGIN):
            # The correction is one threshold of many, and an overconfident baseline needs a larger one.
            auroc = f"differs from the baseline's by {ranking}" if ranking else "is unknown"
            said.append(
                f"{arm} is not shown to do more than move the threshold: {differs}, but its AUROC {auroc}, "
                "so another threshold may do as well."
            )
        else:
            said.append(f"{arm} does more than move the threshold: {differs}.")
    return said


def _shows_gain(found: Difference, sign: int, margin: float | None) -> bool:
    return found.excludes_zero and sign * found.mean > 0 and not found.lies_within(margin)


def _handful_remarks(findings: Findings, called: Called) -> list[str]:
    """Where the verdict would change without them, its reason gives the result."""
    found = [(each, each.without_handful) for each in findings.comparisons if each.without_handful]
    results = [
        f"{called(each.arm) if each.reference == BASELINE else _pair(each, called)} {rest.difference}, {rest.verdict}"
        for each, rest in found
        if rest.difference and describe_result(rest) not in (each.reason or "")
    ]
    return [f"The differences without {describe_handful(found[0][1])}: {'; '.join(results)}."] if results else []


def _range_remarks(findings: Findings, called: Called) -> list[str]:
    ends = [
        f"{name} of {called(arm)} (the {end})"
        for arm, found in findings.arms.items()
        for name, end in found.at_range_end.items()
    ]
    return [f"A better setting may lie outside the search's range, whose end was chosen: {', '.join(ends)}."] * bool(
        ends
    )


def _validation_remarks(findings: Findings, called: Called) -> list[str]:
    metric = findings.main_metric or findings.metric
    if not isinstance(findings, Results) or metric not in findings.metrics or not findings.metrics[metric].is_rate:
        return []
    sign, falls = 1 if findings.metrics[metric].better_is == "higher" else -1, []
    for name, arm in findings.arms.items():
        validation, test = (mean_score(scores.get(metric, [])) for scores in (arm.validation, arm.test))
        if validation is not None and test is not None and sign * (validation - test) > FAR_BELOW:
            falls.append(f"{called(name)} has {validation:.4f} on validation and {test:.4f} on test")
    advice = "Validation is small, or unlike the test images, so it may have chosen settings that do not suit them."
    return [f"Test scores lie far below validation's. In {metric}, {_first_named(falls)}. {advice}"] * bool(falls)


def _worst_remarks(findings: Findings, called: Called) -> list[str]:
    if not (kind := {"worst_group_accuracy": "group", "worst_class_accuracy": "class"}.get(findings.metric)):
        return []
    worst = defaultdict(list)
    for name, arm in findings.arms.items():
        worst[arm.worst_group if kind == "group" else arm.worst_class].append(called(name))
    named = [f"{part}, in {', '.join(arms)}" for part, arms in worst.items() if part]
    return [f"The {kind} with the lowest mean is {'; '.join(named)}. A single run's worst may be another."] * bool(
        named
    )


def _chance_remarks(findings: Findings) -> list[str]:
    metric, _, only = findings.metric.partition(".")
    return [
        f"By {column}, chance alone gives the baseline a gap of {gaps[metric].chance:.4f}."
        for column, gaps in findings.arms[BASELINE].gaps.items()
        if metric in gaps and only in ("", column)
    ]
