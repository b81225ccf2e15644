"""What a reader needs beside the numbers: the methods' names and settings, and the metrics' labels."""

from collections.abc import Sequence
from typing import Any, TypeVar

from study.console import describe_point
from study.findings.caveats import caveats
from study.findings.differences import mean_score
from study.findings.model_audit import ModelAudit
from study.record.summary import ArmFindings, Findings, MetricFacts, Results
from study.spec.study_file import BASELINE
from trainables.regularizers import title_of
from trainables.tasks import Task
from trainables.validation import flatten

ResultsT = TypeVar("ResultsT", bound=Results)

SHOTS = {"many_shot_accuracy", "medium_shot_accuracy", "few_shot_accuracy"}


def described(results: ResultsT, task: type[Task], searched: Sequence[str] = ()) -> ResultsT:
    """With all that a table needs of the task, which may be a plug-in that a reader does not have."""
    metrics = {
        name: MetricFacts(label=label_of(name, task, results), better_is=metric.direction.value, is_rate=metric.is_rate)
        for name in [*task.metrics, results.metric, *results.arms[BASELINE].test, *searched]
        if name in task.metrics and (metric := task.metrics[name])
    }
    usual = task.table_metrics or [name for name, metric in task.metrics.items() if metric.uses_items]
    defined = {
        name for arm in results.arms.values() for name, scores in arm.test.items() if mean_score(scores) is not None
    }
    # If all classes are equally common, their one score by shots is the balanced accuracy again.
    defined -= SHOTS if len(defined & SHOTS) < 2 else set()
    shown = [results.metric, results.main_metric, *results.beside, *(name for name in usual if name in defined)]
    results = results.model_copy(update={"metrics": metrics, "table_metrics": [*dict.fromkeys(filter(None, shown))]})
    return results.model_copy(update={"caveats": caveats(results) if results.round else results.data_caveats})


def label_of(metric: str, task: type[Task], facts: Findings | ModelAudit) -> str:
    """With the positive class, and with the columns whose intersections a metric over groups goes by."""
    label = task.label_of(metric, facts.positive_class, facts.specificity)
    crossed = task.metrics[metric].over_groups and "." not in metric and facts.group_columns[1:]
    return f"{label} by {' and '.join(facts.group_columns)}" if crossed else label


def method_names(findings: Findings) -> dict[str, str]:
    """By arm, what papers would call it. Arms with the same methods keep their own names too."""
    names = {
        arm: "Baseline" if arm == BASELINE else " + ".join(map(title_of, found.methods)) or arm
        for arm, found in findings.arms.items()
    }
    listed = list(names.values())
    return {
        arm: f"{name} ({arm})" if listed.count(name) > 1 and arm not in (name, BASELINE) else name
        for arm, name in names.items()
    }


def describe_settings(arm: ArmFindings, with_names: bool = False) -> str:
    """All of them, the fixed ones and the defaults too. Those of a stack always come `with_names` of their methods."""

    def shown(settings: dict[str, Any]) -> str:
        return describe_point({key: value for key, value in flatten(settings).items() if value is not None})

    named = with_names or len(arm.methods) > 1
    methods = [": ".join(filter(None, [title_of(name) * named, shown(own)])) for name, own in arm.methods.items()]
    return "; ".join(filter(None, [*methods, describe_point(arm.recipe)]))
