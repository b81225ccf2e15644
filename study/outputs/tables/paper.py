"""A paper's table: several metrics side by side, for one study or several."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import stdev

from study.findings.caveats import caveats
from study.findings.describing import describe_settings, method_names
from study.findings.differences import mean_score
from study.findings.tables import reasons
from study.outputs.tables.formats import Row, Table
from study.record.summary import Comparison, MetricFacts, Results, Summary
from study.spec.study_file import BASELINE
from trainables.errors import InputError, suggestion


@dataclass(frozen=True)
class Scale:
    """How one metric's numbers are written. Rates are percentages."""

    factor: int
    decimals: int

    @classmethod
    def of(cls, facts: MetricFacts, sizes: Sequence[float]) -> "Scale":
        """With enough decimals for the smallest of `sizes`, such as spreads, to show."""
        factor = 100 if facts.is_rate else 1
        smallest = min((abs(size) * factor for size in sizes if size), default=1)
        return cls(factor, min(max(1, -math.floor(math.log10(smallest))), 2 if facts.is_rate else 4))

    def __call__(self, value: float, sign: str = "") -> str:
        return f"{value * self.factor:{sign}z.{self.decimals}f}"


def paper_table(studies: Sequence[Results], metrics: Sequence[str] = ()) -> Table:
    columns = _columns(studies, metrics)
    scales = {
        metric: Scale.of(
            facts, [_spread(arm.test.get(metric, [])) or 0 for study in studies for arm in study.arms.values()]
        )
        for metric, facts in columns.items()
    }
    rows = []
    for study in studies:
        if studies[1:]:
            rows.append(Row([f"{study.name}: verdicts by {study.metrics[study.metric].label}"]))
        rows += _rows(study, scales)
    headings = [
        f"{_capitalised(facts.label)} {'↑' if facts.better_is == 'higher' else '↓'}" for facts in columns.values()
    ]
    return Table(
        ["Method", *headings, "Difference [95% interval]", "Verdict"],
        rows,
        range(1, len(columns) + 2),
        _caption(studies, columns),
        [(f"{study.name}: " if studies[1:] else "") + " ".join(said) for study in studies if (said := _notes(study))],
        [(f"{study.name}: " if studies[1:] else "") + methods_paragraph(study) for study in studies],
    )


def paper_values(studies: Sequence[Results], metrics: Sequence[str] = ()) -> list[list[object]]:
    """The same table unrounded, with its headings. Rates run from 0 to 1."""
    columns = _columns(studies, metrics)
    scores = (name + ending for name in columns for ending in ("", "_sd"))
    verdict = ["metric", "against", "difference", "low", "high", "verdict"]
    rows: list[list[object]] = [["study", "arm", "method", "settings", "seeds", *scores, *verdict]]
    for study in studies:
        names = method_names(study)
        for arm, each in [(BASELINE, None), *((each.arm, each) for each in study.comparisons)]:
            found = study.arms[arm]
            row: list[object] = [study.name, arm, names[arm], describe_settings(found), len(found.test[study.metric])]
            for own in (found.test.get(name, []) for name in columns):
                row += [mean_score(own), _spread(own)]
            ends = dict(each.difference).values() if each and each.difference else [None] * 3
            rows.append([*row, study.metric, each and each.reference, *ends, each and each.verdict])
    return rows


def methods_paragraph(study: Results) -> str:
    names, facts = method_names(study), study.metrics[study.metric]
    images = f"{study.test_images:,} test images" if study.test_images else "the test split"
    if study.test_units and study.test_units != study.test_images:
        images += f" in {study.test_units:,} units that were taken as independent"
    if isinstance(study, Summary):
        trials = ", ".join(f"{names[arm]} {sum(study.search_of(arm).trials.values())}" for arm in study.arms)
        earlier = f", in round {study.round} of confirmation" if study.earlier_rounds else ""
        plain = study.goal == f"the best {study.search_metric}"
        goal = f"the best {study.metrics[study.search_metric].label}" if plain else study.goal.replace("_", " ")
        said = [
            f"We chose each method's settings on the validation split, by {goal} "
            f"(search trials: {trials}), retrained it on the same {len(study.seeds)} fresh seeds{earlier}, and scored "
            f"each run once on {images}."
        ]
    else:
        runs = ", ".join(f"{names[arm]} {len(found.test[study.metric])}" for arm, found in study.arms.items())
        relation = "paired by seed" if study.paired else "treated as independent between methods"
        said = [f"We scored every run on the same {images} (runs: {runs}), with runs {relation}."]
    if count := len(study.comparisons):
        covered = (
            "training seeds only" if study.covers == "seeds" else "both training seeds and the draw of test images"
        )
        corrected = f", Bonferroni-corrected for {count} comparisons" if count > 1 else ""
        said.append(f"Differences in {facts.label} have 95% intervals that cover {covered}{corrected} (fairtrial).")
    if count and study.margin:
        margin = f"{100 * study.margin:g}" + " percentage point" + "s" * (study.margin != 0.01)
        said.append(
            f"A method is equivalent if its interval lies within {margin if facts.is_rate else f'{study.margin:g}'}, "
            "and otherwise better or worse if the interval excludes zero. It is a trade-off if it would be better or "
            "equivalent, but a group or the main metric loses more than that margin."
        )
    if settings := [
        f"{names[arm]} ({text})" for arm, found in study.arms.items() if (text := describe_settings(found))
    ]:
        said.append(f"The settings were: {'; '.join(settings)}.")
    return " ".join(said)


def _notes(study: Results) -> list[str]:
    called = method_names(study).__getitem__
    said = [*reasons(study, called), *caveats(study, called)]
    return said + ["Rates in this note are fractions."] * any(re.search(r"\b0\.\d{4}", each) for each in said)


def _columns(studies: Sequence[Results], wanted: Sequence[str]) -> dict[str, MetricFacts]:
    defined = {
        name: study.metrics[name]
        for study in studies
        for arm in study.arms.values()
        for name, scores in arm.test.items()
        if mean_score(scores) is not None or name == study.metric
    }
    for name in (name for name in wanted if name not in defined):
        raise InputError(f"--metric: no study has scores for '{name}'. {suggestion(name, defined)}")
    # A verdict's own metric is always shown.
    names = [
        *(study.metric for study in studies),
        *(wanted or (name for each in studies for name in each.table_metrics)),
    ]
    # A label names the positive class or the groups, which may differ between studies. Their notes then say.
    for name, facts in defined.items():
        if any(study.metrics.get(name, facts).label != facts.label for study in studies):
            defined[name] = facts.model_copy(update={"label": name.replace("_", " ")})
    return {name: defined[name] for name in names if name in defined}


def _rows(study: Results, scales: dict[str, Scale]) -> list[Row]:
    names, judged = method_names(study), 1 + list(scales).index(study.metric)
    ends = [end for each in study.comparisons if each.difference for end in (each.difference.low, each.difference.high)]
    scale = Scale.of(study.metrics[study.metric], [end / 10 for end in ends if end])

    def scores(arm: str) -> list[str]:
        return [_with_spread(study.arms[arm].test.get(metric, []), each) for metric, each in scales.items()]

    def row(each: Comparison) -> Row:
        found, verdict = each.difference, len(scales) + 2
        difference = scale(found.mean, "+") if found else ""
        if found and found.low is not None and found.high is not None:
            difference += f" [{scale(found.low, '+')}, {scale(found.high, '+')}]"
        if each.reference == BASELINE:
            cells, bold = [names[each.arm], *scores(each.arm)], (judged, verdict)
        else:
            cells, bold = [f"… against {names[each.reference]}", *[""] * len(scales)], (verdict,) * 2
        return Row([*cells, difference, each.verdict], bold if each.verdict == "better" else ())

    # A further comparison stands under its arm's own row.
    in_order = sorted(study.comparisons, key=lambda each: list(study.arms).index(each.arm))
    return [Row([names[BASELINE], *scores(BASELINE), "", ""]), *map(row, in_order)]


def _caption(studies: Sequence[Results], columns: dict[str, MetricFacts]) -> str:
    rates = [facts.is_rate for facts in columns.values()]
    unit = ", in percent" if all(rates) else ", with rates in percent" if any(rates) else ""
    counts = sorted({len(own) for study in studies for arm in study.arms.values() if (own := arm.test[study.metric])})
    seeds = " to ".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))
    [first, *others] = studies
    what = "in the metric that each study names" if others else f"in {first.metrics[first.metric].label}"
    scope = "a study's" if others else "all"
    covered = "" if any(study.covers == "seeds" for study in studies) else " cover seeds and test images, and"
    return (
        f"Test scores{unit}: mean ± standard deviation over {seeds} seeds. Differences are from the baseline, {what}. "
        f"Their intervals{covered} hold for {scope} comparisons together. Bold marks a gain that is shown."
    )


def _with_spread(scores: Sequence[float | None], scale: Scale) -> str:
    if (mean := mean_score(scores)) is None:
        return "n/a"
    return scale(mean) + ("" if (spread := _spread(scores)) is None else f" ± {scale(spread)}")


def _spread(scores: Sequence[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return round(stdev(known), 12) if len(scores) == len(known) > 1 else None


def _capitalised(label: str) -> str:
    """mAP stays as it is."""
    return label if label[1:2].isupper() else label[:1].upper() + label[1:]
