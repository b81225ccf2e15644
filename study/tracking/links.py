"""The view of a study's runs that its link opens: each arm and trial with its result, scores and settings."""

import json

from study.record.servers import Backends

VIEW = "fairtrial"
# MLflow keeps a saved view in a tag of the experiment.
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
# A view cannot pin runs, so it sorts by this metric: the winner, the other arms, and then the trials from the best.
SORT_KEY, ABOVE_TRIALS = "sort_key", 10**9


def runs_link(experiment_id: object, has_view: bool = True) -> str:
    """What follows the server's address. MLflow's front page is about language models, so it names the mode too."""
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning" + f"&viewStateShareKey={VIEW}" * has_view


def server_link(backends: Backends) -> str | None:
    known = backends.mlflow and backends.experiment
    return f"{str(backends.mlflow).rstrip('/')}/{runs_link(backends.experiment)}" if known else None


def saved_view(search_metric: str, verdict_metric: str | None) -> str:
    scores = [f"validation_{search_metric}", *([f"test_{verdict_metric}"] if verdict_metric else [])]
    widths = {"tags.`result`": 180, **{f"metrics.`{name}`": 110 for name in scores}, "tags.`settings`": 600}
    view = {
        "orderByKey": f"metrics.`{SORT_KEY}`",
        "orderByAsc": False,
        "selectedColumns": list(widths),
        "columnOrder": list(widths),
        "columnWidths": widths,
    }
    return json.dumps(view)
