"""All of a study's trials as one table with typed columns."""

import json
from typing import Any

import pyarrow as pa

from study.record.trial import Trial
from trainables.validation import flatten


def trials_table(trials: list[Trial]) -> pa.Table:
    rows = []
    for trial in trials:
        fields = ("name", "stage", "arm", "round", "index", "outcome", "reason", "epoch", "seconds", "key")
        rows.append(
            {field: getattr(trial, field) for field in fields}
            | {"seed": trial.config.seed}
            | flatten(trial.config.regularizers, "params.")
            | {f"params.{name}": value for name, value in trial.params.items()}
            | flatten({"validation": trial.validation, "test": trial.test})
            | {"config": trial.config.model_dump_json()}
        )
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: _column([row.get(name) for row in rows]) for name in names})


def _column(values: list[Any]) -> pa.Array:
    """A choice may mix types, which one column cannot hold."""
    kinds = {type(value) for value in values if value is not None}
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        return pa.array(values)
    return pa.array([None if value is None else json.dumps(value) for value in values])
