"""The view of a study's runs that its link opens: each arm and trial with its result, scores and settings."""

import json

from study.record.servers import Backends
from trainables.metrics import Direction

VIEW = "fairtrial"
# MLflow keeps a saved view in a tag of the experiment.
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"


def runs_link(experiment_id: object, has_view: bool = True) -> str:
    """What follows the server's address. MLflow's front page is about language models, so it names the mode too."""
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning" + f"&viewStateShareKey={VIEW}" * has_view


def server_link(backends: Backends) -> str | None:
    known = backends.mlflow and backends.experiment
    return f"{str(backends.mlflow).rstrip('/')}/{runs_link(backends.experiment)}" if known else None


def saved_view(search_metric: str, direction: Direction, verdict_metric: str | None, pinned: list[str]) -> str:
    """Sorted by the search's metric, under the `pinned` runs."""
    widths = {"attributes.`Run Name`": 190, "attributes.`Created`": 130, "tags.`result`": 170}
    widths[f"metrics.`validation_{search_metric}`"] = 150
    if verdict_metric:
        widths[f"metrics.`test_{verdict_metric}`"] = 150
    widths["tags.`settings`"] = 520
    view = {
        "orderByKey": f"metrics.`validation_{search_metric}`",
        "orderByAsc": direction is Direction.LOWER,
        "selectedColumns": list(widths)[2:],
        "columnOrder": list(widths),
        "columnWidths": widths,
        "runsPinned": pinned,
    }
    return json.dumps(view)
